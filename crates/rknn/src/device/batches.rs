//! Which sizes of batch the NPU takes.

use std::fmt;
use std::time::Duration;

use crate::{MAX_ROWS, OffloadMode};

/// Bit `n` is for batches of `n + 1` tokens. The last also stands for all larger ones, which run in chunks of its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batches(u128);

const _: () = assert!(MAX_ROWS == u128::BITS as usize);

/// The same work on each device, for as many tokens as one of the NPU's contexts has rows.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub rows: usize,
    /// With packing, the round trip, checking and scaling.
    pub npu: Duration,
    pub cpu: Duration,
}

impl Batches {
    /// All that `mode` could take.
    pub fn allowed(mode: OffloadMode) -> Self {
        Self(if mode == OffloadMode::Prefill { !1 } else { !0 })
    }

    /// The NPU pays for a batch's padding, while the CPU's time grows with each token. So the NPU can win at 64 tokens
    /// and lose at 65. `timings` start at one row, and rise.
    pub fn fastest(timings: &[Timing]) -> Self {
        let wins = |tokens: usize| {
            let index = timings.partition_point(|timing| timing.rows < tokens).min(timings.len() - 1);
            let (below, above) = (timings[index.saturating_sub(1)], timings[index]);
            let short = above.rows.saturating_sub(tokens) as f64 / (above.rows - below.rows).max(1) as f64;
            above.npu < above.cpu.mul_f64(1.0 - short) + below.cpu.mul_f64(short)
        };
        Self((0..MAX_ROWS).filter(|bit| wins(bit + 1)).fold(0, |bits, bit| bits | 1 << bit))
    }

    pub fn takes(self, tokens: usize) -> bool {
        self.0 >> (tokens.clamp(1, MAX_ROWS) - 1) & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl fmt::Display for Batches {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<usize> = (1..=MAX_ROWS).filter(|&tokens| self.takes(tokens)).collect();
        let describe = |run: &[usize]| match (run[0], run[run.len() - 1]) {
            (first, MAX_ROWS) => format!("{first} or more"),
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first} to {last}"),
        };
        formatter.write_str(&sizes.chunk_by(|a, b| a + 1 == *b).map(describe).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_npu_takes_the_batches_that_it_wins() {
        // Milliseconds at 1, 16, 64 and 128 rows.
        let cases = [
            ([12, 14, 20, 30], [10, 25, 73, 137], "6 or more"),
            ([9, 14, 20, 30], [10, 25, 73, 137], "1, 6 or more"),
            ([12, 30, 60, 100], [10, 25, 73, 137], "52 to 64, 92 or more"),
            ([12, 30, 80, 140], [10, 25, 73, 137], ""),
        ];
        for (npu, cpu, expected) in cases {
            let millis = Duration::from_millis;
            let timing = |(at, rows): (usize, usize)| Timing { rows, npu: millis(npu[at]), cpu: millis(cpu[at]) };
            let batches = Batches::fastest(&[1, 16, 64, 128].into_iter().enumerate().map(timing).collect::<Vec<_>>());
            assert_eq!(batches.to_string(), expected);
            assert_eq!((batches.is_empty(), batches.takes(256)), (expected.is_empty(), !expected.is_empty()));
        }
    }

    #[test]
    fn prefill_leaves_single_tokens_to_the_cpu() {
        assert_eq!(Batches::allowed(OffloadMode::Prefill).to_string(), "2 or more");
        assert_eq!(Batches::allowed(OffloadMode::Always).to_string(), "1 or more");
    }
}
