//! What surrounds the choice in a completion of either kind, chat or text.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::sse;
use crate::api::{Completion, FinishReason, Logprob};
use crate::transport::http::exchange::with_extras;
use crate::transport::http::fields::is_true;

pub struct Envelope {
    id: String,
    created: i64,
    model: String,
    /// What `object` says in a stream.
    chunk_kind: &'static str,
    streams_usage: bool,
}

impl Envelope {
    pub fn new(id_prefix: &str, chunk_kind: &'static str, model: &str, body: &Value) -> Self {
        Self {
            id: random_id(id_prefix),
            created: Timestamp::now().as_second(),
            model: model.to_owned(),
            chunk_kind,
            streams_usage: is_true(&body["stream_options"]["include_usage"]),
        }
    }

    pub fn whole(&self, kind: &str, choice: Value, completion: &Completion) -> Value {
        with_extras(self.object(kind, vec![choice], Some(usage(completion))), completion)
    }

    pub fn chunk(&self, choice: Value) -> String {
        sse::event(self.object(self.chunk_kind, vec![choice], None))
    }

    /// The end of a stream, whose last `choice` has the reason.
    pub fn closing(&self, choice: Value, completion: &Completion) -> String {
        let last = |choices, usage| sse::event(with_extras(self.object(self.chunk_kind, choices, usage), completion));
        let usage = self.streams_usage.then(|| last(Vec::new(), Some(usage(completion))));
        last(vec![choice], None) + &usage.unwrap_or_default() + &sse::event("[DONE]")
    }

    fn object(&self, kind: &str, choices: Vec<Value>, usage: Option<Value>) -> Value {
        let Self { id, created, model, .. } = self;
        let mut object = json!({ "id": id, "object": kind, "created": created, "model": model, "usage": usage });
        object["choices"] = choices.into();
        object
    }
}

/// The only choice, with its `content` under `name`.
pub fn choice(name: &str, content: Value, logprobs: &[Logprob], finish_reason: Option<&str>) -> Value {
    let mut choice = json!({ "index": 0, name: content, "logprobs": null, "finish_reason": finish_reason });
    if !logprobs.is_empty() {
        choice["logprobs"]["content"] = json!(logprobs);
    }
    choice
}

/// Typed clients know only OpenAI's reasons, among which `length` is the one for a reply that was cut short.
pub fn reason(completion: &Completion) -> &'static str {
    match completion.finish_reason {
        FinishReason::Stop => "stop",
        FinishReason::ToolCalls => "tool_calls",
        FinishReason::Length | FinishReason::Repetition | FinishReason::Cancelled => "length",
    }
}

pub fn random_id(prefix: &str) -> String {
    format!("{prefix}{:016x}", fastrand::u64(..))
}

fn usage(completion: &Completion) -> Value {
    json!({
        "prompt_tokens": completion.prompt_tokens,
        "completion_tokens": completion.completion_tokens,
        "total_tokens": completion.prompt_tokens + completion.completion_tokens,
        "prompt_tokens_details": { "cached_tokens": completion.cached_tokens },
    })
}
