//! One model's queue and state, where the callers' thread and its worker's meet.
//!
//! The lock is never held during inference, so nothing here waits for a stuck worker.

use std::mem;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use tokio::sync::watch;
use tracing::error;

use super::job::Job;
use super::pulse::Pulse;
use super::queue::Queue;
use super::{lock, refusal, reply};
use crate::api::{Control, Error, ModelState, ModelStatus, Status};
use crate::config;

pub struct Lane {
    pub model: config::Model,
    state: Mutex<State>,
    /// Wakes the worker.
    changed: Condvar,
    status: watch::Sender<Status>,
}

struct State {
    queue: Queue<Arc<Job>>,
    phase: Phase,
}

enum Phase {
    Loading(Arc<Control>, Pulse),
    /// The queue is empty.
    Idle,
    /// The job is the worker's from this moment, even if it has not woken yet.
    Running(Arc<Job>, Pulse),
    /// For good. Every request gets this error.
    Closed(Error),
}

impl State {
    fn advance(&mut self) {
        self.phase = match self.queue.pop() {
            Some(job) => Phase::Running(job.clone(), Pulse::new(job.control.clone())),
            None => Phase::Idle,
        };
    }

    /// Only the first error counts.
    fn close(&mut self, error: Error) {
        match mem::replace(&mut self.phase, Phase::Closed(error.clone())) {
            Phase::Loading(control, _) => control.cancel(),
            Phase::Idle => {}
            Phase::Running(job, _) => job.abort(error.clone()),
            earlier @ Phase::Closed(_) => self.phase = earlier,
        }
        while let Some(job) = self.queue.pop() {
            job.abort(error.clone());
        }
    }

    fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed(_))
    }
}

/// The callers' side.
impl Lane {
    /// `loading` is the control under which the worker loads the model.
    pub fn new(model: config::Model, loading: Arc<Control>, status: watch::Sender<Status>) -> Self {
        let phase = Phase::Loading(loading.clone(), Pulse::new(loading));
        let state = Mutex::new(State { queue: Queue::new(model.max_queue), phase });
        Self { model, state, changed: Condvar::new(), status }
    }

    pub fn submit(&self, job: Arc<Job>) {
        let mut state = lock(&self.state);
        if let Phase::Closed(error) = &state.phase {
            return job.abort(error.clone());
        }
        if let Some(turned_away) = state.queue.push(job.control.priority(), job) {
            turned_away.abort(refusal::busy(&self.model.name));
        }
        if matches!(state.phase, Phase::Idle) {
            state.advance();
            self.changed.notify_one();
        }
    }

    /// A job that is running is ended by its worker, which has the text so far.
    pub fn cancel(&self, job: &Arc<Job>) {
        job.control.cancel();
        if self.dequeue(job) {
            job.outbox.finish(Ok(reply::cancelled_unstarted(&self.model.name)));
        }
    }

    pub fn expire(&self, job: &Arc<Job>) {
        self.dequeue(job);
        job.abort(refusal::timeout());
    }

    fn dequeue(&self, job: &Arc<Job>) -> bool {
        lock(&self.state).queue.remove(|other| Arc::ptr_eq(other, job)).is_some()
    }

    /// Ends every request with `error`, and tells the worker to leave.
    pub fn close(&self, error: Error) {
        lock(&self.state).close(error);
        self.changed.notify_one();
    }

    pub fn is_making_progress(&self) -> bool {
        match &mut lock(&self.state).phase {
            Phase::Loading(_, pulse) | Phase::Running(_, pulse) => pulse.is_alive(),
            Phase::Idle | Phase::Closed(_) => true,
        }
    }
}

/// The worker's side.
impl Lane {
    /// Shows the status of a model in service. The first time, it starts on the requests that waited for the load.
    pub fn open(&self, status: ModelStatus) {
        self.publish(|state, model| {
            *model = status;
            if matches!(state.phase, Phase::Loading(..)) {
                state.advance();
            }
        });
    }

    /// Takes the model out of service.
    pub fn fail(&self, reason: &str) {
        self.publish(|state, model| {
            error!("model {} failed: {reason}", model.name);
            (model.state, model.reason) = (ModelState::Failed, reason.to_owned());
            state.close(refusal::failed(&model.name, reason));
        });
    }

    /// Sleeps until there is a job, or the lane is closed.
    pub fn wait_for_job(&self) -> Option<Arc<Job>> {
        let state = self.changed.wait_while(lock(&self.state), |state| matches!(state.phase, Phase::Idle));
        match &state.unwrap_or_else(PoisonError::into_inner).phase {
            Phase::Running(job, _) => Some(job.clone()),
            _ => None,
        }
    }

    /// Moves on from the job that was running.
    pub fn release(&self) {
        let mut state = lock(&self.state);
        if !state.is_closed() {
            state.advance();
        }
    }

    /// Changes the state and the status together, unless the lane is closed: a load that a shutdown cut short is
    /// neither a failure nor a success.
    fn publish(&self, change: impl FnOnce(&mut State, &mut ModelStatus)) {
        // The status is locked first, as it is for a caller who submits while still borrowing it.
        self.status.send_if_modified(|status| {
            let mut state = lock(&self.state);
            match status.models.iter_mut().find(|model| model.name == self.model.name) {
                Some(model) if !state.is_closed() => change(&mut state, model),
                _ => return false,
            }
            let any = |state| status.models.iter().any(|model| model.state == state);
            status.ready = !any(ModelState::Loading) && (any(ModelState::Ready) || any(ModelState::Degraded));
            true
        });
    }
}
