//! Reads a reply's body into pieces and an ending. It does no I/O.

use promptd_engine::Logprob;
use promptd_engine::relay::{CallPiece, Ending, Piece, Stop};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::client::broke_off;
use crate::fault::{Fault, Refusal, quotable};
use crate::sse::{MAX_EVENT_BYTES, Splitter, too_large};

/// Of events and comments in a row that add nothing.
const MAX_IDLE_BYTES: usize = 4 << 20;
/// As OpenAI writes the log-probability of what cannot happen.
const IMPOSSIBLE: f64 = -9999.0;

pub struct StreamReader {
    framing: Framing,
    /// The server's key, which no error may repeat.
    key: Option<String>,
    idle_bytes: usize,
    /// The index and the id of the latest call.
    call: Option<(usize, Option<String>)>,
    stop: Option<Stop>,
    usage: Usage,
    is_done: bool,
}

enum Framing {
    Events(Splitter),
    /// A server may answer in one piece although it was asked to stream.
    Whole(Vec<u8>),
}

#[derive(Deserialize)]
struct Event {
    choices: Option<Vec<Choice>>,
    usage: Option<Usage>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    message: Option<Delta>,
    /// Of a raw completion.
    text: Option<String>,
    logprobs: Option<Logprobs>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Delta {
    content: Option<String>,
    /// llama.cpp and TabbyAPI have the first name, and vLLM and Ollama the second.
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<Call>>,
}

#[derive(Deserialize)]
struct Call {
    index: Option<usize>,
    id: Option<String>,
    function: Option<Function>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    arguments: Option<Value>,
}

#[derive(Deserialize)]
struct Logprobs {
    content: Option<Vec<Token>>,
}

#[derive(Deserialize)]
struct Token {
    #[serde(alias = "token_id")]
    id: Option<u32>,
    token: String,
    logprob: Option<f64>,
    bytes: Option<Vec<u8>>,
    top_logprobs: Option<Vec<Token>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Usage {
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
}

impl StreamReader {
    /// `is_whole` says that the body is one JSON object, and no stream.
    pub fn new(is_whole: bool, key: Option<String>) -> Self {
        let framing = if is_whole { Framing::Whole(Vec::new()) } else { Framing::Events(Splitter::default()) };
        Self { framing, key, idle_bytes: 0, call: None, stop: None, usage: Usage::default(), is_done: false }
    }

    /// Consumes `bytes` up to the end of the next piece.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<Piece>, Fault> {
        while !bytes.is_empty() && !self.is_done {
            let before = bytes.len();
            let event = match &mut self.framing {
                Framing::Events(splitter) => splitter.next(bytes)?,
                Framing::Whole(body) if body.len() + bytes.len() > MAX_EVENT_BYTES => return Err(too_large()),
                Framing::Whole(body) => {
                    body.extend(std::mem::take(bytes));
                    None
                }
            };
            if let Some(piece) = event.map(|event| self.read(&event)).transpose()?.flatten() {
                self.idle_bytes = 0;
                return Ok(Some(piece));
            }
            self.idle_bytes += before - bytes.len();
            if self.idle_bytes > MAX_IDLE_BYTES {
                return Err(Fault::Garbled("sent events without end that add nothing".into()));
            }
        }
        Ok(None)
    }

    /// Whether the server has said that nothing will follow.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Whether the model has stopped, so that only the counts of tokens can follow.
    pub fn has_stopped(&self) -> bool {
        self.stop.is_some()
    }

    /// At the body's end. A reply is whole only if the server has given a reason for ending it.
    pub fn finish(mut self) -> Result<(Option<Piece>, Ending), Fault> {
        let last = match std::mem::replace(&mut self.framing, Framing::Whole(Vec::new())) {
            Framing::Whole(body) if serde_json::from_slice::<IgnoredAny>(&body).is_err_and(|it| it.is_eof()) => None,
            Framing::Whole(body) => self.read(&body)?,
            Framing::Events(_) => None,
        };
        let count = |tokens: Option<u32>| tokens.map(|tokens| tokens as usize);
        let ending = Ending {
            stop: self.stop.ok_or_else(broke_off)?,
            prompt_tokens: count(self.usage.prompt_tokens),
            completion_tokens: count(self.usage.completion_tokens),
        };
        Ok((last, ending))
    }

    fn read(&mut self, data: &[u8]) -> Result<Option<Piece>, Fault> {
        if data.trim_ascii() == b"[DONE]" {
            self.is_done = true;
            return Ok(None);
        }
        let event: Event =
            serde_json::from_slice(data).map_err(|_| Fault::Garbled("sent an event that cannot be read".into()))?;
        if event.error.is_some() {
            return Err(Fault::Refused(Refusal::read(None, data, self.key.as_deref())));
        }
        self.usage = event.usage.unwrap_or(self.usage);
        let Some(choice) = event.choices.into_iter().flatten().next() else { return Ok(None) };
        let delta = choice.delta.or(choice.message).unwrap_or_default();
        let tokens = choice.logprobs.and_then(|logprobs| logprobs.content).unwrap_or_default();
        let piece = Piece {
            text: delta.content.or(choice.text).unwrap_or_default(),
            thinking: delta.reasoning_content.or(delta.reasoning).unwrap_or_default(),
            calls: delta.tool_calls.into_iter().flatten().map(|call| self.call_piece(call)).collect(),
            logprobs: tokens.into_iter().map(|token| token.into_logprob(true)).collect(),
        };
        if self.has_stopped() && !piece.is_empty() {
            return Err(Fault::Garbled("went on after the end of its reply".into()));
        }
        self.stop = match choice.finish_reason.as_deref() {
            None | Some("") => self.stop,
            Some("repetition") => return Err(looped()),
            Some("stop") => Some(Stop::Whole),
            Some("tool_calls") => Some(Stop::Calls),
            Some("length") => Some(Stop::Length),
            Some(other) => {
                let message = format!("its finish_reason is \"{}\"", quotable(other));
                return Err(Fault::Refused(Refusal { status: None, message, is_overflow: false }));
            }
        };
        Ok(Some(piece).filter(|piece| !piece.is_empty()))
    }

