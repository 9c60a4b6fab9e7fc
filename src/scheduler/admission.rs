//! Admission control: whether a request is taken, and the memory that it may hold while it waits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::job::{CallerCheck, Job};
use super::model_set::ModelSet;
use super::outbox::Outbox;
use super::sessions::SessionHold;
use super::{Scheduler, Ticket, lock, refusal};
pub use crate::api::RequestMemory;
use crate::api::Reservation;
use crate::api::{Deadline, Error, ErrorKind, Request, Task};

/// What a request takes beside its prompt: its names, its job, its outbox, its timer and its transport's task.
const OVERHEAD_BYTES: usize = 4 << 10;
/// The answers that may wait for an earlier one on their reply topic, beside all that the models can hold.
pub const MAX_HELD: usize = 256;

impl Scheduler {
    /// Never blocks or fails: a refusal is the ticket's `Done`. A request for a model that is loading waits for it.
    pub fn submit(&self, request: Request) -> Ticket {
        self.enqueue(request, None, None)
    }

    /// The same, for an answer that goes to `topic`. Its `Done` follows those of earlier ones of equal priority there.
    pub fn submit_in_order(&self, request: Request, topic: &str) -> Ticket {
        self.enqueue(request, Some(topic), None)
    }

    /// The same, for a transport that can miss a caller's departure. `is_present` is awaited when the request's turn
    /// has come, and false cancels it.
    pub fn submit_checking(&self, request: Request, is_present: impl Future<Output = bool> + Send + 'static) -> Ticket {
        self.enqueue(request, None, Some(CallerCheck::new(self.0.runtime.clone(), is_present)))
    }

    /// The account that transports charge with what they hold themselves.
    pub fn memory(&self) -> &RequestMemory {
        &self.0.memory
    }

    /// For a request that has been parsed. A transport needs it only while it holds one back.
    pub fn reserve_for(&self, request: &Request) -> Result<Reservation, Error> {
        self.0.memory.reserve(request.bytes() + OVERHEAD_BYTES).map_err(|error| {
            if !has_images(&request.task) {
                return error;
            }
            Error::new(ErrorKind::Busy, "Too many large pictures are waiting; try again shortly.")
        })
    }

    fn enqueue(&self, request: Request, topic: Option<&str>, check: Option<CallerCheck>) -> Ticket {
        let model_set = self.0.current();
        let needs_vision = self.needs_vision(&request.task, request.session.as_deref());
        let index = model_set.route(request.model.as_deref(), needs_vision);
        let name = index.as_ref().map_or("", |&index| &model_set.config.models[index].name);
        let outbox = Arc::new(Outbox::new(&self.0.metrics, name, Deadline::of(&request)));
        let admitted = index.and_then(|index| {
            let limit = model_set.capacity() + MAX_HELD;
            if topic.is_some_and(|topic| !outbox.join_line(&self.0.lines, topic, request.priority, limit)) {
                return Err(refusal::too_many_held());
            }
            let (job, ticket) = self.admit(request, outbox.clone(), check)?;
            let is_replacement = !model_set.model_queues[index].is_in_service();
            match is_replacement.then(|| self.leaving_model_for(&job, needs_vision)).flatten() {
                Some((leaving, index)) => leaving.submit(index, job),
                None => model_set.submit(index, job),
            }
            Ok(ticket)
        });
        admitted.unwrap_or_else(|error| {
            outbox.leave_line();
            Ticket::refused(outbox, error)
        })
    }

    /// During a reload, the old model answers a job that outranks one of those which the reload is waiting for.
    fn leaving_model_for(&self, job: &Job, needs_vision: bool) -> Option<(Arc<ModelSet>, usize)> {
        let leaving = lock(&self.0.leaving).clone()?;
        let index = leaving.route(job.model.as_deref(), needs_vision).ok()?;
        let draining = leaving.model_queues.iter().filter(|queue| queue.is_draining());
        let is_urgent = draining.filter_map(|queue| queue.lowest_priority()).any(|lowest| lowest < job.priority());
        let queue = &leaving.model_queues[index];
        // A turn behind one that waits for the new model would keep that from loading.
        let is_next = job.session.as_ref().is_none_or(SessionHold::is_next);
        (is_urgent && is_next && queue.is_draining() && !queue.has_failed()).then_some((leaving, index))
    }

    /// A session keeps its images, so its later turns need vision too.
    pub(super) fn needs_vision(&self, task: &Task, session: Option<&str>) -> bool {
        has_images(task) || session.is_some_and(|name| self.0.sessions.has_images(name))
    }

    pub(super) fn admit(
        &self,
        request: Request,
        outbox: Arc<Outbox>,
        check: Option<CallerCheck>,
    ) -> Result<(Arc<Job>, Ticket), Error> {
        if !self.0.heat.admits(request.priority, &self.0.runtime) {
            return Err(refusal::too_hot());
        }
        let is_stale = |deadline: Deadline| deadline.has_passed() && request.deadline_unix_ms == Some(deadline.unix_ms);
        if outbox.deadline.is_some_and(is_stale) {
            return Err(refusal::stale());
        }
        let room = self.reserve_for(&request)?;
        let serial = self.0.next_serial.fetch_add(1, Relaxed);
        let hold = |name| self.0.sessions.hold(name, serial, request.priority, has_images(&request.task));
        let session = request.session.as_deref().map(hold);
        let job = Arc::new(Job::new(serial, request, outbox, session, room, check));
        let ticket = Ticket::new(&job);
        if let Some(deadline) = job.outbox.deadline {
            let canceller = ticket.canceller();
            let timer = self.0.runtime.spawn(async move {
                tokio::time::sleep_until(deadline.at).await;
                canceller.expire();
            });
            job.outbox.own_timer(timer.abort_handle());
        }
        Ok((job, ticket))
    }
}

fn has_images(task: &Task) -> bool {
    let Task::Chat(prompt) = task;
    prompt.messages.iter().any(|message| !message.images.is_empty())
}
