//! One model's queue and state, where the callers' thread and its worker's meet.
//!
//! The lock is never held during inference, so nothing here waits for a stuck worker.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{iter, mem};

use tokio::sync::watch;
use tracing::error;

use super::job::Job;
use super::pulse::Pulse;
use super::queue::Queue;
use super::{lock, refusal};
use crate::api::{Control, Error, ModelState, ModelStatus, Status};
use crate::config;

/// What all lanes tell the outside.
#[derive(Clone)]
pub struct Signals {
    pub status: watch::Sender<Status>,
    pub queues: watch::Sender<()>,
}

impl Signals {
    pub fn new(status: Status) -> Self {
        Self { status: watch::Sender::new(status), queues: watch::Sender::new(()) }
    }
}

pub struct Lane {
    pub name: String,
    pub path: PathBuf,
    state: Mutex<State>,
    /// Wakes the worker.
    changed: Condvar,
    signals: Signals,
}

struct State {
    queue: Queue<Arc<Job>>,
    phase: Phase,
    standing: Standing,
    is_saving: bool,
}

enum Phase {
    Unstarted,
    Loading(Arc<Control>, Pulse),
    /// The queue is empty, unless the lane is on trial.
    Idle,
    /// The job is the worker's from this moment, even if it has not woken yet.
    Running(Arc<Job>, Pulse),
    /// For good. Every request gets this error.
    Closed(Error),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// Its configuration may yet be undone, so requests are neither run nor refused.
    OnTrial,
    Serving,
    /// It closes when its queue is empty, and the status is no longer its own.
    Retired,
}

impl State {
    fn advance(&mut self) {
        let job = if self.standing == Standing::OnTrial { None } else { self.queue.pop() };
        self.phase = match job {
            Some(job) => Phase::Running(job.clone(), Pulse::new(job.control.clone())),
            None if self.standing == Standing::Retired => Phase::Closed(refusal::stopping()),
            None => Phase::Idle,
        };
    }

    /// Does what the phase calls for with the requests that wait.
    fn dispatch(&mut self) {
        match &self.phase {
            Phase::Idle => self.advance(),
            Phase::Closed(error) if self.standing != Standing::OnTrial => {
                iter::from_fn(|| self.queue.pop()).for_each(|job| job.abort(error.clone()));
            }
            _ => {}
        }
    }

    /// Only the first error counts.
    fn close(&mut self, error: Error) {
        match mem::replace(&mut self.phase, Phase::Closed(error.clone())) {
            Phase::Loading(control, _) => control.cancel(),
            Phase::Unstarted | Phase::Idle => {}
            Phase::Running(job, _) => job.abort(error),
            earlier @ Phase::Closed(_) => self.phase = earlier,
        }
        self.dispatch();
    }

    fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed(_))
    }
}

/// The callers' side.
impl Lane {
    pub fn new(model: &config::Model, signals: Signals) -> Self {
        let queue = Queue::new(model.max_queue);
        let state = Mutex::new(State { queue, phase: Phase::Unstarted, standing: Standing::OnTrial, is_saving: false });
        Self { name: model.name.clone(), path: model.path.clone(), state, changed: Condvar::new(), signals }
    }

    pub fn submit(&self, job: Arc<Job>) {
        self.change(|state| {
            if let Some(turned_away) = state.queue.push(job.control.priority(), job) {
                turned_away.abort(refusal::busy(&self.name));
            }
        });
    }

    /// Returns whether the job was waiting.
    pub fn dequeue(&self, job: &Arc<Job>) -> bool {
        self.change(|state| state.queue.remove(|other| Arc::ptr_eq(other, job)).is_some())
    }

    pub fn resize(&self, max_queue: usize) {
        self.change(|state| state.queue.capacity = max_queue);
    }

    pub fn has_room(&self, is_taking: bool) -> bool {
        let queue = &lock(&self.state).queue;
        if is_taking { queue.len() < queue.capacity } else { queue.len() <= queue.capacity / 2 }
    }

    pub fn end_trial(&self) {
        self.change(|state| state.standing = Standing::Serving);
    }

    /// Lets the worker leave when it has answered the queue. A lane on trial gives its queue back instead.
    pub fn retire(&self) -> Vec<Arc<Job>> {
        self.change(|state| {
            let was_on_trial = mem::replace(&mut state.standing, Standing::Retired) == Standing::OnTrial;
            iter::from_fn(|| was_on_trial.then(|| state.queue.pop()).flatten()).collect()
        })
    }

    /// Ends every request with `error`, and tells the worker to leave.
    pub fn close(&self, error: Error) {
        self.change(|state| {
            state.standing = Standing::Retired;
            state.close(error);
        });
    }

    pub fn is_making_progress(&self) -> bool {
        match &mut lock(&self.state).phase {
            Phase::Loading(_, pulse) | Phase::Running(_, pulse) => pulse.is_alive(),
            Phase::Unstarted | Phase::Idle | Phase::Closed(_) => true,
        }
    }

    pub fn is_saving(&self) -> bool {
        lock(&self.state).is_saving
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        state.dispatch();
        drop(state);
        self.changed.notify_one();
        self.signals.queues.send_replace(());
        result
    }
}

/// The worker's side.
impl Lane {
    /// Returns the control under which to load the model.
    pub fn begin_loading(&self) -> Arc<Control> {
        // Warming reads from the disk, so it gives way to any request for another model.
        let control = Arc::new(Control::new(i64::MIN));
        match &mut lock(&self.state).phase {
            phase @ Phase::Unstarted => *phase = Phase::Loading(control.clone(), Pulse::new(control.clone())),
            _ => control.cancel(),
        }
        control
    }

    /// Shows the status of a model in service. The first time, it starts on the requests that waited for the load.
    pub fn open(&self, status: ModelStatus) {
        self.publish(status, |state| {
            if matches!(state.phase, Phase::Loading(..)) {
                state.advance();
            }
        });
    }

    /// Takes the model out of service.
    pub fn fail(&self, reason: &str) {
        let shown = self.signals.status.borrow().models.iter().find(|model| model.name == self.name).cloned();
        let (device, context) = shown.map(|model| (model.device, model.context)).unwrap_or_default();
        let status =
            ModelStatus { name: self.name.clone(), state: ModelState::Failed, device, reason: reason.into(), context };
        self.publish(status, |state| {
            error!("model {} failed: {reason}", self.name);
            state.close(refusal::failed(&self.name, reason));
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
        self.change(|state| {
            if !state.is_closed() {
                state.advance();
            }
        });
    }

    /// A shutdown waits longer for a worker that is in here.
    pub fn while_saving(&self, save: impl FnOnce()) {
        lock(&self.state).is_saving = true;
        save();
        lock(&self.state).is_saving = false;
    }

    /// Changes the state and the status together, unless the lane is closed: a load that a shutdown cut short is
    /// neither a failure nor a success.
    fn publish(&self, new: ModelStatus, change: impl FnOnce(&mut State)) {
        // The status is locked first, as it is for a caller who submits while still borrowing it.
        self.signals.status.send_if_modified(|status| {
            let mut state = lock(&self.state);
            if state.is_closed() {
                return false;
            }
            change(&mut state);
            match status.models.iter_mut().find(|model| model.name == self.name) {
                Some(model) if state.standing != Standing::Retired => *model = new,
                _ => return false,
            }
            let any = |state| status.models.iter().any(|model| model.state == state);
            status.ready = !any(ModelState::Loading) && (any(ModelState::Ready) || any(ModelState::Degraded));
            true
        });
    }
}
