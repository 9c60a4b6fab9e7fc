//! The stall detector: tells slow work from stuck work by its heartbeat, for the watchdog.

use std::time::Duration;

use tokio::time::Instant;

/// A step is one layer. This leaves room for the largest to come cold from an SD card.
pub const STALL_LIMIT: Duration = Duration::from_secs(60);

/// It is looked at only when the watchdog asks, so it needs no timer of its own.
#[derive(Default)]
pub struct StallDetector {
    /// The count of steps, and when it was first seen.
    last: Option<(u64, Instant)>,
}

impl StallDetector {
    pub fn is_alive(&mut self, steps: u64) -> bool {
        self.last.take_if(|(seen, _)| *seen != steps);
        self.last.get_or_insert((steps, Instant::now())).1.elapsed() < STALL_LIMIT
    }
}
