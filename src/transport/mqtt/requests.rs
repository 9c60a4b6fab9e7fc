//! The requests that are running, and whom each owes its events.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use tokio::time::Instant;

use super::dedup::{DedupCache, Seen};
use super::inbound::{Cancel, Route};
use super::journal::Journal;
use super::outbox::Outbox;
use crate::api::Reservation;
use crate::api::{Error, ErrorKind, Event, Request};
use crate::scheduler::{Canceller, Scheduler};

/// Retries of one running request, each with Correlation Data of its own.
const MAX_JOINERS: usize = 32;

struct Running {
    first: Waiter,
    /// They get only the final message.
    joiners: Vec<Waiter>,
    canceller: Canceller,
}

/// A caller that is owed a final message.
struct Waiter {
    route: Route,
    _room: Reservation,
}

pub struct Requests {
    pub journal: Journal,
    scheduler: Scheduler,
    running: HashMap<u64, Running>,
    /// The events of the running requests, each with its serial.
    events: SelectAll<BoxStream<'static, (u64, Event)>>,
    next_serial: u64,
    dedup: DedupCache,
}

impl Waiter {
    fn new(route: &Route, scheduler: &Scheduler, journal: &mut Journal) -> Result<Self, Error> {
        let room = scheduler.memory().reserve(route.bytes())?;
        Ok(Self { route: Route { record: journal.add(route), ..route.clone() }, _room: room })
    }
}

impl Requests {
    pub fn new(scheduler: Scheduler, journal: Journal) -> Self {
        let events = SelectAll::new();
        Self { journal, scheduler, running: HashMap::new(), events, next_serial: 0, dedup: DedupCache::default() }
    }

    pub fn keep_results_for(&mut self, time: Duration) {
        self.dedup.keep = time;
    }

    pub fn stored_bytes(&self) -> usize {
        self.dedup.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// If `admission` is an error, that is the answer to all but a copy of a request that is running.
    pub fn submit(&mut self, route: Route, request: Request, admission: Result<(), Error>, outbox: &mut Outbox) {
        let serial = self.next_serial;
        self.next_serial += 1;
        let replay = Route { is_replay: true, ..route.clone() };
        let taken = match self.dedup.admit(route.key(), &request, serial, Instant::now()) {
            Seen::Never => admission
                .and_then(|()| self.start(serial, &route, request))
                .inspect_err(|error| self.dedup.settle(route.key(), serial, &Err(error.clone()), Instant::now())),
            Seen::Answered(outcome) => admission.map(|()| outbox.push_event(&replay, &Event::Done(*outcome))),
            Seen::Running(serial) => self.join(serial, &replay),
            Seen::WithAnotherBody => {
                Err(Error::new(ErrorKind::IdConflict, "Another request with this id and reply topic came before."))
            }
        };
        if let Err(error) = taken {
            outbox.push_refusal(&route, error);
        }
    }

    fn start(&mut self, serial: u64, route: &Route, request: Request) -> Result<(), Error> {
        let first = Waiter::new(route, &self.scheduler, &mut self.journal)?;
        let ticket = self.scheduler.submit_in_order(request, route.topic.as_str());
        self.running.insert(serial, Running { first, joiners: Vec::new(), canceller: ticket.canceller() });
        let events = stream::unfold(ticket, move |mut ticket| async move {
            ticket.next().await.map(|event| ((serial, event), ticket))
        });
        self.events.push(events.boxed());
        Ok(())
    }

    /// Sees to it that a final message will reach `route`.
    fn join(&mut self, serial: u64, route: &Route) -> Result<(), Error> {
        let too_often = || Error::new(ErrorKind::Busy, "The request is running, and was sent again too often.");
        let running = self.running.get_mut(&serial).ok_or_else(too_often)?;
        if running.joiners.iter().chain([&running.first]).any(|known| known.route.correlation == route.correlation) {
            return Ok(());
        }
        if running.joiners.len() == MAX_JOINERS {
            return Err(too_often());
        }
        running.joiners.push(Waiter::new(route, &self.scheduler, &mut self.journal)?);
        Ok(())
    }

    /// A cancellation to the fleet spares the requests that were sent to this board by name.
    pub fn cancel(&self, cancel: &Cancel, is_fleet: bool) {
        let is_meant = |route: &Route| cancel.matches(route) && (route.is_fleet || !is_fleet);
        for running in self.running.values().filter(|running| is_meant(&running.first.route)) {
            running.canceller.cancel();
        }
    }

    /// `None` at once if nothing is running. Safe to cancel.
    pub async fn next(&mut self) -> Option<(u64, Event)> {
        self.events.next().await
    }

    pub fn relay(&mut self, serial: u64, event: &Event, outbox: &mut Outbox) {
        match (self.running.get(&serial), event) {
            // Speech with a sentence missing would pass for the whole.
            (Some(running), Event::Audio { .. }) if outbox.is_full() => running.canceller.abort(Outbox::congestion()),
            (Some(running), _) => outbox.push_event(&running.first.route, event),
            (None, _) => {}
        }
        if let Event::Done(outcome) = event
            && let Some(Running { first, joiners, .. }) = self.running.remove(&serial)
        {
            for joiner in &joiners {
                outbox.push_event(&joiner.route, event);
            }
            self.dedup.settle(first.route.key(), serial, outcome, Instant::now());
        }
    }
}
