//! MQTT: one task that joins the broker's connection, the running requests and the outbox.
//!
//! It waits only in its `select!`, so a slow broker never stalls a request, and a slow request never stalls a ping.

mod client;
mod discovery;
mod inbound;
mod ledger;
mod message;
mod outbox;
mod plan;
mod requests;
mod topics;

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::warn;

use self::client::{ClientError, Connection, Notice, Settings};
use self::inbound::{Cancel, Route};
use self::message::{Received, Verdict};
use self::outbox::Outbox;
pub use self::plan::Plan;
use self::requests::Requests;
use self::topics::{Channel, Topic, Topics};
use super::link::Link;
use super::throttle::Throttle;
use super::{FLUSH_LIMIT, Stop};
use crate::api::{Error, ErrorKind, Event, Id, Status};
use crate::service::{Service, Speed};

const ONLINE: &str = "online";
const OFFLINE: &str = "offline";

/// How long a change of connection waits for a moment with no request. After that, replies take the new one.
const SWITCH_LIMIT: Duration = Duration::from_secs(30);

pub struct Mqtt {
    service: Service,
    status: watch::Receiver<Status>,
    speed: watch::Receiver<Option<Speed>>,
    queues: watch::Receiver<()>,
    /// The latest configuration, which may have no `[mqtt]` any more.
    plans: watch::Receiver<Option<Plan>>,
    plan: Plan,
    settings: Settings,
    /// When to leave the connection at the latest, if the latest plan needs another or none.
    switch_by: Option<Instant>,
    link: Link,
    connection: Option<Connection>,
    /// When to make the next attempt, while there is no connection.
    retry_at: Instant,
    outbox: Outbox,
    requests: Requests,
    overloads: Throttle,
}

impl Mqtt {
    pub fn new(plan: Plan, plans: watch::Receiver<Option<Plan>>, service: Service, link: Link) -> Self {
        let node = service.status().borrow().node.clone();
        let mut mqtt = Self {
            status: service.status(),
            speed: service.speed(),
            queues: service.queues(),
            service,
            plans,
            settings: plan.settings(&node),
            outbox: Outbox::new(plan.topics(&node)),
            plan: plan.clone(),
            switch_by: None,
            link,
            connection: None,
            retry_at: Instant::now(),
            requests: Requests::default(),
            overloads: Throttle::default(),
        };
        mqtt.adopt(plan);
        mqtt
    }

