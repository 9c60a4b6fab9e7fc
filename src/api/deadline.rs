//! The time after which a request's answer must not be delivered.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use super::{Error, ErrorKind, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    /// On the monotonic clock. A board often sets its wall clock after boot, which must not move a deadline.
    pub at: Instant,
    /// The same moment as the reply echoes it.
    pub unix_ms: u64,
}

impl Deadline {
    /// The sooner of the two that `request` can give, if it is received now.
    pub fn of(request: &Request) -> Option<Self> {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let absolute = request.deadline_unix_ms.map(|ms| (Duration::from_millis(ms).saturating_sub(since_epoch), ms));
        let relative = request.timeout.map(|timeout| {
            let unix_ms = since_epoch.saturating_add(timeout).as_millis();
            (timeout, unix_ms.try_into().unwrap_or(u64::MAX))
        });
        let (left, unix_ms) = absolute.into_iter().chain(relative).min()?;
        Some(Self { at: Instant::now().checked_add(left)?, unix_ms })
    }

    pub fn has_passed(self) -> bool {
        self.at <= Instant::now()
    }

    /// What takes the place of an answer that was ready, but could not be handed over in time.
    pub fn undelivered() -> Error {
        Error::new(ErrorKind::Timeout, "The answer could not be delivered in the time allowed.")
    }
}
