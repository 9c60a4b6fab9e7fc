//! One model's queue and state, where the callers' thread and its worker's meet.
//!
//! The lock is never held during inference, so nothing here waits for a stuck worker.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{iter, mem};

use promptd_util::CancelToken;
use tracing::error;

use super::job::Job;
use super::queue::Queue;
use super::signals::Signals;
use super::stall::StallDetector;
use super::{lock, refusal};
use crate::api::{Error, ModelState, ModelStatus};
use crate::config;
use crate::loader::ModelInfo;
use crate::loader::stamps::Stamps;

pub struct ModelQueue {
    pub name: String,
    pub path: PathBuf,
    state: Mutex<State>,
    /// Wakes the worker.
    changed: Condvar,
    signals: Signals,
}

struct State {
    queue: Queue<Arc<Job>>,
    /// Was running when the model had to load again, and goes before the queue.
    interrupted: Option<Arc<Job>>,
    phase: Phase,
    standing: Standing,
    /// Of the model's files, just before its latest load.
    stamps: Stamps,
    /// From its latest load that succeeded.
    info: Option<Arc<ModelInfo>>,
    is_stale: bool,
    /// The model's status has changed since the worker last woke.
    has_news: bool,
    is_saving: bool,
}

enum Phase {
    Unstarted,
    Loading(Arc<CancelToken>, StallDetector),
    /// No request waits, unless the model is on trial.
    Idle,
    /// The job is the worker's from this moment, even if it has not woken yet.
    Running(Arc<Job>, StallDetector),
    /// Until its files change. Every request gets this error.
    Failed(Error),
    /// The same, for good.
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

/// What a worker is to do next.
pub enum Wake {
    Job(Arc<Job>),
    /// Look at the files that its model does without.
    Look,
    Stale,
    Closed,
}

impl State {
    fn next_job(&mut self) -> Option<Arc<Job>> {
        self.interrupted.take().or_else(|| self.queue.pop())
    }

    fn advance(&mut self) {
        let job = if self.standing == Standing::OnTrial { None } else { self.next_job() };
        self.phase = match job {
            Some(job) => Phase::Running(job.clone(), StallDetector::new(job.cancel.clone())),
            None if self.standing == Standing::Retired => Phase::Closed(refusal::stopping()),
            None => Phase::Idle,
        };
    }

    /// Does what the phase calls for with the requests that wait.
    fn dispatch(&mut self) {
        match &self.phase {
            Phase::Idle => self.advance(),
            Phase::Failed(error) | Phase::Closed(error) if self.standing != Standing::OnTrial => {
                let error = error.clone();
                while let Some(job) = self.next_job() {
                    job.abort(error.clone());
                }
                if self.standing == Standing::Retired {
                    self.phase = Phase::Closed(error);
                }
            }
            _ => {}
        }
    }

    /// Ends what is under way. A closed model queue keeps its first error.
    fn fail(&mut self, error: Error) {
        match mem::replace(&mut self.phase, Phase::Failed(error.clone())) {
            Phase::Loading(cancel, _) => cancel.cancel(),
            Phase::Unstarted | Phase::Idle | Phase::Failed(_) => {}
            Phase::Running(job, _) => job.abort(error),
            earlier @ Phase::Closed(_) => self.phase = earlier,
        }
    }

    fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed(_))
    }
}

/// The callers' side.
impl ModelQueue {
    pub fn new(model: &config::Model, signals: Signals) -> Self {
        let state = Mutex::new(State {
            queue: Queue::new(model.max_queue),
            interrupted: None,
            phase: Phase::Unstarted,
            standing: Standing::OnTrial,
            stamps: Stamps::default(),
            info: None,
            is_stale: false,
            has_news: false,
            is_saving: false,
        });
        Self { name: model.name.clone(), path: model.path.clone(), state, changed: Condvar::new(), signals }
    }

