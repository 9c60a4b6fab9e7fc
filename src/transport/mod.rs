//! Protocols, translated to and from the api types. No policy lives here.
//!
//! Each transport is one task that runs until it is told to stop, and then delivers the final messages that it holds.

pub mod control;
mod dbus;
mod http;
mod link;
mod mqtt;
mod reloader;
mod report;
mod tcp;
mod throttle;
mod wyoming;

use std::path::PathBuf;
use std::time::Duration;

use promptd_config_reader::Problem;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::warn;

use self::link::Link;
pub use self::link::{LinkState, LinkStatus};
pub use self::reloader::{Caller, Reloader};
pub use self::report::Report;
use self::tcp::Port;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::wyoming::events_in as wyoming_events_in;
use crate::config::{Bus, Config, Wyoming};
use crate::scheduler::Scheduler;

/// How long a peer that is dead or does not read can hold up the daemon's exit.
const FLUSH_LIMIT: Duration = Duration::from_secs(3);

/// What each transport and route makes of a payload, if it takes it.
#[cfg(any(test, feature = "fuzzing"))]
pub fn requests_in(payload: &[u8]) -> Vec<crate::api::Request> {
    mqtt::request_in(payload).into_iter().chain(http::requests_in(payload)).collect()
}

/// The transports that a configuration asks for, with the secrets that it names.
#[derive(Default)]
pub struct Settings {
    mqtt: Option<mqtt::Setup>,
    dbus: Option<Bus>,
    http: Option<http::Settings>,
    wyoming: Option<Wyoming>,
}

impl Settings {
    pub fn read(config: &Config) -> Result<Self, Problem> {
        Ok(Self {
            mqtt: config.mqtt.as_ref().map(mqtt::Setup::read).transpose()?,
            dbus: config.dbus.as_ref().map(|dbus| dbus.bus.clone()),
            http: config.http.as_ref().map(http::Settings::read).transpose()?,
            wyoming: config.wyoming.clone(),
        })
    }
}

/// The running transports.
pub struct Transports {
    scheduler: Scheduler,
    reloader: Reloader,
    tasks: JoinSet<()>,
    links: watch::Sender<Vec<LinkStatus>>,
    /// The task changes its own connection, since it holds replies that must outlive one.
    mqtt: watch::Sender<Option<mqtt::Setup>>,
    /// Where that task records its open requests. `None` if the daemon has no folder of its own.
    runtime_dir: Option<PathBuf>,
    /// Of that task, and of the control socket's.
    lifeline: Lifeline,
    dbus: Option<(Bus, Lifeline)>,
    http: Port<http::Settings>,
    wyoming: Port<Wyoming>,
}

impl Transports {
    pub fn new(scheduler: &Scheduler, reloader: Reloader, socket: Option<control::Socket>) -> Self {
        let links = watch::Sender::new(Vec::new());
        let mut tasks = JoinSet::new();
        let lifeline = Lifeline::new(());
        let runtime_dir = socket.as_ref().and_then(control::Socket::folder).map(PathBuf::from);
        if let Some(socket) = socket {
            let stop = Stop(lifeline.subscribe());
            tasks.spawn(control::run(socket, scheduler.clone(), reloader.clone(), links.subscribe(), stop));
        }
        let (http, wyoming) = (Port::new(scheduler, &links), Port::new(scheduler, &links));
        let scheduler = scheduler.clone();
        let mqtt = watch::Sender::new(None);
        Self { scheduler, reloader, tasks, links, mqtt, runtime_dir, lifeline, dbus: None, http, wyoming }
    }

    /// Starts, stops or replaces the transports whose settings differ. One that goes first answers what it has
    /// accepted.
    ///
    /// Returns at once: a broker, a bus or a port that cannot be had is tried again in the background.
    pub fn apply(&mut self, Settings { mqtt, dbus, http, wyoming }: Settings) {
        self.mqtt.send_replace(mqtt.clone());
        if let Some(setup) = mqtt.filter(|_| self.mqtt.is_closed()) {
            let link = Link::new("mqtt", setup.address(), &self.links);
            let stop = Stop(self.lifeline.subscribe());
            let runtime_dir = self.runtime_dir.as_deref();
            let mqtt = mqtt::Mqtt::new(setup, self.mqtt.subscribe(), self.scheduler.via("mqtt"), link, runtime_dir);
            self.tasks.spawn(mqtt.run(stop));
        }
        if self.dbus.as_ref().map(|(bus, _)| bus) != dbus.as_ref() {
            if self.dbus.take().is_some() {
                Link::remove("dbus", &self.links);
            }
            self.dbus = dbus.map(|bus| {
                let link = Link::new("dbus", bus.to_string(), &self.links);
                let lifeline = Lifeline::new(());
                let scheduler = self.scheduler.via("dbus");
                let reloader = self.reloader.clone();
                self.tasks.spawn(dbus::run(bus.clone(), scheduler, reloader, link, Stop(lifeline.subscribe())));
                (bus, lifeline)
            });
        }
        self.http.apply(http, &mut self.tasks);
        self.wyoming.apply(wyoming, &mut self.tasks);
    }

    /// Fails with the reason if `settings` move a server to a port that cannot be had. It changes nothing.
    pub async fn check(&self, settings: &Settings) -> Result<(), String> {
        self.http.check(settings.http.as_ref()).await?;
        self.wyoming.check(settings.wyoming.as_ref()).await
    }

    /// As [`Self::apply`], but a server that cannot listen on a new address goes back to its old one. The error then
    /// names it and the reason.
    pub async fn reload(&mut self, settings: Settings) -> Result<(), String> {
        let (old_http, old_wyoming) = (self.http.settings(), self.wyoming.settings());
        self.apply(settings);
        let http = self.http.confirm(old_http, &mut self.tasks).await;
        http.and(self.wyoming.confirm(old_wyoming, &mut self.tasks).await)
    }

    /// The connections to the broker and the bus, and the ports.
    pub fn links(&self) -> watch::Receiver<Vec<LinkStatus>> {
        self.links.subscribe()
    }

    /// Returns if a transport has panicked. Safe to cancel.
    pub async fn crashed(&mut self) {
        while let Some(ended) = self.tasks.join_next().await {
            if ended.is_err() {
                return;
            }
        }
        std::future::pending().await
    }

    /// Delivers the final messages and closes. The scheduler must be closed, so that each request has its own.
    pub async fn stop(mut self) {
        drop((self.lifeline, self.dbus, self.http, self.wyoming));
        let all_ended = async { while self.tasks.join_next().await.is_some() {} };
        if tokio::time::timeout(FLUSH_LIMIT, all_ended).await.is_err() {
            warn!("some final messages may be lost: the broker, the bus or a caller did not take them in time");
        }
    }
}

/// Dropping it tells a transport to finish.
type Lifeline = watch::Sender<()>;

#[derive(Clone)]
pub struct Stop(watch::Receiver<()>);

impl Stop {
    async fn requested(&mut self) {
        while self.0.changed().await.is_ok() {}
    }

    fn is_requested(&self) -> bool {
        self.0.has_changed().is_err()
    }
}
