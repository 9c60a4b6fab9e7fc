//! Cooperative cancellation, with a heartbeat for the stall detector.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// Shared between the thread that computes and the one that may cancel it.
#[derive(Debug, Default)]
pub struct CancelToken {
    priority: i64,
    cancelled: AtomicBool,
    steps: AtomicU64,
}

impl CancelToken {
    /// Work of a higher `priority` gets the cores first.
    pub fn new(priority: i64) -> Self {
        Self { priority, ..Self::default() }
    }

    pub fn priority(&self) -> i64 {
        self.priority
    }

    /// Asks the work to stop at its next step.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// Records that the work is alive. A decoder calls it once per layer, and while it waits its turn for the cores.
    pub fn step(&self) {
        self.steps.fetch_add(1, Ordering::Relaxed);
    }

    /// A count that stands still only when the work is stuck.
    pub fn steps(&self) -> u64 {
        self.steps.load(Ordering::Relaxed)
    }
}
