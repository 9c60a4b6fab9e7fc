//! Admission control: whether a request is taken, and the memory that it may hold while it waits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::job::{CallerCheck, Job};
use super::model_set::ModelSet;
use super::outbox::Outbox;
use super::routing::Need;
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
            if !request.task.has_images() {
                return error;
            }
            Error::new(ErrorKind::Busy, "Too many large pictures are waiting; try again shortly.")
        })
    }

    fn enqueue(&self, request: Request, topic: Option<&str>, check: Option<CallerCheck>) -> Ticket {
        if !self.needs_pipeline(&request) {
            return self.enqueue_job(request, topic, check);
        }
        let model_set = self.0.current();
        let outbox = Arc::new(self.outbox(&request, ""));
        let started = self.join_line(&model_set, &outbox, topic, request.priority).and_then(|()| {
            self.check_timely(&request, &outbox)?;
            self.start_pipeline(&model_set, request, &outbox, topic, check)
        });
        started.unwrap_or_else(|error| {
            self.0.metrics.begin("");
            self.0.metrics.end("", Err(&error));
            Ticket::refused(outbox, error)
        })
    }

    pub(super) fn outbox(&self, request: &Request, model: &str) -> Outbox {
        Outbox::new(self.0.activity.open(self.1, request.task.kind(), model, request.priority), Deadline::of(request))
    }

    /// For a request that is one task for one model.
    pub(super) fn enqueue_job(&self, request: Request, topic: Option<&str>, check: Option<CallerCheck>) -> Ticket {
        let model_set = self.0.current();
        let index = model_set.route(request.model.as_deref(), self.need_of(&request.task, request.session.as_deref()));
        let name = index.as_ref().map_or("", |&index| &model_set.config.models[index].name);
        let outbox = Arc::new(self.outbox(&request, name).counted(&self.0.metrics, name));
        let admitted = index.and_then(|index| {
            self.join_line(&model_set, &outbox, topic, request.priority)?;
            let (job, ticket) = self.admit(request, outbox.clone(), check)?;
            let is_replacement = !model_set.model_queues[index].is_in_service();
            match is_replacement.then(|| self.leaving_model_for(&job)).flatten() {
                Some((leaving, index)) => leaving.submit(index, job),
                None => model_set.submit(index, job),
            }
            Ok(ticket)
        });
        admitted.unwrap_or_else(|error| Ticket::refused(outbox, error))
    }

    fn join_line(
        &self,
        model_set: &ModelSet,
        outbox: &Outbox,
        topic: Option<&str>,
        priority: i64,
    ) -> Result<(), Error> {
        let limit = model_set.capacity() + MAX_HELD;
        if topic.is_some_and(|topic| !outbox.join_line(&self.0.lines, topic, priority, limit)) {
            return Err(refusal::too_many_held());
        }
        Ok(())
    }

    /// During a reload, the old model answers a job that outranks one of those which the reload is waiting for.
    fn leaving_model_for(&self, job: &Job) -> Option<(Arc<ModelSet>, usize)> {
        let leaving = lock(&self.0.leaving).clone()?;
        let need = self.need_of(&job.task, job.session.as_ref().map(|hold| &*hold.name));
        let index = leaving.route(job.model.as_deref(), need).ok()?;
        let draining = leaving.model_queues.iter().filter(|queue| queue.is_draining());
        let is_urgent = draining.filter_map(|queue| queue.lowest_priority()).any(|lowest| lowest < job.priority());
        let queue = &leaving.model_queues[index];
        // A turn behind one that waits for the new model would keep that from loading.
        let is_next = job.session.as_ref().is_none_or(SessionHold::is_next);
        (is_urgent && is_next && queue.is_draining() && !queue.has_failed()).then_some((leaving, index))
    }

    /// A session keeps its images, so its later turns need vision too.
    pub(super) fn need_of<'a>(&self, task: &'a Task, session: Option<&str>) -> Need<'a> {
        let own = Need::of(task);
        Need { vision: own.vision || session.is_some_and(|name| self.0.sessions.has_images(name)), ..own }
    }

    fn check_timely(&self, request: &Request, outbox: &Outbox) -> Result<(), Error> {
        let is_stale = |deadline: Deadline| deadline.has_passed() && request.deadline_unix_ms == Some(deadline.unix_ms);
        if outbox.deadline.is_some_and(is_stale) { Err(refusal::stale()) } else { Ok(()) }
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
        self.check_timely(&request, &outbox)?;
        let room = self.reserve_for(&request)?;
        let serial = self.0.next_serial.fetch_add(1, Relaxed);
        let hold = |name| self.0.sessions.hold(name, serial, request.priority, request.task.has_images());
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
