//! The requests that are running, and whom each owes its events.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use tokio::time::Instant;

use super::inbound::{Cancel, Route};
use super::ledger::{Ledger, Seen};
use super::outbox::Outbox;
use crate::api::{Error, ErrorKind, Event, Request};
use crate::service::{Canceller, Service};

/// Retries of one running request, each with Correlation Data of its own.
const MAX_JOINERS: usize = 32;

struct Running {
    route: Route,
    /// They get only the final message.
    joiners: Vec<Route>,
    canceller: Canceller,
}

#[derive(Default)]
pub struct Requests {
    running: HashMap<u64, Running>,
    /// The events of the running requests, each with its serial.
    events: SelectAll<BoxStream<'static, (u64, Event)>>,
    next_serial: u64,
    ledger: Ledger,
}

impl Requests {
    pub fn keep_results_for(&mut self, time: Duration) {
        self.ledger.keep = time;
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn submit(&mut self, route: Route, request: Request, service: &Service, outbox: &mut Outbox) {
        let serial = self.next_serial;
        self.next_serial += 1;
        let replay = Route { is_replay: true, ..route.clone() };
        let refusal = match self.ledger.admit(route.key(), &request, serial, Instant::now()) {
            Seen::Never => return self.start(serial, route, request, service),
            Seen::Answered(outcome) => return outbox.push_event(&replay, &Event::Done(outcome)),
            Seen::Running(serial) if self.join(serial, replay) => return,
            Seen::Running(_) => Error::new(ErrorKind::Busy, "The request is running, and was sent again too often."),
            Seen::WithAnotherBody => {
                Error::new(ErrorKind::IdConflict, "Another request with this id and reply topic came before.")
            }
        };
        outbox.push_event(&route, &Event::Done(Err(refusal)));
    }

    fn start(&mut self, serial: u64, route: Route, request: Request, service: &Service) {
        let ticket = service.submit(request);
        self.running.insert(serial, Running { route, joiners: Vec::new(), canceller: ticket.canceller() });
        let events = stream::unfold(ticket, move |mut ticket| async move {
            ticket.next().await.map(|event| ((serial, event), ticket))
        });
        self.events.push(events.boxed());
    }

    /// Returns whether a final message will reach `route`.
    fn join(&mut self, serial: u64, route: Route) -> bool {
        let Some(running) = self.running.get_mut(&serial) else { return false };
        let is_known =
            running.joiners.iter().chain([&running.route]).any(|known| known.correlation == route.correlation);
        let is_added = !is_known && running.joiners.len() < MAX_JOINERS;
        running.joiners.extend(is_added.then_some(route));
        is_known || is_added
    }

    /// A cancellation to the fleet spares the requests that were sent to this board by name.
    pub fn cancel(&self, cancel: &Cancel, is_fleet: bool) {
        let meant = |running: &&Running| cancel.matches(&running.route) && (running.route.is_fleet || !is_fleet);
        self.running.values().filter(meant).for_each(|running| running.canceller.cancel());
    }

    /// `None` at once if nothing is running. Safe to cancel.
    pub async fn next(&mut self) -> Option<(u64, Event)> {
        self.events.next().await
    }

    pub fn relay(&mut self, serial: u64, event: &Event, outbox: &mut Outbox) {
        if let Some(running) = self.running.get(&serial) {
            outbox.push_event(&running.route, event);
        }
        if let Event::Done(outcome) = event
            && let Some(Running { route, joiners, .. }) = self.running.remove(&serial)
        {
            joiners.iter().for_each(|joiner| outbox.push_event(joiner, event));
            self.ledger.settle(route.key(), serial, outcome, Instant::now());
        }
    }
}
