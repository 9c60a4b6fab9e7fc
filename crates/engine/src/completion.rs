//! A chat model's answer.

use serde::{Deserialize, Serialize};

use crate::{Logprob, ToolCall};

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
    /// One for each of the completion's tokens, if they were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logprobs: Vec<Logprob>,
    pub finish_reason: FinishReason,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub completion_tokens: usize,
    /// Old turns left out to fit the context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped_turns: Option<usize>,
}

impl Completion {
    pub(crate) fn into_cancelled(self) -> Self {
        Self { finish_reason: FinishReason::Cancelled, tool_calls: Vec::new(), confidence: None, ..self }
    }

    /// Whether the model ended its turn with neither words nor a call.
    pub(crate) fn is_silent(&self) -> bool {
        self.finish_reason == FinishReason::Stop && self.text.trim().is_empty()
    }
}

/// The next piece of a completion. Each member joins with those of the other chunks to the completion's own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chunk {
    pub text: String,
    pub thinking: String,
    pub logprobs: Vec<Logprob>,
}

impl Chunk {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.thinking.is_empty() && self.logprobs.is_empty()
    }

    pub fn append(&mut self, next: Self) {
        self.text += &next.text;
        self.thinking += &next.thinking;
        self.logprobs.extend(next.logprobs);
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
