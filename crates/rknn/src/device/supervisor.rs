//! Keeps the NPU in service: brings it up, takes it out when the circuit breaker opens, and tries again later.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use promptd_kernels::Pool;
use promptd_model::linear::Catalogue;
use promptd_npu::{Breaker, Condition, Monitor, Stopper};
use promptd_util::{CancelToken, lock};

use super::batches::Batches;
use super::bring_up::{Placement, bring_up};
use super::resident::{BREAKER, Resident};
use crate::harness::StartObserver;
use crate::ops::Fault;
use crate::{NAME, OffloadMode, Target};

/// How long to wait for the NPU's lock: at first for the helper of a daemon that has just been killed, and later for
/// one of our own to use up its grace.
const FIRST_LOCK_TIMEOUT: Duration = Duration::from_millis(500);
const LATER_LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// What a batch needs to know.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub batches: Batches,
    pub in_service: bool,
    /// Out of service through a fault, and not merely still being set up.
    pub is_broken: bool,
}

impl Terms {
    /// Before the NPU has come into service.
    pub fn waiting(mode: OffloadMode) -> Self {
        Self { batches: Batches::allowed(mode), in_service: false, is_broken: false }
    }
}

/// Whose circuit breaker counts a fault that the helper survives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Device,
    Attention,
}

/// Shared between the threads that compute and the supervisor. `resident` is never locked while `state` is held.
pub struct Link {
    /// One for each model.
    monitors: Vec<Monitor>,
    model: String,
    /// Ranks placement last on the cores, and is cancelled to stop it.
    cancel: CancelToken,
    resident: Mutex<Option<Resident>>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    terms: Terms,
    breaker: Breaker,
    /// How long the breaker stays open, once it has opened.
    cooldown: Option<Duration>,
    /// Counts helpers that have served, so that news of an old one's end is ignored.
    generation: u64,
    shortfalls: Vec<String>,
    stopper: Option<Stopper>,
}

pub fn run(link: &Arc<Link>, target: &Target, catalogue: &Catalogue, pool: &Pool) {
    if catch_unwind(AssertUnwindSafe(|| supervise(link, target, catalogue, pool))).is_err() {
        link.give_up("a fault in promptd stopped its use of the NPU");
    }
}

fn supervise(link: &Arc<Link>, target: &Target, catalogue: &Catalogue, pool: &Pool) {
    let mut lock_timeout = FIRST_LOCK_TIMEOUT;
    loop {
        let started = Instant::now();
        match bring_up(target, catalogue, pool, &link.cancel, &**link, lock_timeout) {
            _ if link.cancel.is_cancelled() => return,
            Ok(None) => return link.stand_down(),
            Ok(Some(placement)) => link.enter_service(placement, started),
            Err(error) => link.open_breaker(&mut link.state(), &error.to_string()),
        }
        let cooldown = link.wait_for_breaker();
        // Out of the lock first, since the helper's shutdown takes time.
        let retired = link.resident().take();
        drop(retired);
        if !cooldown.is_some_and(|cooldown| link.pause(cooldown)) {
            return;
        }
        lock_timeout = LATER_LOCK_TIMEOUT;
    }
}

