//! `promptd serve`: the daemon's life, from its configuration to its last message.

mod notify;

use anyhow::{Context, bail};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use self::notify::Notifier;
use super::{Global, logging};
use crate::board::Board;
use crate::config::Config;
use crate::service::Service;
use crate::transport::Transports;
use crate::transport::control::{Socket, SocketError};

pub fn run(global: &Global) -> anyhow::Result<()> {
    logging::hide_panic_messages();
    // Inference has threads of its own, and one is plenty for the rest.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    let outcome = runtime.block_on(serve(global));
    // Dropping it would wait for any name look-up that hangs.
    runtime.shutdown_background();
    outcome
}

async fn serve(global: &Global) -> anyhow::Result<()> {
    // These come first, since until then each of the signals kills.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let config = Config::load(global.config.as_deref())?;
    config.warnings.iter().for_each(|warning| warn!("{warning}"));
    // A second daemon must learn that it is one before it loads a model.
    let socket = match Socket::bind(&config.runtime_dir) {
        Ok(socket) => Some(socket),
        Err(error @ SocketError::Taken(_)) => return Err(error.into()),
        Err(error) => {
            warn!("{error}; serving anyway, but `promptd ask` and `promptd status` need a writable runtime_dir");
            None
        }
    };
    let service = Service::start(&config, Board::probe(&config.board)?)?;
    let mut transports = Transports::start(&config, &service, socket)?;
    info!("promptd {} is serving as node {}", env!("CARGO_PKG_VERSION"), service.status().borrow().node);

    let notifier = Notifier::from_environment();
    notifier.send(NotifyState::Ready);
    let links = transports.links();
    let has_crashed = tokio::select! {
        _ = terminate.recv() => false,
        _ = interrupt.recv() => false,
        () = transports.crashed() => true,
        never = notifier.show_status(service.status(), links) => match never {},
        never = notifier.feed_watchdog(|| service.is_making_progress()) => match never {},
        () = async {
            while hangup.recv().await.is_some() {
                warn!("ignoring SIGHUP: this version reads its configuration only when it starts");
            }
        } => false,
    };

    info!("stopping");
    notifier.send(NotifyState::Stopping);
    service.shutdown().await;
    transports.stop().await;
    if has_crashed {
        bail!("a transport crashed");
    }
    Ok(())
}
