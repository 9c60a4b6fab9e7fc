//! How a model stands with its NPU or its server, for the log, the daemon's status and commands that wait for placement.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use promptd_util::lock;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    /// The NPU, while it is taking work.
    pub device: Option<String>,
    /// A fault or a limit keeps some work on the CPU.
    pub degraded: bool,
    /// Why the NPU is not simply at work; empty when it is.
    pub reason: String,
    /// The context, for a model whose context depends on where it runs.
    pub context: Option<usize>,
    /// Nothing can answer for the model until its NPU is back.
    pub is_down: bool,
    /// The first attempt at its primary has yet to end.
    pub is_loading: bool,
    /// Another model answers in its primary's place.
    pub fallback_answers: bool,
}

type Listener = Box<dyn Fn(&Condition) + Send>;

/// A cheap handle, shared by whoever drives the NPU and whoever reports on it.
#[derive(Clone)]
pub struct Monitor(Arc<(Mutex<Inner>, Condvar)>);

struct Inner {
    model: String,
    condition: Condition,
    is_settled: bool,
    listener: Option<Listener>,
}

impl Monitor {
    /// `waiting` is the reason to give until the first attempt at the NPU has ended.
    pub fn new(model: &str, waiting: &str) -> Self {
        let condition = Condition { reason: waiting.into(), ..Condition::default() };
        let inner = Inner { model: model.into(), condition, is_settled: false, listener: None };
        Self(Arc::new((Mutex::new(inner), Condvar::new())))
    }

    /// Only a change is logged, so an NPU that keeps failing in the same way does not fill the journal.
    pub fn publish(&self, condition: Condition) {
        let mut inner = self.inner();
        inner.is_settled |= !condition.is_loading;
        if inner.condition != condition {
            match &condition {
                Condition { reason, .. } if reason.is_empty() => {}
                Condition { reason, degraded: true, .. } => tracing::warn!("model {}: {reason}", inner.model),
                Condition { reason, .. } => tracing::info!("model {}: {reason}", inner.model),
            }
            if let Some(listener) = &inner.listener {
                listener(&condition);
            }
            inner.condition = condition;
        }
        self.0.1.notify_all();
    }

    /// Calls `listener` now and at each change, in order. It must not block or use this monitor.
    pub fn listen(&self, listener: impl Fn(&Condition) + Send + 'static) {
        let mut inner = self.inner();
        listener(&inner.condition);
        inner.listener = Some(Box::new(listener));
    }

    pub fn current(&self) -> Condition {
        self.inner().condition.clone()
    }

    /// The condition, once the first attempt at the NPU has ended one way or another.
    pub fn settled(&self) -> Condition {
        let waited = self.0.1.wait_while(self.inner(), |inner| !inner.is_settled);
        waited.unwrap_or_else(PoisonError::into_inner).condition.clone()
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        lock(&self.0.0)
    }
}
