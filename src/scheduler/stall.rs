//! The stall detector: tells slow work from stuck work by its heartbeat, for the watchdog.

use std::sync::Arc;
use std::time::Duration;

use promptd_util::CancelToken;
use tokio::time::Instant;

/// A step is one layer. This leaves room for the largest to come cold from an SD card.
pub const STALL_LIMIT: Duration = Duration::from_secs(60);

/// It is looked at only when the watchdog asks, so it needs no timer of its own.
pub struct StallDetector {
    cancel: Arc<CancelToken>,
    steps: u64,
    since: Instant,
}

impl StallDetector {
    pub fn new(cancel: Arc<CancelToken>) -> Self {
        Self { steps: cancel.steps(), cancel, since: Instant::now() }
    }

    pub fn is_alive(&mut self) -> bool {
        if self.cancel.steps() != self.steps {
            *self = Self::new(self.cancel.clone());
        }
        self.since.elapsed() < STALL_LIMIT
    }
}
