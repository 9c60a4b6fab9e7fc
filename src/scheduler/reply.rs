//! Adds to an output where it ran and how fast.

use promptd_engine::{Finished, Timing};
use promptd_model::DeviceUsage;
use tokio::time::Instant;

use crate::api::{Output, Reply, Task};
use crate::config::Device;

pub fn new(model: &str, Finished { output, usage, timing }: Finished, received: Instant) -> Reply {
    let wait = timing.first_token.map(|first| first.saturating_duration_since(received.into_std())).unwrap_or_default();
    Reply {
        output,
        model: model.to_owned(),
        device: usage.npu.map_or_else(|| Device::Cpu.to_string(), |npu| npu.to_string()),
        fallback: usage.fallback,
        ttft_ms: wait.as_millis().try_into().unwrap_or(u64::MAX),
        tokens_per_second: (timing.tokens_per_second * 100.0).round() / 100.0,
        turn: None,
        transcript: None,
        speech_error: None,
    }
}

pub fn cancelled_unstarted(model: &str, task: &Task) -> Reply {
    let nothing =
        Finished { output: Output::cancelled(task), usage: DeviceUsage::default(), timing: Timing::default() };
    new(model, nothing, Instant::now())
}
