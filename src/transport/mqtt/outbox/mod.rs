//! What is still to be published, and what becomes of it when the broker goes away or refuses. There is no I/O here.
//!
//! A final message stays until the broker has acknowledged it. Chunks and state are of no use later, so they go with
//! their connection. No part of an answer leaves after its deadline.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::inbound::Route;
use super::journal::RecordId;
use super::message::{Delivery, Message, Verdict};
use super::topics::{Channel, Topic, Topics};
use crate::api::{Deadline, Error, ErrorKind, Event, FinishReason};
use crate::transport::throttle::Throttle;

/// Past this new requests are refused, and chunks dropped.
const MAX_BACKLOG_BYTES: usize = 16 << 20;
/// Past this, refusals go first and at QoS 0. They then fill the socket of a broker that has stalled, and with a write
/// blocked the client reads no more: back-pressure, with no need for the acknowledgements that are not coming.
const BACK_PRESSURE_BYTES: usize = 24 << 20;
/// Past this, even refusals are dropped. It takes a broker that goes on sending requests far faster than it reads.
const LAST_RESORT_BYTES: usize = 48 << 20;
/// For a message that does not come from the outbox.
pub const NO_SERIAL: u64 = 0;
/// A broker that restarts forgets its subscribers, so a reply from before waits this long for its caller to return.
const REJOIN_WAIT: Duration = Duration::from_secs(3);
/// If the broker says that still nobody heard it, the reply is published again, for this long after reconnecting.
const REJOIN_LIMIT: Duration = Duration::from_secs(60);
const REPUBLISH_INTERVAL: Duration = Duration::from_secs(1);
/// A message that was in flight when this many connections ended is taken to be the cause.
const MAX_STRIKES: u8 = 3;

struct Entry {
    message: Message,
    kind: Kind,
    /// The deadline of the answer that it holds. An error has none, since it is as true later.
    expires_at: Option<Instant>,
    strikes: u8,
}

enum Kind {
    /// A chunk, the status or the availability.
    Passing,
    /// The bare answer, or a spoken sentence of it, for a request that was received at this time.
    Bare(Instant),
    Final(Route),
    /// Says that a final message could not be delivered.
    DeliveryError(Route, Error),
}

impl Entry {
    /// When its request was received, if it must outlive its connection.
    fn owed_since(&self) -> Option<Instant> {
        match &self.kind {
            Kind::Passing => None,
            Kind::Bare(received_at) => Some(*received_at),
            Kind::Final(route) | Kind::DeliveryError(route, _) => Some(route.received_at),
        }
    }

