//! Events as callers see them: flat JSON objects.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Chunk, Deadline, Error, Event, Id, Output, Reply};

impl Event {
    /// The object that stands for this event of the request `id` on the board `node`. A final message echoes the
    /// deadline, so that a caller can judge one that was held up on its way.
    pub fn to_fields(&self, id: &Id, node: &str, deadline: Option<Deadline>) -> Map<String, Value> {
        let parts = match self {
            Self::Chunk { seq, chunk } => vec![json!({ "id": id, "seq": seq, "text": chunk.text, "done": false })],
            Self::Audio { seq, sound } => {
                vec![json!({ "id": id, "audio_seq": seq, "audio": STANDARD.encode(sound.to_wav()), "done": false })]
            }
            Self::Done(outcome) => {
                let outcome = outcome.as_ref().map_or_else(|error| json!(error), |reply| json!(reply));
                let echo = json!(deadline.map(|deadline| json!({ "deadline_unix_ms": deadline.unix_ms })));
                vec![json!({ "id": id, "done": true }), outcome, echo, json!({ "node": node })]
            }
        };
        let mut fields = Map::new();
        for part in parts {
            if let Value::Object(part) = part {
                fields.extend(part);
            }
        }
        fields
    }

    /// The field `embeddings`, which is too large to be among the others.
    pub fn embeddings(&self) -> Option<&[Vec<f32>]> {
        if let Self::Done(Ok(Reply { output: Output::Embeddings(made), .. })) = self {
            Some(&made.vectors)
        } else {
            None
        }
    }

    /// The whole object on one line.
    pub fn to_json(&self, id: &Id, node: &str, deadline: Option<Deadline>) -> String {
        with_embeddings(&self.to_fields(id, node, deadline), self.embeddings())
    }

    /// For the events of a request that asks for no speech.
    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        let fields: Value = serde_json::from_str(json)?;
        Ok(if fields.get("seq").is_some() {
            let chunk = Chunk::text(String::deserialize(&fields["text"])?);
            Self::Chunk { seq: u32::deserialize(&fields["seq"])?, chunk }
        } else if fields.get("error").is_some() {
            Self::Done(Err(Error::deserialize(fields)?))
        } else {
            Self::Done(Ok(Reply::deserialize(fields)?))
        })
    }
}

/// The JSON of an object that has these `fields`, and any `embeddings`.
pub fn with_embeddings(fields: &impl Serialize, embeddings: Option<&[Vec<f32>]>) -> String {
    #[derive(Serialize)]
    struct Object<'a, F> {
        #[serde(flatten)]
        fields: &'a F,
        #[serde(skip_serializing_if = "Option::is_none")]
        embeddings: Option<&'a [Vec<f32>]>,
    }

    serde_json::to_string(&Object { fields, embeddings }).expect("the keys of an object are strings")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{Completion, ErrorKind, Logprob};

    fn assert_wire(event: Event, id: Id, expected: &str) {
        assert_eq!(event.to_json(&id, "hall", None), expected);
        assert_eq!(Event::from_json(expected).unwrap(), event);
    }

    #[test]
    fn a_chunk_is_one_line() {
        let chunk = Event::Chunk { seq: 3, chunk: Chunk::text("a\nb") };
        assert_wire(chunk, Id::Number(7.into()), r#"{"id":7,"seq":3,"text":"a\nb","done":false}"#);
    }

    #[test]
    fn an_error_names_its_kind_and_node() {
        assert_wire(
            Event::Done(Err(Error::new(ErrorKind::TooLarge, "Too much."))),
            Id::Text("7".into()),
            r#"{"id":"7","done":true,"error":"too_large","message":"Too much.","node":"hall"}"#,
        );
    }

    #[test]
    fn log_probabilities_can_be_read_back() {
        let entry = |logprob: f32| Logprob {
            id: Some(7),
            token: "a".into(),
            logprob: logprob.into(),
            bytes: vec![97],
            top_logprobs: None,
        };
        let logprobs = vec![Logprob { top_logprobs: Some([0.0, -1e-9, -9999.0].map(entry).into()), ..entry(-0.1) }];
        let event = Event::Done(Ok(Reply {
            output: Output::Chat(Completion { logprobs, ..Completion::default() }),
            model: "chat".into(),
            device: "cpu".into(),
            fallback: false,
            ttft_ms: 0,
            tokens_per_second: 0.0,
            turn: None,
            transcript: None,
            speech_error: None,
        }));
        assert_eq!(Event::from_json(&event.to_json(&Id::random(), "hall", None)).unwrap(), event);
    }

    #[test]
    fn a_reply_is_flat_and_its_rate_stays_a_float() {
        let completion = Completion {
            text: "Yes.".into(),
            confidence: Some(0.125),
            prompt_tokens: 9,
            cached_tokens: 4,
            completion_tokens: 2,
            ..Completion::default()
        };
        let (model, device) = ("chat".into(), "cpu".into());
        assert_wire(
            Event::Done(Ok(Reply {
                output: Output::Chat(completion),
                model,
                device,
                fallback: false,
                ttft_ms: 12,
                tokens_per_second: 20.0,
                turn: None,
                transcript: None,
                speech_error: None,
            })),
            Id::Number(1.into()),
            concat!(
                r#"{"id":1,"done":true,"text":"Yes.","confidence":0.125,"finish_reason":"stop","#,
                r#""prompt_tokens":9,"cached_tokens":4,"#,
                r#""completion_tokens":2,"model":"chat","device":"cpu","fallback":false,"ttft_ms":12,"#,
                r#""tokens_per_second":20.0,"node":"hall"}"#
            ),
        );
    }
}
