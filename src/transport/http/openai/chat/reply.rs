//! A chat completion, whole or as chunks.

use serde_json::{Value, json};

use super::uses_functions;
use crate::api::{Chunk, Completion, FinishReason, ToolCall};
use crate::transport::http::Failure;
use crate::transport::http::exchange::{Answer, ReplyFormat};
use crate::transport::http::openai::envelope::{self, Envelope, choice};
use crate::transport::http::openai::sse;

pub struct ChatReply {
    envelope: Envelope,
    /// A request with `functions` gets a `function_call`.
    is_legacy: bool,
}

impl ChatReply {
    pub fn new(model: &str, body: &Value) -> Self {
        let envelope = Envelope::new("chatcmpl-", "chat.completion.chunk", model, body);
        Self { envelope, is_legacy: uses_functions(body) }
    }

    fn delta(&self, delta: Value) -> String {
        self.envelope.chunk(choice("delta", delta, &[], None))
    }

    fn reason(&self, completion: &Completion) -> &'static str {
        match completion.finish_reason {
            FinishReason::ToolCalls if self.is_legacy => "function_call",
            _ => envelope::reason(completion),
        }
    }
}

impl ReplyFormat for ChatReply {
    const STREAM_TYPE: &str = sse::CONTENT_TYPE;

    fn whole(&mut self, Answer { completion, .. }: Answer) -> Value {
        let Completion { text, thinking, tool_calls, logprobs, .. } = &completion;
        let content = Some(text).filter(|text| !text.is_empty() || tool_calls.is_empty());
        let mut message = json!({ "role": "assistant", "content": content, "refusal": null });
        if let Some(thinking) = thinking {
            message["reasoning_content"] = thinking.as_str().into();
        }
        match tool_calls.first() {
            Some(only) if self.is_legacy => message["function_call"] = function(only),
            Some(_) => message["tool_calls"] = tool_calls.iter().map(call).collect(),
            None => {}
        }
        let choice = choice("message", message, logprobs, Some(self.reason(&completion)));
        self.envelope.whole("chat.completion", choice, &completion)
    }

    fn opening(&mut self) -> String {
        self.delta(json!({ "role": "assistant", "content": "" }))
    }

    fn heartbeat(&self) -> String {
        sse::HEARTBEAT.into()
    }

    fn chunk(&mut self, Chunk { text, thinking, logprobs }: Chunk) -> String {
        let parts = [("reasoning_content", thinking), ("content", text)];
        let delta = parts.into_iter().filter(|(_, text)| !text.is_empty()).collect();
        self.envelope.chunk(choice("delta", delta, &logprobs, None))
    }

    /// Home Assistant takes one call from a delta, and drops the last unless a later one gives the reason.
    fn closing(&mut self, Answer { completion, .. }: Answer) -> String {
        let mut events = String::new();
        for (index, one) in completion.tool_calls.iter().enumerate() {
            events += &self.delta(if self.is_legacy {
                json!({ "function_call": function(one) })
            } else {
                let mut call = call(one);
                call["index"] = index.into();
                json!({ "tool_calls": [call] })
            });
        }
        events + &self.envelope.closing(choice("delta", json!({}), &[], Some(self.reason(&completion))), &completion)
    }

    fn failure(&mut self, failure: &Failure) -> String {
        sse::event(failure.for_openai())
    }
}

fn call(call: &ToolCall) -> Value {
    json!({ "id": call.id, "type": "function", "function": function(call) })
}

fn function(call: &ToolCall) -> Value {
    json!({ "name": call.name, "arguments": call.arguments.as_str() })
}
