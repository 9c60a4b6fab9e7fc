//! What a caller gets back.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Error, ToolCall};

/// A request yields any number of chunks, if it asked for them, and then exactly one `Done`.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "at most 256 chunks wait, and none for long")]
pub enum Event {
    /// The next piece of the answer. `seq` counts from 0.
    Chunk {
        seq: u32,
        text: String,
    },
    Done(Result<Reply, Error>),
}

/// A completion, and where and how fast it was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    #[serde(flatten)]
    pub completion: Completion,
    pub model: String,
    /// The NPU if it did any of the work, else `cpu`.
    pub device: String,
    /// Whether a fault, a failed allocation or a limit moved work to the CPU.
    pub fallback: bool,
    /// From receipt to the first token.
    pub ttft_ms: u64,
    pub tokens_per_second: f64,
    /// In a session, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<usize>,
}

/// What a model made of a prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Completion {
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thinking: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// Under a schema or with calls: how likely the model found its least certain value, from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
    pub finish_reason: FinishReason,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub completion_tokens: usize,
    /// Old turns left out to fit the context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped_turns: Option<usize>,
    #[serde(skip)]
    pub timing: Timing,
}

/// When the tokens of a completion came. Those of an attempt that was thrown away do not count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    pub first_token: Option<Instant>,
    /// After the prompt's own pass, or 0 if there was no other.
    pub tokens_per_second: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    #[default]
    Stop,
    Length,
    ToolCalls,
    Cancelled,
    Repetition,
}
