//! A response, whole or as numbered events.

use std::mem;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::item::{Item, ItemEvent, Kind};
use crate::api::{Chunk, Completion, FinishReason, Logprob};
use crate::transport::http::Failure;
use crate::transport::http::exchange::{Answer, ReplyFormat, with_extras};
use crate::transport::http::fields::is_false;
use crate::transport::http::openai::envelope::random_id;
use crate::transport::http::openai::sse;

const COMPLETED: &str = "completed";
const INCOMPLETE: &str = "incomplete";

pub struct ResponseReply {
    /// The members that never change.
    head: Value,
    /// The last is open.
    output: Vec<Item>,
    /// Only a message has a place for these, so they wait for one.
    logprobs: Vec<Logprob>,
    sequence_number: usize,
}

impl ResponseReply {
    /// Typed clients need `tools` and `tool_choice`. The tools are not echoed, which would keep them in memory.
    pub fn new(model: &str, body: &Value) -> Self {
        let choice = ["none", "required"].into_iter().find(|choice| body["tool_choice"] == *choice);
        let head = json!({
            "id": random_id("resp_"),
            "object": "response",
            "created_at": Timestamp::now().as_second(),
            "model": model,
            "store": false,
            "parallel_tool_calls": !is_false(&body["parallel_tool_calls"]),
            "tool_choice": choice.unwrap_or("auto"),
            "tools": [],
            "error": null,
            "incomplete_details": null,
            "usage": null,
        });
        Self { head, output: Vec::new(), logprobs: Vec::new(), sequence_number: 0 }
    }

    fn response(&self, status: &str) -> Value {
        let mut response = self.head.clone();
        response["status"] = status.into();
        response["output"] = self.output.iter().map(Item::to_json).collect();
        response
    }

    fn finished(&self, completion: &Completion) -> Value {
        let mut response = self.response(status(completion));
        if status(completion) == INCOMPLETE {
            response["incomplete_details"] = json!({ "reason": "max_output_tokens" });
        }
        response["usage"] = json!({
            "input_tokens": completion.prompt_tokens,
            "input_tokens_details": { "cached_tokens": completion.cached_tokens },
            "output_tokens": completion.completion_tokens,
            "output_tokens_details": { "reasoning_tokens": 0 },
            "total_tokens": completion.prompt_tokens + completion.completion_tokens,
        });
        with_extras(response, completion)
    }

    fn event(&mut self, name: &str, mut event: Value) -> String {
        event["type"] = name.into();
        event["sequence_number"] = self.sequence_number.into();
        self.sequence_number += 1;
        sse::named_event(name, event)
    }

    fn response_event(&mut self, name: &str, response: Value) -> String {
        self.event(&format!("response.{name}"), Value::from_iter([("response", response)]))
    }

    /// Sends the events that `change` returns for the open item, if there is one.
    fn with_open_item(&mut self, change: impl FnOnce(&mut Item) -> Vec<ItemEvent>) -> String {
        let Some(item) = self.output.last_mut() else { return String::new() };
        let id = item.id.clone();
        let events = change(item).into_iter().map(|(name, mut event)| {
            event["item_id"] = id.as_str().into();
            event["output_index"] = (self.output.len() - 1).into();
            self.event(&format!("response.{name}"), event)
        });
        events.collect()
    }

    fn close_item(&mut self, status: &'static str) -> String {
        self.with_open_item(|item| {
            item.end(status);
            item.closing()
        })
    }

    /// Adds `text` to the open item, or to a new one if that is of another kind.
    fn write(&mut self, kind: Kind, text: &str) -> String {
        let mut events = String::new();
        let logprobs = if kind == Kind::Message { mem::take(&mut self.logprobs) } else { Vec::new() };
        if self.output.last().is_none_or(|open| open.kind != kind) {
            events += &self.close_item(COMPLETED);
            self.output.push(Item::new(kind));
            events += &self.with_open_item(|item| item.opening());
        }
        events += &self.with_open_item(|item| {
            let delta = item.delta(text, &logprobs);
            item.push(text, logprobs);
            vec![delta]
        });
        events
    }

    /// Adds the calls. A reply that has nothing at all gets an empty message.
    fn end_output(&mut self, completion: &Completion) -> String {
        let mut events = String::new();
        let is_message_open = self.output.last().is_some_and(|open| open.kind == Kind::Message);
        if self.output.is_empty() && completion.tool_calls.is_empty() || is_message_open && !self.logprobs.is_empty() {
            events += &self.write(Kind::Message, "");
        }
        for call in &completion.tool_calls {
            events += &self.write(call.into(), call.arguments.as_str());
        }
        events + &self.close_item(status(completion))
    }
}

impl ReplyFormat for ResponseReply {
    const STREAM_TYPE: &str = sse::CONTENT_TYPE;

    /// The output is that of a stream with one chunk.
    fn whole(&mut self, Answer { mut completion, .. }: Answer) -> Value {
        let Completion { text, thinking, logprobs, .. } = &mut completion;
        let thinking = thinking.take().unwrap_or_default();
        self.chunk(Chunk { text: mem::take(text), thinking, logprobs: mem::take(logprobs) });
        self.end_output(&completion);
        self.finished(&completion)
    }

    fn opening(&mut self) -> String {
        ["created", "in_progress"].map(|name| self.response_event(name, self.response("in_progress"))).concat()
    }

    fn heartbeat(&self) -> String {
        sse::HEARTBEAT.into()
    }

    fn chunk(&mut self, Chunk { text, thinking, logprobs }: Chunk) -> String {
        self.logprobs.extend(logprobs);
        let parts = [(Kind::Reasoning, thinking), (Kind::Message, text)];
        parts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(kind, text)| self.write(kind, &text)).collect()
    }

    fn closing(&mut self, Answer { completion, .. }: Answer) -> String {
        self.end_output(&completion) + &self.response_event(status(&completion), self.finished(&completion))
    }

    /// OpenAI's libraries raise an error for an event that has the member `error`, and other clients wait for
    /// `response.failed`.
    fn failure(&mut self, failure: &Failure) -> String {
        let mut event = failure.for_openai();
        let mut response = self.response("failed");
        for member in ["code", "message", "param"] {
            event[member] = event["error"][member].clone();
        }
        response["error"] = event["error"].clone();
        self.event("error", event) + &self.response_event("failed", response)
    }
}

fn status(completion: &Completion) -> &'static str {
    match completion.finish_reason {
        FinishReason::Stop | FinishReason::ToolCalls => COMPLETED,
        FinishReason::Length | FinishReason::Repetition | FinishReason::Cancelled => INCOMPLETE,
    }
}
