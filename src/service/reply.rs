//! Adds to a completion where it ran and how fast.

use tokio::time::Instant;

use crate::api::{Completion, FinishReason, Reply, Timing};
use crate::config::Device;
use crate::decoder::Usage;

pub fn new(model: &str, completion: Completion, usage: Usage, received: Instant) -> Reply {
    let Timing { first_token, tokens_per_second } = completion.timing;
    let wait = first_token.map(|first| first.saturating_duration_since(received.into_std())).unwrap_or_default();
    Reply {
        completion,
        model: model.to_owned(),
        device: usage.npu.unwrap_or_else(|| Device::Cpu.to_string()),
        fallback: usage.fallback,
        ttft_ms: wait.as_millis().try_into().unwrap_or(u64::MAX),
        tokens_per_second: (tokens_per_second * 100.0).round() / 100.0,
        turn: None,
    }
}

pub fn cancelled_unstarted(model: &str) -> Reply {
    let completion = Completion { finish_reason: FinishReason::Cancelled, ..Completion::default() };
    new(model, completion, Usage::default(), Instant::now())
}
