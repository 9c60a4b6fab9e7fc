//! Tells slow work from stuck work, for the watchdog.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::api::Control;

/// A step is one layer. This leaves room for the largest to come cold from an SD card.
pub const STALL_LIMIT: Duration = Duration::from_secs(60);

/// It is looked at only when the watchdog asks, so it needs no timer of its own.
pub struct Pulse {
    control: Arc<Control>,
    steps: u64,
    since: Instant,
}

impl Pulse {
    pub fn new(control: Arc<Control>) -> Self {
        Self { steps: control.steps(), control, since: Instant::now() }
    }

    pub fn is_alive(&mut self) -> bool {
        if self.control.steps() != self.steps {
            *self = Self::new(self.control.clone());
        }
        self.since.elapsed() < STALL_LIMIT
    }
}
