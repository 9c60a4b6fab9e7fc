//! Rate-limits a log line, so that a caller cannot fill the log.

use std::time::Duration;

use tokio::time::Instant;

const INTERVAL: Duration = Duration::from_secs(10);

/// Guards one log line that outsiders can trigger.
#[derive(Default)]
pub struct Throttle {
    last: Option<Instant>,
}

impl Throttle {
    pub fn allows(&mut self) -> bool {
        let allowed = self.last.is_none_or(|last| last.elapsed() >= INTERVAL);
        if allowed {
            self.last = Some(Instant::now());
        }
        allowed
    }
}
