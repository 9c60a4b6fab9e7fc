//! The disk cache's write budget, since these boards boot from SD cards that wear out.
//!
//! It is a token bucket that refills in a day. So any day sees at most twice its size, and a clock that jumps gives one
//! bucket at most.

use serde::{Deserialize, Serialize};

const DAY: u128 = 24 * 60 * 60;

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct WriteBudget {
    spent: u64,
    /// When that was so, in seconds of the wall clock.
    at: u64,
}

impl WriteBudget {
    /// What is left after writing `bytes` at the time `now`, if a bucket of `size` has that many.
    pub fn spend(self, bytes: u64, size: u64, now: u64) -> Option<Self> {
        let refilled = u128::from(now.saturating_sub(self.at)).min(DAY) * u128::from(size) / DAY;
        let spent = self.spent.min(size).saturating_sub(refilled as u64).saturating_add(bytes);
        (spent <= size).then_some(Self { spent, at: now })
    }

    /// Without this, a clock that was set back would stop the refill until it had caught up.
    pub fn at_the_latest(self, now: u64) -> Self {
        Self { at: self.at.min(now), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_refills_in_a_day_whatever_the_clock_does() {
        const NOON: u64 = 1_800_000_000;
        let empty = WriteBudget::default().spend(2400, 2400, NOON).unwrap();
        let most = |from: WriteBudget, now| (0..5000).rev().find(|&bytes| from.spend(bytes, 2400, now).is_some());
        assert_eq!([NOON, NOON + 3600, u64::MAX, 0].map(|now| most(empty, now)), [0, 100, 2400, 0].map(Some));
        assert_eq!(most(empty.at_the_latest(0), 3600), Some(100));
    }
}
