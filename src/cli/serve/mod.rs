//! `promptd serve`: the daemon's life, from its configuration to its last message.

mod notify;

use std::path::Path;

use anyhow::{Context, bail};
use promptd_board::Board;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::Receiver;
use tracing::{error, info, warn};

use self::notify::Notifier;
use super::{Global, logging};
use crate::api::{Error, ErrorKind};
use crate::config::Config;
use crate::scheduler::{ReloadError, Scheduler};
use crate::transport::control::{Socket, SocketError};
use crate::transport::{self, Caller, Reloader, Transports};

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
    let hangup = signal(SignalKind::hangup())?;

    let config = Config::load(global.config.as_deref())?;
    config.log_warnings();
    // A second daemon must learn that it is one before it loads a model.
    let socket = match Socket::bind(&config.runtime_dir) {
        Ok(socket) => Some(socket),
        Err(error @ SocketError::Taken(_)) => return Err(error.into()),
        Err(error) => {
            warn!("{error}; serving anyway, but `promptd ask` and `promptd status` need a writable runtime_dir");
            None
        }
    };
    let settings = transport::Settings::read(&config)?;
    let scheduler = Scheduler::start(&config, Board::probe(&config.board)?)?;
    let (reloader, callers) = Reloader::new();
    let mut transports = Transports::new(&scheduler, reloader, socket);
    transports.apply(settings);
    info!("promptd {} is serving as node {}", env!("CARGO_PKG_VERSION"), scheduler.status().borrow().node);

    let notifier = Notifier::from_environment();
    notifier.send(NotifyState::Ready);
    let links = transports.links();
    let has_crashed = tokio::select! {
        _ = terminate.recv() => false,
        _ = interrupt.recv() => false,
        () = reload_when_asked(global, &config.runtime_dir, &scheduler, &mut transports, hangup, callers) => true,
        never = notifier.show_status(scheduler.status(), links) => match never {},
        never = notifier.feed_watchdog(|| scheduler.is_making_progress()) => match never {},
    };

    info!("stopping");
    notifier.send(NotifyState::Stopping);
    scheduler.close();
    tokio::join!(transports.stop(), scheduler.finish());
    if has_crashed {
        bail!("a transport crashed");
    }
    Ok(())
}

/// Returns only if a transport crashes.
async fn reload_when_asked(
    global: &Global,
    runtime_dir: &Path,
    scheduler: &Scheduler,
    transports: &mut Transports,
    mut hangup: Signal,
    mut callers: Receiver<Caller>,
) {
    loop {
        let mut waiting = Vec::new();
        tokio::select! {
            () = transports.crashed() => return,
            Some(()) = hangup.recv() => {}
            _ = callers.recv_many(&mut waiting, usize::MAX) => {}
        }
        info!("reloading");
        let outcome = reload(global, runtime_dir, scheduler, transports).await;
        match &outcome {
            Ok(()) => info!("reloaded"),
            Err(error) => error!("{error}"),
        }
        for caller in waiting {
            // A caller that has left has no use for the outcome.
            let _ = caller.send(outcome.clone());
        }
    }
}

async fn reload(
    global: &Global,
    runtime_dir: &Path,
    scheduler: &Scheduler,
    transports: &mut Transports,
) -> Result<(), Error> {
    let refused = |cause: &dyn ToString| {
        Error::new(ErrorKind::BadRequest, format!("The configuration was not reloaded: {}", cause.to_string()))
    };
    let config = Config::load(global.config.as_deref()).map_err(|error| refused(&error))?;
    config.log_warnings();
    if config.runtime_dir != runtime_dir {
        return Err(refused(&"a new runtime_dir needs a restart"));
    }
    let settings = transport::Settings::read(&config).map_err(|problem| refused(&problem))?;
    transports.check(&settings).await.map_err(|reason| refused(&reason))?;
    let models = scheduler.reload(&config).await;
    let is_in_service = matches!(models, Ok(()) | Err(ReloadError::Failed(_)));
    let ports = if is_in_service { transports.reload(settings).await } else { Ok(()) };
    models.map_err(|error| match error {
        ReloadError::Board(error) => refused(&error),
        error => Error::new(ErrorKind::Unavailable, format!("The model {error}.")),
    })?;
    ports.map_err(|unmoved| Error::new(ErrorKind::Unavailable, format!("All was reloaded but {unmoved}.")))
}
