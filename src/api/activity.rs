//! What the daemon is doing, what it has just done, and where its memory is. None of it holds a caller's text.

use std::fmt;
use std::path::PathBuf;

use promptd_engine::Stage;
use serde::{Deserialize, Serialize};

use super::ModelKind;

/// What tells a request from others, for someone who may not read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Label {
    /// Counts from 1 at each start. The stages of a spoken request share one.
    pub number: u64,
    pub transport: String,
    pub kind: ModelKind,
    /// A configured name, or empty if no model would take it.
    pub model: String,
    pub priority: i64,
}

/// A request that waits or runs, or one stage of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenRequest {
    #[serde(flatten)]
    pub label: Label,
    pub age_ms: u64,
    pub stage: Stage,
    /// The tokens of this stage that are done, and how many it has if that is known.
    pub done: usize,
    pub total: Option<usize>,
    /// In this stage.
    pub tokens_per_second: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EndedRequest {
    #[serde(flatten)]
    pub label: Label,
    /// Its `finish_reason` or its `error`.
    pub outcome: String,
    pub duration_ms: u64,
    /// Empty after an error.
    pub device: String,
    pub fallback: bool,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub completion_tokens: usize,
    pub ttft_ms: u64,
    pub tokens_per_second: f64,
}

/// Its line in the log.
impl fmt::Display for EndedRequest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let seconds = |ms: u64| format!("{:.2} s", ms as f64 / 1000.0);
        let Label { number, transport, kind, model, .. } = &self.label;
        write!(f, "request {number} from {transport}: {kind}")?;
        if !model.is_empty() {
            write!(f, " by {model}")?;
        }
        if !self.device.is_empty() {
            write!(f, " on {}{}", self.device, if self.fallback { " as a fallback" } else { "" })?;
        }
        write!(f, ", {} after {}", self.outcome, seconds(self.duration_ms))?;
        if self.prompt_tokens > 0 {
            write!(f, "; {} prompt tokens, {} cached", self.prompt_tokens, self.cached_tokens)?;
        }
        if self.completion_tokens > 0 {
            let (count, speed) = (self.completion_tokens, self.tokens_per_second);
            write!(f, "; {count} new at {speed:.1} a second, the first after {}", seconds(self.ttft_ms))?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// What all models together may take, and the limit that this follows from.
    pub budget_bytes: Option<u64>,
    pub limit: Option<String>,
    /// What each model that has loaded was given.
    pub models: Vec<ModelMemory>,
    /// What the daemon has in RAM now, without its helpers.
    pub anonymous_bytes: u64,
    pub file_bytes: u64,
    /// The part of that which requests hold.
    pub request_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelMemory {
    pub name: String,
    /// Models of one file share its pages.
    #[serde(skip)]
    pub file: PathBuf,
    pub mapped_bytes: u64,
    /// The KV cache and the buffers.
    pub working_bytes: u64,
    /// The most that parallel requests and earlier prompts add to that.
    pub prompt_cache_bytes: u64,
    /// The projector, its buffers and the embeddings of recent images.
    pub picture_bytes: u64,
    /// The RK3588's copy of the weights, and its buffers.
    pub npu_bytes: u64,
}

impl ModelMemory {
    pub fn parts(&self) -> [u64; 5] {
        [self.mapped_bytes, self.working_bytes, self.prompt_cache_bytes, self.picture_bytes, self.npu_bytes]
    }
}