    pub fn submit(&self, job: Arc<Job>) {
        self.change(|state| {
            if let Some(turned_away) = state.queue.push(job.cancel.priority(), job) {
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

    pub fn has_failed(&self) -> bool {
        matches!(lock(&self.state).phase, Phase::Failed(_))
    }

    pub fn end_trial(&self) {
        self.change(|state| state.standing = Standing::Serving);
    }

    /// Lets the worker leave when it has answered the queue. On trial, it returns the waiting jobs instead.
    pub fn retire(&self) -> Vec<Arc<Job>> {
        self.change(|state| {
            let was_on_trial = mem::replace(&mut state.standing, Standing::Retired) == Standing::OnTrial;
            if was_on_trial { iter::from_fn(|| state.queue.pop()).collect() } else { Vec::new() }
        })
    }

    /// Ends every request with `error`, and tells the worker to leave.
    pub fn close(&self, error: Error) {
        self.change(|state| {
            state.standing = Standing::Retired;
            state.fail(error);
        });
    }

    pub fn is_making_progress(&self) -> bool {
        match &mut lock(&self.state).phase {
            Phase::Loading(_, stall) | Phase::Running(_, stall) => stall.is_alive(),
            Phase::Unstarted | Phase::Idle | Phase::Failed(_) | Phase::Closed(_) => true,
        }
    }

    pub fn is_saving(&self) -> bool {
        lock(&self.state).is_saving
    }

    pub fn stamps(&self) -> Stamps {
        lock(&self.state).stamps.clone()
    }

    pub fn set_stamps(&self, stamps: Stamps) {
        lock(&self.state).stamps = stamps;
    }

    /// Has the model loaded again. With `damage`, the answer under way cannot be trusted, and ends with that reason.
    pub fn mark_stale(&self, damage: Option<&str>) {
        self.change(|state| {
            state.is_stale = true;
            if let (Phase::Running(job, _), Some(reason)) = (&state.phase, damage) {
                job.abort(Error::out_of_service(&self.name, reason));
            }
        });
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
impl ModelQueue {
    /// Returns the cancel token under which to load the model, unless nobody has any more use for it. A job that was
    /// running waits for the load.
    pub fn begin_loading(&self) -> Option<Arc<CancelToken>> {
        // Warming reads from the disk, so it gives way to any request for another model.
        let cancel = Arc::new(CancelToken::new(i64::MIN));
        self.publish(self.status_with(ModelState::Loading, ""), |state| {
            let loading = Phase::Loading(cancel.clone(), StallDetector::new(cancel.clone()));
            if let Phase::Running(job, _) = mem::replace(&mut state.phase, loading) {
                state.interrupted = Some(job);
            }
            state.is_stale = false;
            if state.standing == Standing::Retired && state.interrupted.is_none() && state.queue.len() == 0 {
                state.fail(refusal::stopping());
            }
        });
        (!lock(&self.state).is_closed()).then_some(cancel)
    }

    /// Shows the status of a model in service. After a load, it starts on the requests that waited.
    pub fn open(&self, status: ModelStatus) {
        self.publish(status, |state| {
            if matches!(state.phase, Phase::Loading(..)) {
                state.advance();
            }
        });
    }

    pub fn set_info(&self, info: Option<Arc<ModelInfo>>) {
        lock(&self.state).info = info;
    }

    pub fn info(&self) -> Option<Arc<ModelInfo>> {
        lock(&self.state).info.clone()
    }

    /// Takes the model out of service, until the next load.
    pub fn fail(&self, reason: &str) {
        self.publish(self.status_with(ModelState::Failed, reason), |state| {
            error!("model {} failed: {reason}", self.name);
            state.fail(Error::out_of_service(&self.name, reason));
        });
    }

    /// Sleeps until there is something to do, or for `limit`.
    pub fn wait(&self, limit: Option<Duration>) -> Wake {
        let is_quiet = |state: &mut State| matches!(state.phase, Phase::Idle) && !state.is_stale && !state.has_news;
        let mut state = match limit {
            Some(limit) => self.wait_while(limit, is_quiet),
            None => self.changed.wait_while(lock(&self.state), is_quiet).unwrap_or_else(PoisonError::into_inner),
        };
        state.has_news = false;
        match &state.phase {
            Phase::Closed(_) => Wake::Closed,
            _ if state.is_stale => Wake::Stale,
            Phase::Running(job, _) => Wake::Job(job.clone()),
            _ => Wake::Look,
        }
    }

    /// Sleeps between two loads. Returns false, and at once, if the model queue is closed.
    pub fn pause(&self, time: Duration) -> bool {
        let state = self.wait_while(time, |state| !state.is_closed());
        if let Phase::Loading(cancel, _) = &state.phase {
            cancel.step();
        }
        !state.is_closed()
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

    fn wait_while(&self, limit: Duration, condition: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_timeout_while(lock(&self.state), limit, condition).unwrap_or_else(PoisonError::into_inner).0
    }

    /// With the device and the context that were last shown.
    fn status_with(&self, state: ModelState, reason: &str) -> ModelStatus {
        let shown = self.signals.status.borrow().models.iter().find(|model| model.name == self.name).cloned();
        let (device, context) = shown.map(|model| (model.device, model.context)).unwrap_or_default();
        ModelStatus { name: self.name.clone(), state, device, reason: reason.into(), context }
    }

    /// Changes the state and the status together, unless the model queue is closed: a load that a shutdown cut short is
    /// neither a failure nor a success.
    fn publish(&self, new: ModelStatus, change: impl FnOnce(&mut State)) {
        // The status is locked first, as it is for a caller who submits while still borrowing it.
        self.signals.update(|status| {
            let mut state = lock(&self.state);
            if state.is_closed() {
                return false;
            }
            change(&mut state);
            state.dispatch();
            state.has_news = true;
            match status.models.iter_mut().find(|model| model.name == self.name) {
                Some(model) if state.standing != Standing::Retired => mem::replace(model, new) != *model,
                _ => false,
            }
        });
        self.changed.notify_one();
    }
}
