//! `/v1/completions`: the model continues a text, with no chat template.

use axum::body::Body;
use axum::extract::{Extension, State};
use serde_json::{Map, Value};

use super::envelope::{self, Envelope, reason};
use super::options::common_fields;
use super::sse;
use crate::api::{Chunk, Logprob, Request};
use crate::transport::http::exchange::{self, Answer, ReplyFormat};
use crate::transport::http::fields::{self, is_unset, take};
use crate::transport::http::{Failure, Outcome, Sender, Shared, body, options};

const KIND: &str = "text_completion";

pub async fn create(State(app): Shared, Extension(caller): Sender, body: Body) -> Outcome {
    let body = body::read(body, app.scheduler.memory()).await?;
    let model = &fields::model(&app, &body["model"])?.name;
    let format = TextReply::new(model, &body);
    exchange::run(&app.scheduler, translate(model, body)?.sent_by(caller), format).await
}

pub fn translate(model: &str, mut body: Value) -> Result<Request, Failure> {
    options::refuse(&body, &[("suffix", is_unset)])?;
    let mut fields = common_fields(model, &mut body)?;
    fields["raw"] = true.into();
    // A text completion has no place for reasoning but its text.
    fields["think"] = false.into();
    fields["prompt"] = match take(&mut body, "prompt") {
        Value::Null => return Err(Failure::bad("The request has no prompt.")),
        Value::Array(mut texts) if matches!(texts[..], [Value::String(_)]) => texts.remove(0),
        Value::Array(_) => return Err(Failure::unsupported("token ids or several texts in the field \"prompt\"")),
        text => text,
    };
    fields::request(&fields)
}

pub struct TextReply {
    envelope: Envelope,
    /// The characters in the tokens whose log-probabilities have been sent.
    offset: usize,
}

impl TextReply {
    pub fn new(model: &str, body: &Value) -> Self {
        Self { envelope: Envelope::new("cmpl-", KIND, model, body), offset: 0 }
    }

    /// Log-probabilities come both as llama.cpp's `content` and as OpenAI's four lists.
    fn choice(&mut self, text: &str, logprobs: &[Logprob], finish_reason: Option<&str>) -> Value {
        let mut choice = envelope::choice("text", text.into(), logprobs, finish_reason);
        if !logprobs.is_empty() {
            let mut place = |entry: &Logprob| {
                let start = self.offset;
                self.offset += entry.token.chars().count();
                start
            };
            let lists = &mut choice["logprobs"];
            lists["tokens"] = logprobs.iter().map(|entry| entry.token.as_str()).collect();
            lists["token_logprobs"] = logprobs.iter().map(|entry| entry.logprob).collect();
            lists["top_logprobs"] = logprobs.iter().map(alternatives).collect();
            lists["text_offset"] = logprobs.iter().map(&mut place).collect();
        }
        choice
    }
}

/// Of tokens that read the same, the likelier counts.
fn alternatives(entry: &Logprob) -> Map<String, Value> {
    let mut by_text = Map::new();
    for other in entry.top_logprobs.iter().flatten() {
        by_text.entry(&other.token).or_insert(other.logprob.into());
    }
    by_text
}

impl ReplyFormat for TextReply {
    const STREAM_TYPE: &str = sse::CONTENT_TYPE;

    fn whole(&mut self, Answer { completion, .. }: Answer) -> Value {
        let choice = self.choice(&completion.text, &completion.logprobs, Some(reason(&completion)));
        self.envelope.whole(KIND, choice, &completion)
    }

    fn heartbeat(&self) -> String {
        sse::HEARTBEAT.into()
    }

    fn chunk(&mut self, chunk: Chunk) -> String {
        let choice = self.choice(&chunk.text, &chunk.logprobs, None);
        self.envelope.chunk(choice)
    }

    fn closing(&mut self, Answer { completion, .. }: Answer) -> String {
        let choice = self.choice("", &[], Some(reason(&completion)));
        self.envelope.closing(choice, &completion)
    }

    fn failure(&mut self, failure: &Failure) -> String {
        sse::event(failure.for_openai())
    }
}