impl Link {
    pub fn new(model: String, monitors: Vec<Monitor>, mode: OffloadMode) -> Self {
        let terms = Terms::waiting(mode);
        let state =
            State { terms, breaker: BREAKER, cooldown: None, generation: 0, shortfalls: Vec::new(), stopper: None };
        Self {
            monitors,
            model,
            cancel: CancelToken::new(i64::MIN),
            resident: Mutex::default(),
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    pub fn terms(&self) -> Terms {
        self.state().terms
    }

    pub fn resident(&self) -> MutexGuard<'_, Option<Resident>> {
        lock(&self.resident)
    }

    /// Records a fault in an op, which the CPU is about to redo. Returns whether the NPU stays in service.
    pub fn fault(&self, fault: &Fault, scope: Scope) -> bool {
        let mut state = self.state();
        if self.cancel.is_cancelled() {
            // The helper was stopped under the op.
            return false;
        }
        tracing::warn!("model {}: redoing an op on the CPU, since {fault}", self.model);
        if !fault.is_survivable() {
            self.withdraw(&mut state, &fault.to_string());
        } else if state.terms.in_service {
            match (scope == Scope::Device).then(|| state.breaker.fault(Instant::now())).flatten() {
                Some(cooldown) => self.cool_down(&mut state, cooldown, &format!("after repeated faults, {fault}")),
                None => self.publish_service(&state, Some(format!("an op was redone on the CPU, since {fault}"))),
            }
        }
        state.terms.in_service
    }

    pub fn stop(&self) {
        self.cancel.cancel();
        if let Some(helper) = &self.state().stopper {
            helper.stop();
        }
        self.changed.notify_all();
    }

    pub fn give_up(&self, cause: &str) {
        self.cool_down(&mut self.state(), Duration::MAX, cause);
    }

    fn enter_service(
        self: &Arc<Self>,
        Placement { resident, batches, summary, shortfalls }: Placement,
        since: Instant,
    ) {
        tracing::info!("model {}: {summary}; placing took {} ms", self.model, since.elapsed().as_millis());
        let mut slot = self.resident();
        let mut state = self.state();
        state.terms = Terms { batches, in_service: true, is_broken: false };
        state.generation += 1;
        state.shortfalls = shortfalls;
        state.breaker.close(Instant::now());
        self.publish_service(&state, None);

        let link = Arc::downgrade(self);
        let generation = state.generation;
        drop(state);
        slot.insert(resident).session.helper().on_exit(move |ended| {
            let Some(link) = link.upgrade().filter(|link| !link.cancel.is_cancelled()) else { return };
            let mut state = link.state();
            if state.generation == generation {
                link.withdraw(&mut state, &ended.to_string());
            }
        });
    }

    fn stand_down(&self) {
        self.state().terms.is_broken = false;
        let reason = "the CPU is faster than the NPU for every size of batch, so the NPU is not used".into();
        self.publish(Condition { device: None, degraded: false, reason, ..Condition::default() });
    }

    fn publish(&self, condition: Condition) {
        self.monitors.iter().for_each(|monitor| monitor.publish(condition.clone()));
    }

    fn publish_service(&self, state: &State, note: Option<String>) {
        let reason = state.shortfalls.iter().cloned().chain(note).collect::<Vec<_>>().join("; ");
        self.publish(Condition {
            device: Some(NAME.into()),
            degraded: !state.shortfalls.is_empty(),
            reason,
            ..Condition::default()
        });
    }

    /// An op and the helper's reaper can both notice the same death.
    fn withdraw(&self, state: &mut State, cause: &str) {
        if state.terms.in_service {
            self.open_breaker(state, cause);
        }
    }

    fn open_breaker(&self, state: &mut State, cause: &str) {
        let cooldown = state.breaker.open(Instant::now());
        self.cool_down(state, cooldown, cause);
    }

    fn cool_down(&self, state: &mut State, cooldown: Duration, cause: &str) {
        (state.terms.in_service, state.terms.is_broken, state.cooldown) = (false, true, Some(cooldown));
        let reason = format!("running on the CPU: {cause}");
        self.publish(Condition { device: None, degraded: true, reason, ..Condition::default() });
        self.changed.notify_all();
    }

    /// How long the breaker has opened for, or `None` on being stopped.
    fn wait_for_breaker(&self) -> Option<Duration> {
        let waited =
            self.changed.wait_while(self.state(), |state| state.cooldown.is_none() && !self.cancel.is_cancelled());
        waited.unwrap_or_else(PoisonError::into_inner).cooldown.take()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl StartObserver for Link {
    fn started(&self, helper: Stopper) {
        let mut state = self.state();
        if self.cancel.is_cancelled() {
            helper.stop();
        }
        state.stopper = Some(helper);
    }

    fn pause(&self, time: Duration) -> bool {
        drop(self.changed.wait_timeout_while(self.state(), time, |_| !self.cancel.is_cancelled()));
        !self.cancel.is_cancelled()
    }
}
