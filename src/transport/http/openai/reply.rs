//! Answers as OpenAI words them. A stream is server-sent events.

use std::fmt::Display;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::{Completion, FinishReason, ToolCall};
use crate::transport::http::Failure;
use crate::transport::http::exchange::{Answer, ReplyFormat, with_extras};

const CHUNK: &str = "chat.completion.chunk";

pub struct OpenAi {
    id: String,
    created: i64,
    model: String,
    streams_usage: bool,
}

impl OpenAi {
    pub fn new(model: &str, streams_usage: bool) -> Self {
        let id = format!("chatcmpl-{:016x}", fastrand::u64(..));
        Self { id, created: Timestamp::now().as_second(), model: model.to_owned(), streams_usage }
    }

    fn object(&self, kind: &str, choices: &[Value], usage: Option<Value>) -> Value {
        let Self { id, created, model, .. } = self;
        json!({ "id": id, "object": kind, "created": created, "model": model, "choices": choices, "usage": usage })
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> Value {
        let choice = json!({ "index": 0, "delta": delta, "logprobs": null, "finish_reason": finish_reason });
        self.object(CHUNK, &[choice], None)
    }

    fn delta(&self, delta: Value) -> String {
        event(self.chunk(delta, None))
    }
}

impl ReplyFormat for OpenAi {
    const STREAM_TYPE: &str = "text/event-stream";

    fn whole(&self, Answer { completion, .. }: Answer) -> Value {
        let Completion { text, thinking, tool_calls, .. } = &completion;
        let content = Some(text).filter(|text| !text.is_empty() || tool_calls.is_empty());
        let mut message = json!({ "role": "assistant", "content": content, "refusal": null });
        if let Some(thinking) = thinking {
            message["reasoning_content"] = thinking.as_str().into();
        }
        if !tool_calls.is_empty() {
            message["tool_calls"] = tool_calls.iter().map(call).collect();
        }
        let choice = json!({ "index": 0, "message": message, "logprobs": null, "finish_reason": reason(&completion) });
        with_extras(self.object("chat.completion", &[choice], Some(usage(&completion))), &completion)
    }

    fn opening(&self) -> String {
        self.delta(json!({ "role": "assistant", "content": "" }))
    }

    fn text(&self, text: &str) -> String {
        self.delta(json!({ "content": text }))
    }

    /// Home Assistant takes one call from a delta, and drops the last unless a later one gives the reason.
    fn closing(&self, Answer { completion, .. }: Answer) -> String {
        let mut events = String::new();
        if let Some(thinking) = &completion.thinking {
            events += &self.delta(json!({ "reasoning_content": thinking }));
        }
        for (index, mut call) in completion.tool_calls.iter().map(call).enumerate() {
            call["index"] = index.into();
            events += &self.delta(json!({ "tool_calls": [call] }));
        }
        events += &event(with_extras(self.chunk(json!({}), Some(reason(&completion))), &completion));
        if self.streams_usage {
            events += &event(with_extras(self.object(CHUNK, &[], Some(usage(&completion))), &completion));
        }
        events + &event("[DONE]")
    }

    fn failure(&self, failure: &Failure) -> String {
        event(failure.for_openai())
    }
}

fn call(call: &ToolCall) -> Value {
    let function = json!({ "name": call.name, "arguments": call.arguments.as_str() });
    json!({ "id": call.id, "type": "function", "function": function })
}

/// Typed clients know only OpenAI's reasons, among which `length` is the one for a reply that was cut short.
fn reason(completion: &Completion) -> &'static str {
    match completion.finish_reason {
        FinishReason::Stop => "stop",
        FinishReason::ToolCalls => "tool_calls",
        FinishReason::Length | FinishReason::Repetition | FinishReason::Cancelled => "length",
    }
}

fn usage(completion: &Completion) -> Value {
    json!({
        "prompt_tokens": completion.prompt_tokens,
        "completion_tokens": completion.completion_tokens,
        "total_tokens": completion.prompt_tokens + completion.completion_tokens,
        "prompt_tokens_details": { "cached_tokens": completion.cached_tokens },
    })
}

fn event(data: impl Display) -> String {
    format!("data: {data}\n\n")
}
