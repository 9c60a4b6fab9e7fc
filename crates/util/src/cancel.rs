//! Cooperative cancellation and preemption, with a heartbeat for the stall detector.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use crate::lock;

/// Shared between the thread that computes and the one that may cancel it.
#[derive(Debug, Default)]
pub struct CancelToken {
    priority: i64,
    cancelled: AtomicBool,
    preempted: AtomicBool,
    slice_end: Mutex<Option<Instant>>,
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

    /// Asks the work to stand still for something more urgent, or lets it go on.
    pub fn set_preempted(&self, is_preempted: bool) {
        self.preempted.store(is_preempted, Ordering::Relaxed);
    }

    pub fn is_preempted(&self) -> bool {
        self.preempted.load(Ordering::Relaxed)
    }

    /// Gives the work a time slice, or takes it away. Only work in a slice ever pauses, since whoever set that is
    /// ready to resume it.
    pub fn set_slice_end(&self, end: Option<Instant>) {
        *lock(&self.slice_end) = end;
    }

    /// Whether the work is in a time slice, and has been preempted.
    pub fn must_give_way(&self) -> bool {
        self.is_preempted() && lock(&self.slice_end).is_some()
    }

    /// The same, or its slice is over. Work that `has_advanced` is all that a slice's end stops, so none is in vain.
    pub fn should_pause(&self, has_advanced: bool) -> bool {
        let end = *lock(&self.slice_end);
        end.is_some_and(|end| self.is_preempted() || (has_advanced && Instant::now() >= end))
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
