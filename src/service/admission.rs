//! Admission control: whether a request is taken, and the memory that it may hold while it waits.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::job::Job;
use super::outbox::Outbox;
use super::{Service, Ticket, refusal};
use crate::api::{Error, ErrorKind, Message, Request};

/// For the files of all the pictures that wait or run.
const MAX_PICTURE_BYTES: usize = 64 << 20;

pub struct RequestMemory(Arc<Semaphore>);

impl RequestMemory {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_PICTURE_BYTES)))
    }

    fn reserve(&self, request: &Request) -> Result<OwnedSemaphorePermit, Error> {
        let bytes = request.prompt.messages.iter().map(Message::image_bytes).sum::<usize>();
        let room = u32::try_from(bytes).ok().and_then(|bytes| self.0.clone().try_acquire_many_owned(bytes).ok());
        room.ok_or_else(|| Error::new(ErrorKind::Busy, "Too many large pictures are waiting; try again shortly."))
    }
}

impl Service {
    /// Never blocks or fails: a refusal is the ticket's `Done`. A request for a model that is loading waits for it.
    pub fn submit(&self, request: Request) -> Ticket {
        let roster = self.0.current();
        let index = roster.find(request.model.as_deref());
        let name = index.as_ref().map_or("", |&index| &roster.config.models[index].name);
        let outbox = Arc::new(Outbox::new(&self.0.metrics, name));
        let admitted = index.and_then(|index| {
            let (job, ticket) = self.admit(request, outbox.clone())?;
            roster.submit(index, job);
            Ok(ticket)
        });
        admitted.unwrap_or_else(|error| Ticket::refused(outbox, error))
    }

    fn admit(&self, request: Request, outbox: Arc<Outbox>) -> Result<(Arc<Job>, Ticket), Error> {
        if !self.0.heat.admits(request.priority, &self.0.runtime) {
            return Err(refusal::too_hot());
        }
        let room = self.0.memory.reserve(&request)?;
        let session = request.session.as_deref().map(|name| self.0.sessions.hold(name));
        let job = Arc::new(Job::receive(request, outbox, session, room)?);
        let ticket = Ticket::new(&job);
        if let Some(deadline) = job.deadline {
            let canceller = ticket.canceller();
            let timer = self.0.runtime.spawn(async move {
                tokio::time::sleep_until(deadline).await;
                canceller.expire();
            });
            job.outbox.own_timer(timer.abort_handle());
        }
        Ok((job, ticket))
    }
}
