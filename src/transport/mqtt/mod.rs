//! MQTT: one task that joins the broker's connection, the running requests and the outbox.
//!
//! It waits only in its `select!`, so a slow broker never stalls a request, and a slow request never stalls a ping.

mod client;
mod dedup;
mod discovery;
mod inbound;
mod journal;
mod message;
mod namesake;
mod outbox;
mod overlap;
mod requests;
mod setup;
mod switch;
mod topics;

use std::path::Path;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::warn;

use self::client::{ClientError, Connection, Notice, Settings};
use self::inbound::{Cancel, Route};
use self::journal::Journal;
use self::message::{Received, Verdict};
use self::namesake::Namesake;
use self::outbox::Outbox;
use self::overlap::{Overlap, Side};
use self::requests::Requests;
pub use self::setup::Setup;
use self::switch::Switch;
use self::topics::{Channel, Topic, Topics};
use super::link::Link;
use super::throttle::Throttle;
use super::{FLUSH_LIMIT, Stop};
use crate::api::Reservation;
use crate::api::{Error, ErrorKind, Event, Id, Status};
use crate::scheduler::{Scheduler, Speed};

const ONLINE: &str = "online";
const OFFLINE: &str = "offline";

pub struct Mqtt {
    scheduler: Scheduler,
    status: watch::Receiver<Status>,
    speed: watch::Receiver<Option<Speed>>,
    queues: watch::Receiver<()>,
    /// The latest configuration, which may have no `[mqtt]` any more.
    setups: watch::Receiver<Option<Setup>>,
    setup: Setup,
    /// Those of `connection`.
    settings: Settings,
    switch: Switch,
    link: Link,
    connection: Option<Connection>,
    /// When to make the next attempt, while there is no connection.
    retry_at: Instant,
    /// The second connection of a handover.
    spare: Option<Connection>,
    overlap: Overlap,
    /// The outbox waits, since the connections are about to change places.
    is_paused: bool,
    outbox: Outbox,
    requests: Requests,
    /// Charges the outbox and the stored results to the memory for requests.
    reservation: Reservation,
    /// The callers whom an earlier daemon left waiting. They are told on the first connection.
    orphans: Vec<Route>,
    namesake: Namesake,
    retained_messages: Throttle,
}

impl Mqtt {
    pub fn new(
        setup: Setup,
        setups: watch::Receiver<Option<Setup>>,
        scheduler: Scheduler,
        link: Link,
        runtime_dir: Option<&Path>,
    ) -> Self {
        let node = scheduler.status().borrow().node.clone();
        let journal = Journal::new(runtime_dir);
        let mut mqtt = Self {
            status: scheduler.status(),
            speed: scheduler.speed(),
            queues: scheduler.queues(),
            setups,
            setup: setup.clone(),
            settings: setup.settings(&node),
            switch: Switch::Stay,
            link,
            connection: None,
            retry_at: Instant::now(),
            spare: None,
            overlap: Overlap::default(),
            is_paused: false,
            outbox: Outbox::new(setup.topics(&node)),
            orphans: journal.recover(&setup.topics(&node)),
            requests: Requests::new(scheduler.clone(), journal),
            reservation: scheduler.memory().empty_reservation(),
            namesake: Namesake::new(),
            retained_messages: Throttle::default(),
            scheduler,
        };
        mqtt.adopt(setup);
        mqtt
    }

    pub(super) async fn run(mut self, mut stop: Stop) {
        loop {
            tokio::select! {
                () = stop.requested() => break,
                () = self.serve_until_break() => {}
            }
            let _ = timeout(FLUSH_LIMIT, self.sign_off()).await;
            self.forget_connection();
            let Some(setup) = self.setups.borrow_and_update().clone() else { return self.link.leave() };
            self.adopt(setup);
            self.link.restart();
            self.namesake = Namesake::new();
            self.retry_at = Instant::now();
        }
        self.is_paused = false;
        self.outbox.hurry();
        self.retry_at = Instant::now();
        while !self.is_idle() {
            self.turn().await;
        }
        // Callers may give up on their requests when they see `offline`, so it comes after the final messages.
        self.sign_off().await;
    }

    fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.outbox.is_empty()
    }

    fn is_online(&self) -> bool {
        self.connection.as_ref().is_some_and(Connection::is_ready)
    }

    /// Publishes what it can, then waits for one thing to happen. Safe to cancel.
    async fn turn(&mut self) {
        if let Err(error) = self.publish() {
            self.lose_connection(&error);
        }
        let wake_at = self.wake_at();
        let config = &self.setup.config;
        // Events go first: a flood on the connection must not pile up refusals where the outbox cannot count them.
        tokio::select! {
            biased;
            Some((serial, event)) = self.requests.next() => self.requests.relay(serial, &event, &mut self.outbox),
            Ok(()) = self.setups.changed() => self.on_setup(),
            Ok(()) = self.status.changed() => self.push_status(),
            Ok(()) = self.speed.changed(), if config.discovery_prefix.is_some() => self.push_speed(),
            Ok(()) = self.queues.changed(), if config.fleet => {}
            Some(notice) = async { Some(self.spare.as_mut()?.next().await) } => match notice {
                Ok(notice) => self.on_notice(Side::Spare, notice),
                Err(_) => self.drop_spare(),
            },
            Some(notice) = async { Some(self.connection.as_mut()?.next().await) } => match notice {
                Ok(notice) => self.on_notice(Side::Main, notice),
                Err(error) => self.lose_connection(&error),
            },
            Some(()) = async { sleep_until(wake_at?).await; Some(()) } => self.check_on_namesake(),
        }
        for record in self.outbox.take_closed_records() {
            self.requests.journal.remove(record);
        }
        self.reservation.resize(self.outbox.bytes() + self.requests.stored_bytes());
    }

    fn wake_at(&self) -> Option<Instant> {
        let connection = if self.connection.is_some() { self.outbox.release_at() } else { Some(self.retry_at) };
        let leave = match self.switch {
            Switch::Leave(limit) if limit > Instant::now() => Some(limit),
            _ => None,
        };
        [connection, leave, self.namesake.repeat_at()].into_iter().flatten().min()
    }

    fn publish(&mut self) -> Result<(), ClientError> {
        let now = Instant::now();
        if self.connection.is_none() && now >= self.retry_at {
            self.connection = Some(Connection::new(&self.settings)?);
        }
        // The broker ignores load, so a board without room must not be among those that it chooses from.
        let may_take = self.setup.config.fleet && !self.is_leaving() && !self.outbox.is_full();
        let is_taking = self.connection.iter().chain(&self.spare).any(Connection::is_sharing);
        let Some(connection) = &mut self.connection else { return Ok(()) };
        connection.share(may_take && self.scheduler.has_room(is_taking))?;
        self.outbox.release(now);
        while !self.is_paused
            && connection.has_room()
            && let Some((serial, message)) = self.outbox.pop(connection.is_window_open(), now)
        {
            if connection.fits(&message) {
                connection.publish(serial, message)?;
            } else {
                self.outbox.settle(serial, Verdict::TooLarge, now);
            }
        }
        Ok(())
    }

    fn lose_connection(&mut self, error: &ClientError) {
        self.forget_connection();
        self.retry_at = self.link.down(format!("{}:{}: {error}", self.settings.host, self.settings.port));
    }

    fn forget_connection(&mut self) {
        self.connection = None;
        self.spare = None;
        self.overlap = Overlap::default();
        self.outbox.disconnected();
    }

    fn on_notice(&mut self, side: Side, notice: Notice) {
        match notice {
            Notice::Ready if side == Side::Main => self.on_ready(),
            Notice::Ready | Notice::Sent => {}
            Notice::Received(message) => self.on_message(side, &message),
            Notice::Verdict { serial, verdict } => self.outbox.settle(serial, verdict, Instant::now()),
        }
    }

    fn on_ready(&mut self) {
        let now = Instant::now();
        self.link.up();
        self.outbox.connected(now);
        // All of this precedes `online`. Whoever sees that reads no earlier run's status, and can send a request again
        // without taking the old one's error for its answer.
        for route in self.orphans.drain(..) {
            let error = Error::new(ErrorKind::Unavailable, "The service stopped before it could answer; try again.");
            self.outbox.push_event(&Route { received_at: now, ..route }, &Event::Done(Err(error)));
        }
        self.push_status();
        self.push_discovery();
        self.outbox.push_state(Channel::Availability, ONLINE.into());
    }

    fn on_message(&mut self, side: Side, message: &Received) {
        match self.outbox.topics.channel(&message.topic) {
            Some((Channel::Status, _)) => self.on_status(message),
            _ if message.retained => self.on_retained(message),
            // The broker gives each of the fleet's requests to one connection.
            Some((Channel::Request, is_fleet)) if is_fleet || self.overlap.admits(side, &message.payload) => {
                self.on_request(message);
            }
            Some((Channel::Cancel, is_fleet)) if !self.overlap.note_marker(side, &message.payload) => {
                self.on_cancel(message, is_fleet);
            }
            _ => {}
        }
    }

    fn on_retained(&mut self, message: &Received) {
        if self.retained_messages.allows() {
            warn!("mqtt: ignored the retained message on {}, which could be of any age", message.topic);
        }
    }

    fn on_request(&mut self, message: &Received) {
        let admission = if self.setups.borrow().is_none() {
            Err(Error::new(ErrorKind::Unavailable, "This board is leaving the broker."))
        } else if self.outbox.is_full() {
            Err(Outbox::congestion())
        } else {
            Ok(())
        };
        match inbound::request(message, &self.outbox.topics, self.scheduler.memory()) {
            (route, Ok(request)) => self.requests.submit(route, request, admission, &mut self.outbox),
            (route, Err(error)) => self.outbox.push_refusal(&route, error),
        }
    }

    fn on_cancel(&mut self, message: &Received, is_fleet: bool) {
        match Cancel::parse(&message.payload) {
            Ok(cancel) => self.requests.cancel(&cancel, is_fleet),
            Err(error) => {
                // With the id that it meant, this would pass for that request's final message.
                let route = Route::new(message, Id::random(), self.outbox.topics.own(Channel::Reply));
                self.outbox.push_refusal(&route, error);
            }
        }
    }

    fn on_status(&mut self, message: &Received) {
        if self.namesake.observe(message, Instant::now()) {
            let node = self.outbox.topics.node();
            let problem = format!("another daemon has the same node name {node:?}; give each its own node in [mqtt]");
            self.link.set_problem(Some(problem));
        }
    }

    fn check_on_namesake(&mut self) {
        let now = Instant::now();
        if self.namesake.repeat_at().is_none_or(|at| now < at) {
            return;
        }
        self.push_status();
        if !self.namesake.is_still_there(now) {
            self.link.set_problem(None);
            // Its `offline` is on this daemon's topic too.
            if !self.is_leaving() {
                self.outbox.push_state(Channel::Availability, ONLINE.into());
            }
        }
    }

    fn push_status(&mut self) {
        let json = self.namesake.stamp(&self.status.borrow_and_update());
        self.outbox.push_state(Channel::Status, json);
    }

    fn push_speed(&mut self) {
        if let Some(speed) = self.speed.borrow_and_update().filter(|_| !self.outbox.is_full()) {
            self.outbox.push_state(Channel::Speed, serde_json::json!(speed).to_string());
        }
    }

    fn push_discovery(&mut self) {
        if let Some((topic, payload)) = self.announcement(&self.setup, &self.outbox.topics) {
            self.outbox.push_retained(topic, payload);
        }
    }

    fn announcement(&self, setup: &Setup, topics: &Topics) -> Option<(Topic, String)> {
        Some(discovery::announcement(setup.config.discovery_prefix.as_ref()?, topics, &self.status.borrow().board))
    }
}

#[cfg(any(test, feature = "fuzzing"))]
pub fn request_in(payload: &[u8]) -> Option<crate::api::Request> {
    let message = Received { payload: payload.to_vec().into(), ..Received::default() };
    let topics = Topics::new("node".into(), vec!["promptd/".into()]);
    std::hint::black_box(journal::parse(payload, &topics));
    let (route, request) = inbound::request(&message, &topics, &crate::api::RequestMemory::new());
    let is_cancelled = Cancel::parse(payload).is_ok_and(|cancel| cancel.matches(&route));
    request.ok().filter(|_| !is_cancelled)
}
