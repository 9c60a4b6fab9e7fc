//! An item of a response's output, and the events that tell of it.

use serde_json::{Value, json};

use crate::api::{Logprob, ToolCall};
use crate::transport::http::openai::envelope::random_id;

/// An event's name after `response.`, and its own members.
pub type ItemEvent = (&'static str, Value);

#[derive(Clone, PartialEq)]
pub enum Kind {
    Reasoning,
    Message,
    Call { id: String, name: String },
}

pub struct Item {
    pub kind: Kind,
    pub id: String,
    /// A call's are its arguments.
    text: String,
    logprobs: Vec<Logprob>,
    status: &'static str,
}

impl From<&ToolCall> for Kind {
    fn from(call: &ToolCall) -> Self {
        Self::Call { id: call.id.clone(), name: call.name.clone() }
    }
}

impl Item {
    pub fn new(kind: Kind) -> Self {
        let prefix = match kind {
            Kind::Reasoning => "rs_",
            Kind::Message => "msg_",
            Kind::Call { .. } => "fc_",
        };
        Self { kind, id: random_id(prefix), text: String::new(), logprobs: Vec::new(), status: "in_progress" }
    }

    /// Clients add each part to the item as it is announced, so the item starts with none.
    pub fn opening(&self) -> Vec<ItemEvent> {
        let added = ("output_item.added", json!({ "item": self.with_content(Vec::new()) }));
        let part = self.part().map(|part| ("content_part.added", json!({ "content_index": 0, "part": part })));
        [added].into_iter().chain(part).collect()
    }

    pub fn delta(&self, text: &str, logprobs: &[Logprob]) -> ItemEvent {
        match self.kind {
            Kind::Reasoning => ("reasoning_text.delta", json!({ "content_index": 0, "delta": text })),
            Kind::Message => ("output_text.delta", json!({ "content_index": 0, "delta": text, "logprobs": logprobs })),
            Kind::Call { .. } => ("function_call_arguments.delta", json!({ "delta": text })),
        }
    }

    pub fn push(&mut self, text: &str, logprobs: Vec<Logprob>) {
        self.text += text;
        self.logprobs.extend(logprobs);
    }

    pub fn end(&mut self, status: &'static str) {
        self.status = status;
    }

    /// The deltas had the log-probabilities, and the final response repeats them. These events do not.
    pub fn closing(&self) -> Vec<ItemEvent> {
        let text = &self.text;
        let done = match &self.kind {
            Kind::Reasoning => ("reasoning_text.done", json!({ "content_index": 0, "text": text })),
            Kind::Message => ("output_text.done", json!({ "content_index": 0, "text": text, "logprobs": [] })),
            Kind::Call { name, .. } => ("function_call_arguments.done", json!({ "name": name, "arguments": text })),
        };
        let part = self.part().map(|part| ("content_part.done", json!({ "content_index": 0, "part": part })));
        let item = ("output_item.done", json!({ "item": self.with_content(self.part().into_iter().collect()) }));
        [done].into_iter().chain(part).chain([item]).collect()
    }

    pub fn to_json(&self) -> Value {
        let mut part = self.part();
        if let Some(part) = part.as_mut().filter(|_| !self.logprobs.is_empty()) {
            part["logprobs"] = json!(self.logprobs);
        }
        self.with_content(part.into_iter().collect())
    }

    fn part(&self) -> Option<Value> {
        match self.kind {
            Kind::Reasoning => Some(json!({ "type": "reasoning_text", "text": self.text })),
            Kind::Message => {
                Some(json!({ "type": "output_text", "text": self.text, "annotations": [], "logprobs": [] }))
            }
            Kind::Call { .. } => None,
        }
    }

    fn with_content(&self, content: Vec<Value>) -> Value {
        let Self { id, status, text, .. } = self;
        let mut item = match &self.kind {
            Kind::Reasoning => json!({ "type": "reasoning", "id": id, "status": status, "summary": [] }),
            Kind::Message => json!({ "type": "message", "id": id, "status": status, "role": "assistant" }),
            Kind::Call { id: call_id, name } => {
                return json!({
                    "type": "function_call", "id": id, "status": status, "call_id": call_id, "name": name, "arguments": text,
                });
            }
        };
        item["content"] = content.into();
        item
    }
}