    /// Some servers give no index, or the same to all calls. A new id then tells that the next has begun.
    fn call_piece(&mut self, call: Call) -> CallPiece {
        let Function { name, arguments } = call.function.unwrap_or_default();
        let name = name.unwrap_or_default();
        let id = call.id.filter(|id| !id.is_empty());
        let index = match self.call.take() {
            None => call.index.unwrap_or(0),
            Some((last, last_id))
                if !name.is_empty() && (call.index.is_none() && id.is_none() || id.is_some() && id != last_id) =>
            {
                call.index.unwrap_or(0).max(last.saturating_add(1))
            }
            Some((last, last_id)) => {
                let index = call.index.unwrap_or(last);
                self.call = (index == last).then_some((last, last_id));
                index
            }
        };
        self.call.get_or_insert((index, id));
        let arguments = match arguments {
            Some(Value::String(text)) => text,
            other => other.map(|object| object.to_string()).unwrap_or_default(),
        };
        CallPiece { index, name, arguments }
    }
}

impl Token {
    fn into_logprob(self, has_alternatives: bool) -> Logprob {
        let alternatives = self.top_logprobs.into_iter().flatten().map(|token| token.into_logprob(false));
        Logprob {
            id: self.id,
            bytes: self.bytes.unwrap_or_else(|| self.token.clone().into_bytes()),
            token: self.token,
            logprob: self.logprob.unwrap_or(IMPOSSIBLE).max(IMPOSSIBLE),
            top_logprobs: has_alternatives.then(|| alternatives.collect()),
        }
    }
}

pub fn looped() -> Fault {
    Fault::Garbled("kept repeating itself".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(events: &[Value]) -> Result<(Vec<Piece>, Ending), Fault> {
        let body = String::from_iter(events.iter().map(|event| format!("data: {event}\r\n\r\n")));
        let mut bytes = body.as_bytes();
        let mut reader = StreamReader::new(false, Some("secret".into()));
        let pieces = std::iter::from_fn(|| reader.next(&mut bytes).transpose()).collect::<Result<_, _>>()?;
        Ok((pieces, reader.finish()?.1))
    }

    fn delta(delta: Value) -> Value {
        json!({ "choices": [{ "delta": delta, "finish_reason": null }] })
    }

    fn end(reason: &str) -> Value {
        json!({ "choices": [{ "delta": {}, "finish_reason": reason }] })
    }

    #[test]
    fn reasoning_has_two_names_and_the_counts_come_last() {
        let usage = json!({ "choices": [], "usage": { "prompt_tokens": 7, "completion_tokens": 3 } });
        let thoughts =
            [json!({ "reasoning": "a" }), json!({ "reasoning_content": "b", "reasoning": "b", "content": null })];
        let [first, second] = thoughts.map(delta);
        let (pieces, ending) =
            read(&[delta(json!({ "role": "assistant" })), first, second, end("length"), usage]).unwrap();
        assert_eq!(Vec::from_iter(pieces.iter().map(|piece| &piece.thinking)), ["a", "b"]);
        assert_eq!(ending, Ending { stop: Stop::Length, prompt_tokens: Some(7), completion_tokens: Some(3) });
    }

    #[test]
    fn calls_are_told_apart_by_their_indices_or_else_their_ids() {
        let named = |index: Value, id: Value| json!({ "index": index, "id": id, "function": { "name": "f" } });
        let more = |index: Value| json!({ "index": index, "function": { "arguments": "{}" } });
        let null = || Value::Null;
        let cases = [
            (
                vec![named(json!(0), json!("a")), named(json!(1), json!("b")), more(json!(0)), more(json!(1))],
                vec![0, 1, 0, 1],
            ),
            (
                vec![named(json!(0), json!("a")), named(json!(0), json!("b")), named(json!(0), json!("c"))],
                vec![0, 1, 2],
            ),
            (vec![named(json!(0), json!("a")), named(json!(0), json!("a"))], vec![0, 0]),
            (vec![named(null(), null()), more(null()), named(null(), null()), more(null())], vec![0, 0, 1, 1]),
        ];
        for (calls, indices) in cases {
            let (pieces, _) = read(&[delta(json!({ "tool_calls": calls })), end("tool_calls")]).unwrap();
            assert_eq!(Vec::from_iter(pieces[0].calls.iter().map(|call| call.index)), indices);
        }
    }

    #[test]
    fn only_a_reply_that_the_server_has_ended_well_is_whole() {
        let text = || delta(json!({ "content": "a" }));
        let cases = [
            (vec![text()], "broke off"),
            (vec![text(), end("abort")], "\"abort\""),
            (vec![text(), json!({ "error": { "message": "no secret" } }), end("stop")], "no ***"),
            (vec![end("stop"), text()], "after the end"),
            (vec![end("repetition")], "repeating"),
            (vec![json!({ "choices": 1 })], "cannot be read"),
        ];
        for (events, cause) in cases {
            assert!(read(&events).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
