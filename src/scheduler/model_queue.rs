//! One model's queue and state, where the callers' thread and its worker's meet.
//!
//! The lock is never held during inference, so nothing here waits for a stuck worker.

use std::mem;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use promptd_util::CancelToken;
use tokio::sync::watch;
use tracing::error;

use super::job::Job;
use super::jobs::Jobs;
use super::signals::Signals;
use super::stall::StallDetector;
use super::{lock, refusal};
use crate::api::{Error, ModelKind, ModelState, ModelStatus};
use crate::config;
use crate::loader::stamps::Stamps;
use crate::loader::{Abilities, ModelInfo};

/// How often a worker looks whether another model has ended the turn that a session's next one waits for.
const SESSION_POLL: Duration = Duration::from_millis(20);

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

/// What a worker is to do next.
pub enum Wake {
    /// A step for these, in order of precedence. If the model is stale, it should start none of them.
    Step {
        jobs: Vec<Arc<Job>>,
        is_stale: bool,
    },
    /// Look at the files that its model does without.
    Look,
    Stale,
    Closed,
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

/// The callers' side.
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

/// The worker's side.
impl ModelQueue {
    /// Returns the cancel token under which to load the model, unless nobody has any more use for it.
    pub fn begin_loading(&self) -> Option<Arc<CancelToken>> {
        // Warming reads from the disk, so it gives way to any request for another model.
        let cancel = Arc::new(CancelToken::new(i64::MIN));
        self.publish(self.status_with(ModelState::Loading, ""), |state| {
            state.phase = Phase::Loading(cancel.clone());
            state.rounds += 1;
            state.is_stale = false;
            if state.standing == Standing::Retired && state.jobs.is_empty() {
                state.fail(refusal::stopping());
            }
        });
        (!lock(&self.state).is_closed()).then_some(cancel)
    }

    /// Shows the status of a model in service. After a load, it starts on the requests that waited.
    pub fn open(&self, status: ModelStatus) {
        self.publish(status, |state| {
            if matches!(state.phase, Phase::Loading(..)) {
                state.phase = Phase::Loaded;
            }
        });
    }

    /// How many sequences the engine can advance together.
    pub fn set_max_parallel(&self, max_parallel: usize) {
        lock(&self.state).jobs.max_parallel = max_parallel;
    }

    pub fn set_info(&self, info: Option<Arc<ModelInfo>>) {
        let mut state = lock(&self.state);
        state.abilities = info.as_ref().map(|info| info.abilities.clone()).unwrap_or_default();
        state.info = info;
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
        let is_quiet = |state: &mut State| matches!(state.phase, Phase::Loaded) && !state.is_stale && !state.has_news;
        let is_idle =
            |state: &mut State| is_quiet(state) && (state.jobs.is_empty() || state.standing == Standing::OnTrial);
        let mut state = match limit {
            Some(limit) => self.wait_while(limit, is_idle),
            None => self.changed.wait_while(lock(&self.state), is_idle).unwrap_or_else(PoisonError::into_inner),
        };
        let queued = state.jobs.queue.len();
        while matches!(state.phase, Phase::Loaded) && state.standing != Standing::OnTrial {
            state.jobs.arrange_step();
            if !(is_quiet(&mut state) && state.has_blocked_jobs()) {
                break;
            }
            state = self.changed.wait_timeout(state, SESSION_POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
        state.has_news = false;
        state.rounds += 1;
        let wake = match state.jobs.admitted() {
            _ if state.is_closed() => Wake::Closed,
            [] if state.is_stale => Wake::Stale,
            [] => Wake::Look,
            jobs => Wake::Step { jobs: jobs.to_vec(), is_stale: state.is_stale },
        };
        let has_more_room = state.jobs.queue.len() < queued;
        drop(state);
        if has_more_room {
            self.signals.queues.send_replace(());
        }
        wake
    }

    /// Sleeps between two loads. Returns false, and at once, if the model queue is closed.
    pub fn pause(&self, time: Duration) -> bool {
        let state = self.wait_while(time, |state| !state.is_closed());
        if let Phase::Loading(cancel) = &state.phase {
            cancel.step();
        }
        !state.is_closed()
    }

    /// Gives up the slot of a job that has ended.
    pub fn release(&self, job: &Arc<Job>) {
        self.change(|state| state.jobs.release(job));
    }

    /// Ends an outranked job's turn, as it has no memory to run in.
    pub fn forgo_turn(&self) {
        lock(&self.state).jobs.slots.forgo_turn();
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
        ModelStatus {
            name: self.name.clone(),
            kind: self.kind(),
            state,
            device,
            reason: reason.into(),
            context,
            fallback_answers: false,
        }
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
                Some(model) if matches!(state.standing, Standing::OnTrial | Standing::Serving) => {
                    mem::replace(model, new) != *model
                }
                _ => false,
            }
        });
        self.changed.notify_one();
        self.signals.queues.send_replace(());
    }
}
