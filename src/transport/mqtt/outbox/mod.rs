//! What is still to be published, and what becomes of it when the broker goes away or refuses. There is no I/O here.
//!
//! A final message stays until the broker has acknowledged it. Chunks and state are of no use later, so they go with
//! their connection.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::inbound::Route;
use super::message::{Delivery, Message, Verdict};
use super::topics::{Channel, Topic, Topics};
use crate::api::{Error, ErrorKind, Event, FinishReason};
use crate::transport::throttle::Throttle;

/// Past this no request is taken, so the backlog can grow only by the answers to those that are running.
const MAX_BACKLOG_BYTES: usize = 16 << 20;
/// A broker that restarts forgets its subscribers, so a reply from before waits this long for its caller to return.
const REJOIN_WAIT: Duration = Duration::from_secs(3);
/// If the broker says that still nobody heard it, the reply is offered again, for this long after reconnecting.
const REJOIN_LIMIT: Duration = Duration::from_secs(60);
const OFFER_INTERVAL: Duration = Duration::from_secs(1);
/// A message that was in flight when this many connections ended is taken to be the cause.
const MAX_STRIKES: u8 = 3;

struct Entry {
    message: Message,
    kind: Kind,
    strikes: u8,
}

enum Kind {
    /// A chunk, the status or the availability.
    Passing,
    /// The bare answer to a request that was received at this time.
    Text(Instant),
    Final(Route),
    /// Says that a final message could not be delivered.
    Apology(Route, Error),
}

impl Entry {
    /// When its request was received, if it must outlive its connection.
    fn owed_since(&self) -> Option<Instant> {
        match &self.kind {
            Kind::Passing => None,
            Kind::Text(received_at) => Some(*received_at),
            Kind::Final(route) | Kind::Apology(route, _) => Some(route.received_at),
        }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.message.packet_bytes()
    }
}

pub struct Outbox {
    pub topics: Topics,
    waiting: VecDeque<Entry>,
    /// Replies whose callers may not be back yet. They join `waiting` at `release_at`.
    held: Vec<Entry>,
    release_at: Instant,
    unacknowledged: BTreeMap<u64, Entry>,
    next_serial: u64,
    /// Of the entries in all three places.
    bytes: usize,
    connected_at: Option<Instant>,
    /// Whether there is still time to wait for callers.
    is_patient: bool,
    refusals: Throttle,
}

