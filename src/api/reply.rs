//! What a caller gets back.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Chunk, Completion, Error, Output, Sound};

/// A request yields any number of chunks and of spoken sentences, if it asked for them, and then exactly one `Done`.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "an event is passed on, and never stored")]
pub enum Event {
    /// The next piece of the answer. `seq` counts from 0.
    Chunk {
        seq: u32,
        chunk: Chunk,
    },
    /// The next sentence of the answer, spoken. It has a `seq` of its own.
    Audio {
        seq: u32,
        sound: Sound,
    },
    Done(Result<Reply, Error>),
}

/// The `finish_reason` or the `error` of a final message, and whatever it has of a chat's completion.
pub fn summarise<'a>(outcome: Result<&'a Reply, &'a Error>) -> (String, Option<&'a Completion>) {
    let (name, completion) = match outcome {
        Ok(Reply { output, .. }) => (json!(output.finish_reason()), output.completion()),
        Err(error) => (json!(error.kind), error.at_limit.as_deref()),
    };
    (name.as_str().unwrap_or_default().to_owned(), completion)
}

/// An output, and where and how fast it was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    #[serde(flatten)]
    pub output: Output,
    pub model: String,
    /// The NPU if it did any of the work, else `cpu`.
    pub device: String,
    /// Whether a fault, a failed allocation or a limit moved work to the CPU.
    pub fallback: bool,
    /// From receipt to the first token.
    pub ttft_ms: u64,
    pub tokens_per_second: f64,
    /// In a session, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<usize>,
    /// What was heard in the request's audio.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transcript: Option<String>,
    /// Why the answer was not spoken to its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speech_error: Option<String>,
}
