//! A chat model's answer.

use serde::{Deserialize, Serialize};

use crate::ToolCall;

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
}

impl Completion {
    /// Whether the model ended its turn with neither words nor a call.
    pub(crate) fn is_silent(&self) -> bool {
        self.finish_reason == FinishReason::Stop && self.text.trim().is_empty()
    }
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