impl Outbox {
    pub fn new(topics: Topics) -> Self {
        Self {
            topics,
            waiting: VecDeque::new(),
            held: Vec::new(),
            release_at: Instant::now(),
            unacknowledged: BTreeMap::new(),
            next_serial: 0,
            bytes: 0,
            connected_at: None,
            is_patient: true,
            refusals: Throttle::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BACKLOG_BYTES
    }

    /// When [`Self::release`] will have something to do.
    pub fn release_at(&self) -> Option<Instant> {
        (self.connected_at.is_some() && !self.held.is_empty()).then_some(self.release_at)
    }

    /// Queues a retained value, unless there is no connection: each new one starts with the current values.
    pub fn push_state(&mut self, channel: Channel, value: String) {
        self.push_retained(self.topics.own(channel), value);
    }

    /// The same on any topic.
    pub fn push_retained(&mut self, topic: Topic, value: String) {
        self.push(Message::new(topic, value, Delivery::Retained), Kind::Passing);
    }

    pub fn push_event(&mut self, route: &Route, event: &Event) {
        let message = route.message(event, self.topics.node());
        match event {
            Event::Chunk { .. } if self.is_full() => {}
            Event::Chunk { .. } => self.push(message, Kind::Passing),
            Event::Done(_) => self.push(message, Kind::Final(route.clone())),
        }
        if let Event::Done(Ok(reply)) = event
            && route.is_plain
            && reply.completion.finish_reason != FinishReason::Cancelled
        {
            let text =
                Message::new(self.topics.own(Channel::Text), reply.completion.text.clone(), Delivery::Acknowledged);
            self.push(Message { correlation: route.correlation.clone(), ..text }, Kind::Text(route.received_at));
        }
    }

    fn push(&mut self, message: Message, kind: Kind) {
        self.enqueue(Entry { message, kind, strikes: 0 });
    }

    fn enqueue(&mut self, entry: Entry) {
        if self.connected_at.is_none() && entry.owed_since().is_none() {
            return;
        }
        self.bytes += entry.bytes();
        if self.is_from_before(&entry) { self.held.push(entry) } else { self.waiting.push_back(entry) }
    }

    /// Whether its request arrived on an earlier connection.
    fn is_from_before(&self, entry: &Entry) -> bool {
        entry.owed_since().is_some_and(|since| self.connected_at.is_none_or(|connected_at| since < connected_at))
    }

    /// Lets the held replies go, if their time has come.
    pub fn release(&mut self, now: Instant) {
        if self.connected_at.is_some() && (now >= self.release_at || !self.is_patient) {
            self.waiting.extend(self.held.drain(..));
        }
    }

    /// The next message to publish, and the serial by which its verdict will be known.
    pub fn pop(&mut self) -> Option<(u64, Message)> {
        // A message with a strike travels alone, so that no innocent one shares its blame again.
        let next = self.waiting.front()?;
        if self.unacknowledged.values().next().is_some_and(|ahead| ahead.strikes > 0 || next.strikes > 0) {
            return None;
        }
        let entry = self.waiting.pop_front()?;
        let message = entry.message.clone();
        self.next_serial += 1;
        if message.delivery == Delivery::BestEffort {
            self.bytes -= entry.bytes();
        } else {
            self.unacknowledged.insert(self.next_serial, entry);
        }
        Some((self.next_serial, message))
    }

    pub fn settle(&mut self, serial: u64, verdict: Verdict, now: Instant) {
        let Some(entry) = self.unacknowledged.remove(&serial) else { return };
        self.bytes -= entry.bytes();
        let may_wait = self.is_patient && self.connected_at.is_some_and(|at| now < at + REJOIN_LIMIT);
        match verdict {
            Verdict::Unheard if may_wait && self.is_from_before(&entry) => {
                self.release_at = now + OFFER_INTERVAL;
                self.enqueue(Entry { strikes: 0, ..entry });
            }
            Verdict::Accepted | Verdict::Unheard => {}
            Verdict::Refused => self.give_up(entry, ErrorKind::Unavailable, "The broker refused to carry the reply."),
            Verdict::TooLarge => self.give_up(entry, ErrorKind::TooLarge, "The reply is too large for the broker."),
        }
    }

    /// Tries a short error in place of a final message: on its own topic, and failing that on the default one.
    fn give_up(&mut self, entry: Entry, kind: ErrorKind, why: &str) {
        if self.refusals.allows() {
            let (bytes, topic) = (entry.message.payload.len(), entry.message.topic.as_str());
            warn!("mqtt: the broker did not take {bytes} bytes for {topic}; check its access rules and size limits");
        }
        let default = self.topics.own(Channel::Reply);
        let (route, error) = match entry.kind {
            Kind::Final(route) => (route, Error::new(kind, why)),
            Kind::Apology(route, error) if route.topic != default => (Route { topic: default, ..route }, error),
            _ => return,
        };
        self.push(route.message(&Event::Done(Err(error.clone())), self.topics.node()), Kind::Apology(route, error));
    }

    pub fn connected(&mut self, now: Instant) {
        self.connected_at = Some(now);
        self.release_at = now + REJOIN_WAIT;
    }

    pub fn disconnected(&mut self) {
        self.connected_at = None;
        let struck = std::mem::take(&mut self.unacknowledged).into_values();
        let struck = struck.map(|entry| Entry { strikes: entry.strikes + 1, ..entry });
        let entries: Vec<_> = struck.chain(self.waiting.drain(..)).chain(self.held.drain(..)).collect();
        self.bytes = 0;
        for entry in entries {
            if entry.strikes < MAX_STRIKES {
                self.enqueue(entry);
            } else {
                self.give_up(entry, ErrorKind::Unavailable, "The broker kept hanging up when it was given the reply.");
            }
        }
    }

    /// Stops waiting for callers to return, as the daemon is about to exit.
    pub fn hurry(&mut self) {
        self.is_patient = false;
    }
}
