//! A circuit breaker with exponential backoff: when to stop using a faulty NPU and when to try it again. The caller
//! supplies the time.

use std::time::{Duration, Instant};

/// Waits that double, up to a limit.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// How long to wait after one more failure.
    pub fn fail(&mut self) -> Duration {
        let wait = self.next;
        self.next = wait.saturating_mul(2).min(self.longest);
        wait
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// Tolerates a stray fault, and opens on repeated ones.
///
/// A device that has been given another chance is on probation: its next fault opens the breaker again, for longer.
/// Only a calm spell in service clears its record.
#[derive(Clone, Debug)]
pub struct Breaker {
    limit: u32,
    calm: Duration,
    backoff: Backoff,
    faults: u32,
    /// The last fault or return to service. Time spent out of service proves nothing, so then it is `None`.
    calm_since: Option<Instant>,
}

impl Breaker {
    /// A breaker that opens on the `limit`th fault, unless `calm` passes between two of them.
    pub const fn new(limit: u32, calm: Duration, backoff: Backoff) -> Self {
        Self { limit, calm, backoff, faults: 0, calm_since: None }
    }

    /// The device is in service.
    pub fn close(&mut self, now: Instant) {
        self.calm_since = Some(now);
    }

    /// Counts a fault that the device survived. If that opens the breaker, returns how long it stays open.
    pub fn fault(&mut self, now: Instant) -> Option<Duration> {
        self.forgive(now);
        self.calm_since = Some(now);
        self.faults += 1;
        (self.faults >= self.limit).then(|| self.open(now))
    }

    /// Opens the breaker at once, as when the helper is gone or would not start, and returns for how long.
    pub fn open(&mut self, now: Instant) -> Duration {
        self.forgive(now);
        self.calm_since = None;
        self.faults = self.limit;
        self.backoff.fail()
    }

    fn forgive(&mut self, now: Instant) {
        if self.calm_since.is_some_and(|since| now.saturating_duration_since(since) >= self.calm) {
            self.faults = 0;
            self.backoff.reset();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn breaker() -> (Breaker, impl Fn(u32) -> Instant) {
        let start = Instant::now();
        let mut breaker = Breaker::new(3, 100 * SECOND, Backoff::new(SECOND, 5 * SECOND));
        breaker.close(start);
        (breaker, move |seconds| start + seconds * SECOND)
    }

    #[test]
    fn waits_double_up_to_the_limit_however_long_the_device_is_away() {
        let (mut breaker, at) = breaker();
        assert_eq!([0, 1000, 2000, 3000, 4000].map(|t| breaker.open(at(t)).as_secs()), [1, 2, 4, 5, 5]);
    }

    #[test]
    fn only_faults_close_together_open_it() {
        let (mut breaker, at) = breaker();
        assert_eq!([0, 99, 200, 300, 301].map(|t| breaker.fault(at(t))), [None; 5]);
        assert_eq!(breaker.fault(at(302)), Some(SECOND));
    }

    #[test]
    fn one_fault_ends_a_probation_and_a_calm_spell_clears_the_record() {
        let (mut breaker, at) = breaker();
        breaker.open(at(0));
        breaker.close(at(1));
        assert_eq!(breaker.fault(at(2)), Some(2 * SECOND));
        breaker.close(at(4));
        assert_eq!(breaker.fault(at(104)), None);
        assert_eq!(breaker.open(at(105)), SECOND);
    }
}