    pub(super) async fn run(mut self, mut stop: Stop) {
        loop {
            tokio::select! {
                () = stop.requested() => break,
                () = async { while !self.is_time_to_switch() { self.turn().await } } => {}
            }
            let _ = timeout(FLUSH_LIMIT, self.sign_off()).await;
            self.connection = None;
            self.outbox.disconnected();
            let Some(plan) = self.plans.borrow_and_update().clone() else { return self.link.leave() };
            self.adopt(plan);
            self.link.restart();
            self.retry_at = Instant::now();
        }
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

    fn is_time_to_switch(&self) -> bool {
        let has_next = self.plans.borrow().is_some();
        self.switch_by.is_some_and(|limit| self.is_idle() || !self.is_online() || (has_next && Instant::now() >= limit))
    }

    /// Says goodbye, so that the broker discards the will, and waits for it to hang up.
    async fn sign_off(&mut self) {
        self.switch_by = Some(Instant::now());
        self.outbox.push_state(Channel::Availability, OFFLINE.into());
        while self.is_online() && !self.outbox.is_empty() {
            self.turn().await;
        }
        let Some(mut connection) = self.connection.take().filter(Connection::is_ready) else { return };
        if connection.disconnect().is_ok() {
            while let Ok(notice) = connection.next().await {
                self.on_notice(notice);
            }
        }
    }

    fn on_plan(&mut self) {
        let (plan, node) = (self.plans.borrow_and_update().clone(), self.service.status().borrow().node.clone());
        let announced = plan.as_ref().and_then(|plan| self.announcement(plan, &plan.topics(&node)));
        if let Some((topic, _)) = self.announcement(&self.plan, &self.outbox.topics)
            && announced.is_none_or(|(new, _)| new != topic)
        {
            // This removes the device from Home Assistant.
            self.outbox.push_retained(topic, String::new());
        }
        match plan {
            Some(plan) if plan.settings(&node) == self.settings => {
                self.adopt(plan);
                self.push_discovery();
            }
            _ => self.switch_by = self.switch_by.or(Some(Instant::now() + SWITCH_LIMIT)),
        }
    }

    fn adopt(&mut self, plan: Plan) {
        let node = self.service.status().borrow().node.clone();
        self.requests.keep_results_for(Duration::from_secs(plan.config.dedup_s.into()));
        (self.settings, self.outbox.topics) = (plan.settings(&node), plan.topics(&node));
        (self.plan, self.switch_by) = (plan, None);
    }

    /// Publishes what it can, then waits for one thing to happen. Safe to cancel.
    async fn turn(&mut self) {
        if let Err(error) = self.publish() {
            self.lose_connection(&error);
        }
        let wake_at = if self.connection.is_some() { self.outbox.release_at() } else { Some(self.retry_at) };
        let wake_at = wake_at.into_iter().chain(self.switch_by.filter(|limit| *limit > Instant::now())).min();
        let config = &self.plan.config;
        // Events go first: a flood on the connection must not pile up refusals where the outbox cannot count them.
        tokio::select! {
            biased;
            Some((serial, event)) = self.requests.next() => self.requests.relay(serial, &event, &mut self.outbox),
            Ok(()) = self.plans.changed() => self.on_plan(),
            Ok(()) = self.status.changed() => self.push_status(),
            Ok(()) = self.speed.changed(), if config.discovery_prefix.is_some() => self.push_speed(),
            Ok(()) = self.queues.changed(), if config.fleet => {}
            Some(notice) = async { Some(self.connection.as_mut()?.next().await) } => match notice {
                Ok(notice) => self.on_notice(notice),
                Err(error) => self.lose_connection(&error),
            },
            Some(()) = async { sleep_until(wake_at?).await; Some(()) } => {}
        }
    }

    fn publish(&mut self) -> Result<(), ClientError> {
        let now = Instant::now();
        if self.connection.is_none() && now >= self.retry_at {
            self.connection = Some(Connection::new(&self.settings)?);
        }
        let Some(connection) = &mut self.connection else { return Ok(()) };
        // The broker ignores load, so a board without room must not be among those that it chooses from.
        let may_take = self.plan.config.fleet && self.switch_by.is_none() && !self.outbox.is_full();
        connection.share(may_take && self.service.has_room(connection.is_sharing()))?;
        self.outbox.release(now);
        while connection.has_room()
            && let Some((serial, message)) = self.outbox.pop()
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
        self.connection = None;
        self.outbox.disconnected();
        self.retry_at = self.link.down(format!("{}:{}: {error}", self.settings.host, self.settings.port));
    }

    fn on_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Ready => {
                self.link.up();
                self.outbox.connected(Instant::now());
                // In this order, whoever sees `online` never reads the status that an earlier run left.
                self.push_status();
                self.push_discovery();
                self.outbox.push_state(Channel::Availability, ONLINE.into());
            }
            Notice::Received(message) if message.retained => {
                if self.overloads.allows() {
                    warn!("mqtt: ignored the retained message on {}, which could be of any age", message.topic);
                }
            }
            Notice::Received(message) => match self.outbox.topics.channel(&message.topic) {
                Some((Channel::Request, _)) => self.on_request(&message),
                Some((Channel::Cancel, is_fleet)) => self.on_cancel(&message, is_fleet),
                _ => {}
            },
            Notice::Sent => {}
            Notice::Verdict { serial, verdict } => self.outbox.settle(serial, verdict, Instant::now()),
        }
    }

    fn on_request(&mut self, message: &Received) {
        if self.outbox.is_full() {
            if self.overloads.allows() {
                warn!("mqtt: dropping requests unanswered, since they come faster than the broker takes replies");
            }
            return;
        }
        let (route, mut request) = inbound::request(message, &self.outbox.topics);
        if self.plans.borrow().is_none() {
            request = request.and(Err(Error::new(ErrorKind::Unavailable, "This board is leaving the broker.")));
        }
        match request {
            Ok(request) => self.requests.submit(route, request, &self.service, &mut self.outbox),
            Err(error) => self.outbox.push_event(&route, &Event::Done(Err(error))),
        }
    }

    fn on_cancel(&mut self, message: &Received, is_fleet: bool) {
        match Cancel::parse(&message.payload) {
            Ok(cancel) => self.requests.cancel(&cancel, is_fleet),
            Err(_) if self.outbox.is_full() => {}
            Err(error) => {
                // With the id that it meant, this would pass for that request's final message.
                let route = Route::new(message, Id::random(), self.outbox.topics.own(Channel::Reply));
                self.outbox.push_event(&route, &Event::Done(Err(error)));
            }
        }
    }

    fn push_status(&mut self) {
        let json = self.status.borrow_and_update().to_json();
        self.outbox.push_state(Channel::Status, json);
    }

    fn push_speed(&mut self) {
        if let Some(speed) = self.speed.borrow_and_update().filter(|_| !self.outbox.is_full()) {
            self.outbox.push_state(Channel::Speed, serde_json::json!(speed).to_string());
        }
    }

    fn push_discovery(&mut self) {
        if let Some((topic, payload)) = self.announcement(&self.plan, &self.outbox.topics) {
            self.outbox.push_retained(topic, payload);
        }
    }

    fn announcement(&self, plan: &Plan, topics: &Topics) -> Option<(Topic, String)> {
        Some(discovery::announcement(plan.config.discovery_prefix.as_ref()?, topics, &self.status.borrow().board))
    }
}

#[cfg(any(test, fuzzing))]
pub fn request_in(payload: &[u8]) -> Option<crate::api::Request> {
    let message = Received { payload: payload.to_vec().into(), ..Received::default() };
    let (route, request) = inbound::request(&message, &Topics::new("node".into(), vec!["promptd/".into()]));
    let is_cancelled = Cancel::parse(payload).is_ok_and(|cancel| cancel.matches(&route));
    request.ok().filter(|_| !is_cancelled)
}
