//! The caller's end of a request.

use std::sync::{Arc, Weak};

use super::job::Job;
use super::lane::Lane;
use super::outbox::Outbox;
use crate::api::{Error, Event};

/// Dropping a ticket cancels its request.
pub struct Ticket {
    outbox: Arc<Outbox>,
    canceller: Canceller,
}

/// Holds on to nothing, so it may be kept after its request has ended.
#[derive(Clone)]
pub struct Canceller {
    lane: Weak<Lane>,
    job: Weak<Job>,
}

impl Ticket {
    pub(super) fn new(lane: &Arc<Lane>, job: &Arc<Job>) -> Self {
        let canceller = Canceller { lane: Arc::downgrade(lane), job: Arc::downgrade(job) };
        Self { outbox: job.outbox.clone(), canceller }
    }

    pub(super) fn refused(outbox: Arc<Outbox>, error: Error) -> Self {
        outbox.finish(Err(error));
        Self { outbox, canceller: Canceller { lane: Weak::new(), job: Weak::new() } }
    }

    /// Chunks if the request asked for them, one `Done`, and then `None`. It is safe to use in `select!`.
    pub async fn next(&mut self) -> Option<Event> {
        self.outbox.next().await
    }

    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.canceller.cancel();
    }
}

impl Canceller {
    /// Ends the request as `cancelled`, with the text so far, unless it has ended already.
    pub fn cancel(&self) {
        if let Some((lane, job)) = self.upgrade() {
            lane.cancel(&job);
        }
    }

    pub(super) fn expire(&self) {
        if let Some((lane, job)) = self.upgrade() {
            lane.expire(&job);
        }
    }

    fn upgrade(&self) -> Option<(Arc<Lane>, Arc<Job>)> {
        self.lane.upgrade().zip(self.job.upgrade()).filter(|(_, job)| !job.outbox.is_finished())
    }
}