    fn record(&self) -> Option<RecordId> {
        match &self.kind {
            Kind::Passing | Kind::Bare(_) => None,
            Kind::Final(route) | Kind::DeliveryError(route, _) => route.record,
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
    /// The journal's records of requests that are owed nothing more.
    closed_records: Vec<RecordId>,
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
            closed_records: Vec::new(),
            refusals: Throttle::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn take_closed_records(&mut self) -> Vec<RecordId> {
        std::mem::take(&mut self.closed_records)
    }

    pub fn congestion() -> Error {
        Error::new(ErrorKind::Busy, "The broker is not taking replies fast enough; try again shortly.")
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
        self.push(Message::new(topic, value, Delivery::Retained), Kind::Passing, None);
    }

    pub fn push_event(&mut self, route: &Route, event: &Event) {
        let message = route.message(event, self.topics.node());
        let expires_at = route.deadline.map(|deadline| deadline.at);
        match event {
            Event::Chunk { .. } if self.is_full() => {}
            Event::Chunk { .. } => self.push(message, Kind::Passing, expires_at),
            Event::Audio { .. } => self.push(message, Kind::Bare(route.received_at), expires_at),
            Event::Done(Ok(_)) => self.push(message, Kind::Final(route.clone()), expires_at),
            Event::Done(Err(_)) => self.push(message, Kind::Final(route.clone()), None),
        }
        if let Event::Done(Ok(reply)) = event
            && route.is_plain
            && reply.output.finish_reason() != FinishReason::Cancelled
        {
            let text =
                Message::new(self.topics.own(Channel::Text), reply.output.text().to_owned(), Delivery::Acknowledged);
            let text = Message { correlation: route.correlation.clone(), ..text };
            self.push(text, Kind::Bare(route.received_at), expires_at);
        }
    }

    /// For a request that was not accepted. There is no limit to how many of those come.
    pub fn push_refusal(&mut self, route: &Route, error: Error) {
        if self.bytes < BACK_PRESSURE_BYTES {
            self.push_event(route, &Event::Done(Err(error)));
        } else if self.bytes < LAST_RESORT_BYTES {
            self.push_error_first(route.clone(), error, Delivery::BestEffort);
        } else if self.refusals.allows() {
            warn!("mqtt: dropping requests unanswered, since they come far faster than the broker takes refusals");
        }
    }

    fn push_error_first(&mut self, route: Route, error: Error, delivery: Delivery) {
        let message = Message { delivery, ..route.message(&Event::Done(Err(error)), self.topics.node()) };
        let entry = Entry { message, kind: Kind::Final(route), expires_at: None, strikes: 0 };
        self.bytes += entry.bytes();
        self.waiting.push_front(entry);
    }

    fn push(&mut self, message: Message, kind: Kind, expires_at: Option<Instant>) {
        self.enqueue(Entry { message, kind, expires_at, strikes: 0 });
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

    /// The next message to publish, and the serial by which its verdict will be known. Unless the window is open,
    /// only one that needs no acknowledgement can go.
    pub fn pop(&mut self, is_window_open: bool, now: Instant) -> Option<(u64, Message)> {
        self.expire_front(now);
        let next =
            self.waiting.front().filter(|next| is_window_open || next.message.delivery == Delivery::BestEffort)?;
        // A message with a strike travels alone, so that no innocent one shares its blame again.
        if self.unacknowledged.values().next().is_some_and(|ahead| ahead.strikes > 0 || next.strikes > 0) {
            return None;
        }
        let entry = self.waiting.pop_front()?;
        let expiry_s = entry.expires_at.map(|at| whole_seconds(at - now));
        let message = Message { expiry_s, ..entry.message.clone() };
        self.next_serial += 1;
        if message.delivery == Delivery::BestEffort {
            self.bytes -= entry.bytes();
        } else {
            self.unacknowledged.insert(self.next_serial, entry);
        }
        Some((self.next_serial, message))
    }

    /// Drops the late messages at the head of the queue. A final one gives its place to `timeout`.
    fn expire_front(&mut self, now: Instant) {
        while let Some(late) = self.waiting.pop_front_if(|entry| entry.expires_at.is_some_and(|at| at <= now)) {
            self.bytes -= late.bytes();
            if let Kind::Final(route) = late.kind {
                let route = Route { is_replay: false, ..route };
                self.push_error_first(route, Deadline::undelivered(), Delivery::Acknowledged);
            }
        }
    }

    pub fn settle(&mut self, serial: u64, verdict: Verdict, now: Instant) {
        let Some(entry) = self.unacknowledged.remove(&serial) else { return };
        self.bytes -= entry.bytes();
        let may_wait = self.is_patient && self.connected_at.is_some_and(|at| now < at + REJOIN_LIMIT);
        match verdict {
            Verdict::Unheard if may_wait && self.is_from_before(&entry) => {
                self.release_at = now + REPUBLISH_INTERVAL;
                self.enqueue(Entry { strikes: 0, ..entry });
            }
            Verdict::Accepted | Verdict::Unheard => self.closed_records.extend(entry.record()),
            Verdict::Refused => self.give_up(entry, ErrorKind::Unavailable, "The broker refused to carry the reply."),
            Verdict::TooLarge => self.give_up(entry, ErrorKind::TooLarge, "The reply is too large for the broker."),
        }
    }

    /// Tries a short error in place of a final message: on its own topic, and failing that on the default one.
    fn give_up(&mut self, entry: Entry, kind: ErrorKind, why: &str) {
        if self.refusals.allows() {
            let bytes = entry.message.payload.len();
            let topic = entry.message.topic.as_str();
            warn!("mqtt: the broker did not take {bytes} bytes for {topic}; check its access rules and size limits");
        }
        let default = self.topics.own(Channel::Reply);
        let record = entry.record();
        let (route, error) = match entry.kind {
            Kind::Final(route) => (route, Error::new(kind, why)),
            Kind::DeliveryError(route, error) if route.topic != default => (Route { topic: default, ..route }, error),
            _ => return self.closed_records.extend(record),
        };
        let message = route.message(&Event::Done(Err(error.clone())), self.topics.node());
        self.push(message, Kind::DeliveryError(route, error), None);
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

/// Rounded up, since Mosquitto takes an expiry of 0 for none.
fn whole_seconds(time: Duration) -> u32 {
    (time.as_secs() + u64::from(time.subsec_nanos() > 0)).try_into().unwrap_or(u32::MAX)
}
