//! The caller's end of a request.

use std::sync::{Arc, Weak};

use tokio::sync::watch;

use super::job::Job;
use super::outbox::Outbox;
use crate::api::{Deadline, Error, Event, Reply};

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
    /// In place of the job, for a request that is run in stages.
    pipeline: Option<watch::Sender<bool>>,
}

impl Ticket {
    pub(super) fn new(job: &Arc<Job>) -> Self {
        let canceller = Canceller { job: Arc::downgrade(job), outbox: Arc::downgrade(&job.outbox), pipeline: None };
        Self { outbox: job.outbox.clone(), canceller }
    }

    pub(super) fn of_pipeline(outbox: &Arc<Outbox>, cancel: watch::Sender<bool>) -> Self {
        let canceller = Canceller { job: Weak::new(), outbox: Arc::downgrade(outbox), pipeline: Some(cancel) };
        Self { outbox: outbox.clone(), canceller }
    }

    pub(super) fn refused(outbox: Arc<Outbox>, error: Error) -> Self {
        outbox.leave_line();
        outbox.finish(Err(error));
        Self { outbox, canceller: Canceller { job: Weak::new(), outbox: Weak::new(), pipeline: None } }
    }

    /// Chunks if the request asked for them, one `Done`, and then `None`. It is safe to use in `select!`.
    pub async fn next(&mut self) -> Option<Event> {
        self.outbox.next().await
    }

    /// Passes over all that comes before the `Done`. It is safe to use in `select!`.
    pub async fn outcome(&mut self) -> Result<Reply, Error> {
        loop {
            if let Event::Done(outcome) = self.next().await.ok_or_else(Error::fault)? {
                return outcome;
            }
        }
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
        if let Some(pipeline) = &self.pipeline {
            pipeline.send_replace(true);
        }
        if let Some(job) = self.open_job() {
            job.cancel();
        } else if let Some(outbox) = self.outbox.upgrade() {
            outbox.cancel_if_held();
        }
    }

    /// Ends the request with `error`, for a transport that cannot deliver its speech.
    pub fn abort(&self, error: Error) {
        if let Some(outbox) = self.outbox.upgrade() {
            outbox.finish(Err(error));
        }
        self.cancel();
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
