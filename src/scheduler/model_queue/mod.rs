//! One model's queue and state, where the callers' thread and its worker's meet.
//!
//! The lock is never held during inference, so nothing here waits for a stuck worker.

mod worker_side;

use std::mem;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};

use promptd_util::CancelToken;
use tokio::sync::watch;

pub use self::worker_side::Wake;
use super::job::Job;
use super::jobs::Jobs;
use super::signals::Signals;
use super::stall::StallDetector;
use super::{lock, refusal};
use crate::api::{Error, ModelKind};
use crate::config;
use crate::loader::stamps::Stamps;
use crate::loader::{Abilities, ModelInfo};

pub struct ModelQueue {
    pub name: String,
    pub path: PathBuf,
    state: Mutex<State>,
    /// Wakes the worker.
    changed: Condvar,
    signals: Signals,
    /// The worker holds a receiver until it has freed its model for the last time.
    pub worker: watch::Sender<()>,
}

struct State {
    jobs: Jobs,
    phase: Phase,
    standing: Standing,
    stall: StallDetector,
    /// How often the worker has come for more work.
    rounds: u64,
    /// Of the model's files, just before its latest load.
    stamps: Stamps,
    /// From its latest load that succeeded.
    info: Option<Arc<ModelInfo>>,
    /// The same, or before that from its header.
    abilities: Abilities,
    is_stale: bool,
    /// The model's status has changed since the worker last woke.
    has_news: bool,
    is_saving: bool,
}

enum Phase {
    Unstarted,
    /// Jobs that had been admitted wait for the load, and stay so.
    Loading(Arc<CancelToken>),
    Loaded,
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
    /// A reload waits for it, and the status is no longer its own.
    Draining,
    /// The same, and it closes when it has no more jobs.
    Retired,
}

impl State {
    /// Does what the phase calls for with the requests that wait.
    fn dispatch(&mut self) {
        if self.standing == Standing::OnTrial {
            return;
        }
        let error = match &self.phase {
            Phase::Unstarted | Phase::Loading(_) => return,
            Phase::Loaded if self.standing == Standing::Retired && self.jobs.is_empty() => refusal::stopping(),
            Phase::Loaded => return drop(self.jobs.admit()),
            Phase::Failed(error) | Phase::Closed(error) => error.clone(),
        };
        for job in self.jobs.take_all() {
            job.abort(error.clone());
        }
        if self.standing == Standing::Retired {
            self.phase = Phase::Closed(error);
        }
    }

    /// Ends any load, and has the next dispatch end every job. A closed model queue keeps its first error.
    fn fail(&mut self, error: Error) {
        match mem::replace(&mut self.phase, Phase::Failed(error)) {
            Phase::Loading(cancel) => cancel.cancel(),
            Phase::Unstarted | Phase::Loaded | Phase::Failed(_) => {}
            earlier @ Phase::Closed(_) => self.phase = earlier,
        }
    }

    fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed(_))
    }

    /// Whether it has jobs that it would run if their sessions let it.
    fn has_blocked_jobs(&self) -> bool {
        self.standing != Standing::OnTrial && self.jobs.admitted().is_empty() && !self.jobs.is_empty()
    }
}

impl ModelQueue {
    pub fn new(model: &config::Model, abilities: Abilities, signals: Signals) -> Self {
        let state = Mutex::new(State {
            jobs: Jobs::new(model),
            phase: Phase::Unstarted,
            standing: Standing::OnTrial,
            stall: StallDetector::default(),
            rounds: 0,
            stamps: Stamps::default(),
            info: None,
            abilities,
            is_stale: false,
            has_news: false,
            is_saving: false,
        });
        let worker = watch::Sender::new(());
        Self { name: model.name.clone(), path: model.path.clone(), state, changed: Condvar::new(), signals, worker }
    }

    pub fn submit(&self, job: Arc<Job>) {
        self.change(|state| {
            state.jobs.queue.push(job.priority(), job);
            state.dispatch();
            if let Some(turned_away) = state.jobs.queue.overflow() {
                turned_away.abort(refusal::busy(&self.name));
            }
        });
    }

    /// Returns whether the job was waiting.
    pub fn dequeue(&self, job: &Arc<Job>) -> bool {
        self.change(|state| state.jobs.queue.remove(|other| Arc::ptr_eq(other, job)).is_some())
    }

    pub fn resize(&self, max_queue: usize) {
        self.change(|state| state.jobs.queue.capacity = max_queue);
    }

    pub fn has_room(&self, is_taking: bool) -> bool {
        let queue = &lock(&self.state).jobs.queue;
        if is_taking { queue.len() < queue.capacity } else { queue.len() <= queue.capacity / 2 }
    }

    /// Among the jobs that wait or run, if there are any.
    pub fn lowest_priority(&self) -> Option<i64> {
        lock(&self.state).jobs.lowest_priority()
    }

    pub fn has_failed(&self) -> bool {
        matches!(lock(&self.state).phase, Phase::Failed(_))
    }

    /// Fails with the error that any request would get now.
    pub fn check_service(&self) -> Result<(), Error> {
        let state = lock(&self.state);
        match &state.phase {
            Phase::Failed(error) | Phase::Closed(error) if state.standing != Standing::OnTrial => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub fn kind(&self) -> ModelKind {
        lock(&self.state).abilities.kind
    }

    pub fn abilities(&self) -> Abilities {
        lock(&self.state).abilities.clone()
    }

    pub fn info(&self) -> Option<Arc<ModelInfo>> {
        lock(&self.state).info.clone()
    }

    pub fn is_in_service(&self) -> bool {
        lock(&self.state).standing == Standing::Serving
    }

    pub fn is_draining(&self) -> bool {
        lock(&self.state).standing == Standing::Draining
    }

    pub fn end_trial(&self) {
        self.change(|state| {
            if state.standing == Standing::OnTrial {
                state.standing = Standing::Serving;
            }
        });
    }

    /// Has it answer its jobs before it is replaced. On trial, it returns them instead.
    pub fn drain(&self) -> Vec<Arc<Job>> {
        self.change(|state| match state.standing {
            Standing::Retired => Vec::new(),
            earlier => {
                state.standing = Standing::Draining;
                if earlier == Standing::OnTrial { state.jobs.take_all() } else { Vec::new() }
            }
        })
    }

    /// Lets the worker leave when it has no more jobs.
    pub fn retire(&self) {
        self.change(|state| state.standing = Standing::Retired);
    }

    /// Ends every request with `error`, and tells the worker to leave.
    pub fn close(&self, error: Error) {
        self.change(|state| {
            state.standing = Standing::Retired;
            state.fail(error);
        });
    }

    pub fn is_making_progress(&self) -> bool {
        let state = &mut *lock(&self.state);
        let steps: u64 = match &state.phase {
            Phase::Loading(cancel) => cancel.steps(),
            Phase::Loaded if !state.jobs.admitted().is_empty() => {
                state.jobs.admitted().iter().map(|job| job.cancel.steps()).sum()
            }
            _ => {
                state.stall = StallDetector::default();
                return true;
            }
        };
        // The sum can come out the same with other jobs, but not within one round.
        state.stall.is_alive(state.rounds.rotate_left(u64::BITS / 2) ^ steps)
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

    /// Has the model loaded again. With `damage`, the answers under way cannot be trusted, and end with that reason.
    pub fn mark_stale(&self, damage: Option<&str>) {
        self.change(|state| {
            state.is_stale = true;
            if let Some(reason) = damage {
                for job in state.jobs.admitted() {
                    job.abort(Error::out_of_service(&self.name, reason));
                }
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
