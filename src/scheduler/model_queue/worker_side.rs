//! What a model's worker does with its queue: it loads, waits for jobs, and shows how the model stands.

use std::mem;
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use promptd_util::{CancelToken, lock};
use tracing::error;

use super::{ModelQueue, Phase, Standing, State};
use crate::api::{Error, ModelState, ModelStatus};
use crate::loader::ModelInfo;
use crate::scheduler::job::Job;
use crate::scheduler::refusal;

/// How often a worker looks whether another model has ended the turn that a session's next one waits for.
const SESSION_POLL: Duration = Duration::from_millis(20);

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
