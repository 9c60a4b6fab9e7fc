//! The caller's end of a request.

use std::sync::{Arc, Weak};

use super::job::Job;
use super::outbox::Outbox;
use crate::api::{Deadline, Error, Event};

/// Dropping a ticket cancels its request.
pub struct Ticket {
    outbox: Arc<Outbox>,
    canceller: Canceller,
}

/// Holds on to nothing, so it may be kept after its request has ended.
#[derive(Clone)]
pub struct Canceller {
    job: Weak<Job>,
    outbox: Weak<Outbox>,
}

impl Ticket {
    pub(super) fn new(job: &Arc<Job>) -> Self {
        let canceller = Canceller { job: Arc::downgrade(job), outbox: Arc::downgrade(&job.outbox) };
        Self { outbox: job.outbox.clone(), canceller }
    }

    pub(super) fn refused(outbox: Arc<Outbox>, error: Error) -> Self {
        outbox.finish(Err(error));
        Self { outbox, canceller: Canceller { job: Weak::new(), outbox: Weak::new() } }
    }

    /// Chunks if the request asked for them, one `Done`, and then `None`. It is safe to use in `select!`.
    pub async fn next(&mut self) -> Option<Event> {
        self.outbox.next().await
    }

    pub fn deadline(&self) -> Option<Deadline> {
        self.outbox.deadline
    }

    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.outbox.leave_line();
        self.canceller.cancel();
    }
}

impl Canceller {
    /// Ends the request as `cancelled`, with the text so far, unless it has ended already.
    pub fn cancel(&self) {
        if let Some(job) = self.open_job() {
            job.cancel();
        } else if let Some(outbox) = self.outbox.upgrade() {
            outbox.cancel_if_held();
        }
    }

    pub(super) fn expire(&self) {
        if let Some(job) = self.open_job() {
            job.expire();
        }
    }

    fn open_job(&self) -> Option<Arc<Job>> {
        self.job.upgrade().filter(|job| !job.outbox.is_finished())
    }
}
