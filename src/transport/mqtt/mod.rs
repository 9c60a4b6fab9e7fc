//! MQTT: one task that joins the broker's connection, the running requests and the outbox.
//!
//! It waits only in its `select!`, so a slow broker never stalls a request, and a slow request never stalls a ping.

mod client;
mod inbound;
mod message;
mod outbox;
mod topics;

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use self::client::{ClientError, Connection, Notice, Settings};
use self::inbound::{Cancel, Route};
use self::message::{Delivery, Message, Received, Verdict};
use self::outbox::Outbox;
use self::topics::{Channel, Topics};
use super::Stop;
use super::link::Link;
use super::throttle::Throttle;
use crate::api::{Event, Id, Status};
use crate::config::{self, Problem};
use crate::service::{Canceller, Service};

const ONLINE: &str = "online";
const OFFLINE: &str = "offline";

pub struct Mqtt {
    service: Service,
    status: watch::Receiver<Status>,
    settings: Settings,
    topics: Topics,
    link: Link,
    connection: Option<Connection>,
    /// When to make the next attempt, while there is no connection.
    retry_at: Instant,
    outbox: Outbox,
    running: HashMap<u64, (Route, Canceller)>,
    /// The events of the running requests, each with its key in `running`.
    events: SelectAll<BoxStream<'static, (u64, Event)>>,
    next_key: u64,
    overloads: Throttle,
}

impl Mqtt {
    pub fn new(config: &config::Mqtt, service: Service, link: Link) -> Result<Self, Problem> {
        let status = service.status();
        let topics = Topics::new(status.borrow().node.clone(), config.reply_prefixes.clone());
        let password = config.password()?.unwrap_or_default();
        let settings = Settings {
            host: config.host.clone(),
            port: config.port,
            protocol: config.protocol,
            client_id: config.client_id.clone().unwrap_or_else(|| format!("promptd-{}", topics.node())),
            login: config.username.clone().map(|username| (username, password)),
            keepalive: Duration::from_secs(config.keepalive_s.into()),
            will: Message::new(topics.own(Channel::Availability), OFFLINE, Delivery::Retained),
            subscriptions: vec![topics.own(Channel::Request), topics.own(Channel::Cancel)],
        };
        Ok(Self {
            service,
            status,
            settings,
            outbox: Outbox::new(topics.clone()),
            topics,
            link,
            connection: None,
            retry_at: Instant::now(),
            running: HashMap::new(),
            events: SelectAll::new(),
            next_key: 0,
            overloads: Throttle::default(),
        })
    }

    pub(super) async fn run(mut self, mut stop: Stop) {
        tokio::select! {
            () = stop.requested() => {}
            () = async { loop { self.turn().await } } => {}
        }
        self.outbox.hurry();
        self.retry_at = Instant::now();
        self.drain().await;
        // Callers may give up on their requests when they see this, so it comes after the final messages.
        self.outbox.push_state(Channel::Availability, OFFLINE.into());
        self.drain().await;
        if let Some(connection) = self.connection {
            connection.close().await;
        }
    }

    async fn drain(&mut self) {
        while !(self.running.is_empty() && self.outbox.is_empty()) {
            self.turn().await;
        }
    }

    /// Publishes what it can, then waits for one thing to happen. Safe to cancel.
    async fn turn(&mut self) {
        if let Err(error) = self.publish() {
            self.lose_connection(&error);
        }
        let wake_at = if self.connection.is_some() { self.outbox.release_at() } else { Some(self.retry_at) };
        // Events go first: a flood on the connection must not pile up refusals where the outbox cannot count them.
        tokio::select! {
            biased;
            Some((key, event)) = self.events.next() => self.on_event(key, &event),
            Ok(()) = self.status.changed() => self.push_status(),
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
                self.outbox.push_state(Channel::Availability, ONLINE.into());
            }
            Notice::Received(message) if message.retained => {
                warn!("mqtt: ignored the retained message on {}, which could be of any age", message.topic);
            }
            Notice::Received(message) => match self.topics.channel(&message.topic) {
                Some(Channel::Request) => self.on_request(&message),
                Some(Channel::Cancel) => self.on_cancel(&message),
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
        match inbound::request(message, &self.topics) {
            (route, Err(error)) => self.outbox.push_event(&route, &Event::Done(Err(error))),
            (route, Ok(request)) => {
                let (key, ticket) = (self.next_key, self.service.submit(request));
                self.next_key += 1;
                self.running.insert(key, (route, ticket.canceller()));
                let events = stream::unfold(ticket, move |mut ticket| async move {
                    ticket.next().await.map(|event| ((key, event), ticket))
                });
                self.events.push(events.boxed());
            }
        }
    }

    fn on_cancel(&mut self, message: &Received) {
        match Cancel::parse(&message.payload) {
            Ok(cancel) => {
                let matching = self.running.values().filter(|(route, _)| cancel.matches(route));
                matching.for_each(|(_, canceller)| canceller.cancel());
            }
            Err(_) if self.outbox.is_full() => {}
            Err(error) => {
                // With the id that it meant, this would pass for that request's final message.
                let route = Route::new(message, Id::random(), self.topics.own(Channel::Reply));
                self.outbox.push_event(&route, &Event::Done(Err(error)));
            }
        }
    }

    fn on_event(&mut self, key: u64, event: &Event) {
        if let Some((route, _)) = self.running.get(&key) {
            self.outbox.push_event(route, event);
        }
        if matches!(event, Event::Done(_)) {
            self.running.remove(&key);
        }
    }

    fn push_status(&mut self) {
        let json = self.status.borrow_and_update().to_json();
        self.outbox.push_state(Channel::Status, json);
    }
}
