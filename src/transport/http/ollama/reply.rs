//! Answers as Ollama words them. A stream is one JSON object a line.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api::{Chunk, Completion, FinishReason, Logprob, ToolCall};
use crate::transport::http::Failure;
use crate::transport::http::exchange::{Answer, ReplyFormat, with_extras};

#[derive(Clone, Copy)]
pub enum Route {
    Chat,
    Generate,
}

pub struct Ollama {
    route: Route,
    model: String,
    received: Instant,
}

impl Ollama {
    pub fn new(route: Route, model: &str) -> Self {
        Self { route, model: model.to_owned(), received: Instant::now() }
    }

    /// The answer to a request with no prompt.
    pub fn loaded(&self) -> Value {
        done(self.part("", None, &[]), "load")
    }

    fn part(&self, text: &str, thinking: Option<&str>, calls: &[ToolCall]) -> Value {
        let mut part = json!({ "model": self.model, "created_at": Timestamp::now().to_string() });
        let holder = match self.route {
            Route::Chat => {
                part["message"] = json!({ "role": "assistant", "content": text });
                &mut part["message"]
            }
            Route::Generate => {
                part["response"] = text.into();
                &mut part
            }
        };
        if let Some(thinking) = thinking {
            holder["thinking"] = thinking.into();
        }
        if !calls.is_empty() {
            holder["tool_calls"] = calls.iter().enumerate().map(|(index, one)| call(index, one)).collect();
        }
        part["done"] = false.into();
        part
    }

    fn last(&self, part: Value, Answer { completion, ttft }: &Answer) -> Value {
        let reason = match completion.finish_reason {
            FinishReason::Stop | FinishReason::ToolCalls => "stop",
            FinishReason::Length | FinishReason::Repetition | FinishReason::Cancelled => "length",
        };
        let mut part = done(part, reason);
        let total = self.received.elapsed();
        part["total_duration"] = nanoseconds(total);
        part["load_duration"] = 0.into();
        part["prompt_eval_count"] = completion.prompt_tokens.into();
        part["eval_count"] = completion.completion_tokens.into();
        if let Some(ttft) = *ttft {
            part["prompt_eval_duration"] = nanoseconds(ttft);
            part["eval_duration"] = nanoseconds(total.saturating_sub(ttft));
        }
        with_extras(part, completion)
    }
}

impl ReplyFormat for Ollama {
    const STREAM_TYPE: &str = "application/x-ndjson";

    fn whole(&mut self, answer: Answer) -> Value {
        let Completion { text, thinking, tool_calls, logprobs, .. } = &answer.completion;
        self.last(with_logprobs(self.part(text, thinking.as_deref(), tool_calls), logprobs), &answer)
    }

    /// Clients parse every line, even a blank one.
    fn heartbeat(&self) -> String {
        line(&self.part("", None, &[]))
    }

    fn chunk(&mut self, Chunk { text, thinking, logprobs }: Chunk) -> String {
        let thinking = Some(thinking.as_str()).filter(|thinking| !thinking.is_empty());
        line(&with_logprobs(self.part(&text, thinking, &[]), &logprobs))
    }

    /// Some clients take nothing but the counts from the last line, so calls get one of their own.
    fn closing(&mut self, answer: Answer) -> String {
        let calls = &answer.completion.tool_calls;
        let more = (!calls.is_empty()).then(|| line(&self.part("", None, calls)));
        more.unwrap_or_default() + &line(&self.last(self.part("", None, &[]), &answer))
    }

    fn failure(&mut self, failure: &Failure) -> String {
        line(&failure.for_ollama())
    }
}

fn with_logprobs(mut part: Value, logprobs: &[Logprob]) -> Value {
    if !logprobs.is_empty() {
        part["logprobs"] = json!(logprobs);
    }
    part
}

fn call(index: usize, call: &ToolCall) -> Value {
    json!({ "id": call.id, "function": { "index": index, "name": call.name, "arguments": call.arguments } })
}

fn done(mut part: Value, reason: &str) -> Value {
    part["done"] = true.into();
    part["done_reason"] = reason.into();
    part
}

fn nanoseconds(duration: Duration) -> Value {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX).into()
}

fn line(object: &Value) -> String {
    format!("{object}\n")
}
