//! Adds to a completion where it ran and how fast.

use tokio::time::Instant;

use crate::api::{Completion, FinishReason, Reply};
use crate::config::Device;
use crate::decoder::Usage;

/// When a request's tokens came.
#[derive(Clone, Copy)]
pub struct Stopwatch {
    received: Instant,
    first: Instant,
    last: Instant,
    tokens: u32,
}

impl Stopwatch {
    pub fn new(received: Instant) -> Self {
        Self { received, first: received, last: received, tokens: 0 }
    }

    pub fn token(&mut self, now: Instant) {
        if self.tokens == 0 {
            self.first = now;
        }
        (self.last, self.tokens) = (now, self.tokens.saturating_add(1));
    }

    fn ttft_ms(self) -> u64 {
        (self.first - self.received).as_millis().try_into().unwrap_or(u64::MAX)
    }

    /// The first token comes out of the prompt's pass, so decoding is timed from there. One token has no rate.
    fn tokens_per_second(self) -> f64 {
        let seconds = (self.last - self.first).as_secs_f64();
        if seconds > 0.0 { (f64::from(self.tokens - 1) / seconds * 100.0).round() / 100.0 } else { 0.0 }
    }
}

pub fn new(model: &str, completion: Completion, usage: Usage, times: Stopwatch) -> Reply {
    Reply {
        completion,
        model: model.to_owned(),
        device: usage.npu.unwrap_or_else(|| Device::Cpu.to_string()),
        fallback: usage.fallback,
        ttft_ms: times.ttft_ms(),
        tokens_per_second: times.tokens_per_second(),
        turn: None,
    }
}

pub fn cancelled_unstarted(model: &str) -> Reply {
    let completion = Completion { finish_reason: FinishReason::Cancelled, ..Completion::default() };
    new(model, completion, Usage::default(), Stopwatch::new(Instant::now()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_rate_leaves_out_the_wait_for_the_first_token() {
        let received = Instant::now();
        let mut times = Stopwatch::new(received);
        let figures = [2000, 2100, 2300].map(|ms| {
            times.token(received + Duration::from_millis(ms));
            (times.ttft_ms(), times.tokens_per_second())
        });
        assert_eq!(figures, [(2000, 0.0), (2000, 10.0), (2000, 6.67)]);
    }
}
