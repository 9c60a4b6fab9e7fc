//! Protocols, translated to and from the api types. No policy lives here.
//!
//! Each transport is one task that runs until it is told to stop, and then delivers the final messages that it holds.

pub mod control;
mod dbus;
mod http;
mod link;
mod mqtt;
mod throttle;

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::warn;

use self::link::Link;
pub use self::link::{LinkState, LinkStatus};
use crate::config::{Config, Problem};
use crate::service::Service;

/// How long a peer that is dead or does not read can hold up the daemon's exit.
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

/// The running transports.
pub struct Transports {
    tasks: JoinSet<()>,
    stop: watch::Sender<bool>,
    links: watch::Sender<Vec<LinkStatus>>,
}

impl Transports {
    /// Returns at once: a broker, a bus or a port that cannot be had is tried again in the background.
    pub fn start(config: &Config, service: &Service, socket: Option<control::Socket>) -> Result<Self, Problem> {
        let (stop, links) = (watch::Sender::new(false), watch::Sender::new(Vec::new()));
        let stopped = || Stop(stop.subscribe());
        let mut tasks = JoinSet::new();
        if let Some(config) = &config.mqtt {
            tasks.spawn(mqtt::Mqtt::new(config, service.clone(), Link::new("mqtt", &links))?.run(stopped()));
        }
        if let Some(config) = &config.dbus {
            tasks.spawn(dbus::run(config.bus.clone(), service.clone(), Link::new("dbus", &links), stopped()));
        }
        if let Some(config) = &config.http {
            tasks.spawn(http::Http::new(config, service.clone(), Link::new("http", &links))?.run(stopped()));
        }
        if let Some(socket) = socket {
            tasks.spawn(control::run(socket, service.clone(), links.subscribe(), stopped()));
        }
        Ok(Self { tasks, stop, links })
    }

    /// The connections to the broker and the bus, and the HTTP port.
    pub fn links(&self) -> watch::Receiver<Vec<LinkStatus>> {
        self.links.subscribe()
    }

    /// Returns if a transport ends unasked, which only a panic makes it do.
    pub async fn crashed(&mut self) {
        if self.tasks.join_next().await.is_none() {
            std::future::pending().await
        }
    }

    /// Delivers the final messages and closes. The service must have shut down, so that each request has its own.
    pub async fn stop(mut self) {
        self.stop.send_replace(true);
        let all_ended = async { while self.tasks.join_next().await.is_some() {} };
        if tokio::time::timeout(FLUSH_LIMIT, all_ended).await.is_err() {
            warn!("some final messages may be lost: the broker, the bus or a caller did not take them in time");
        }
    }
}

/// Tells a transport to finish.
#[derive(Clone)]
struct Stop(watch::Receiver<bool>);

impl Stop {
    async fn requested(&mut self) {
        // An error means that the owner is gone, which asks for the same.
        let _ = self.0.wait_for(|&stop| stop).await;
    }
}
