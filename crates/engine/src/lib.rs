//! Messages to tokens to text, on any decoder.
//!
//! An [`Engine`] steps a [`Sequence`] for each request. In a [`ChatModel`], a prompt goes through `fit`, which calls
//! the `template`, into a `context`, which may have its start in the prefix `cache`. Each `step` forwards, for several
//! `generation`s at once, `images` or tokens with a `speculation`'s draft, and asks each `answer` for what comes next.
//! That uses the `sampler`, within a `grammar` for a schema or for `tools`, whose `values` it guards, and passes text to
//! the `reply`.
//! The `review` then decides whether another generation is needed. For Home Assistant it asks `home`.
//! A [`relay`] holds the text of a model on another machine to the same rules. An [`EmbeddingModel`] turns texts into vectors.

mod answer;
mod cache;
mod caller;
mod chat;
mod completion;
mod context;
mod embedding;
mod engine;
mod error;
pub mod failover;
mod fit;
mod generation;
mod grammar;
mod harmony;
mod home;
mod images;
mod json;
mod kind;
#[cfg(any(test, feature = "mock"))]
pub mod mock;
mod options;
mod progress;
mod prompt;
mod raw;
mod recheck;
pub mod relay;
mod repetition;
mod reply;
mod review;
mod sampler;
mod sequence;
mod spec;
mod speculation;
mod speech;
mod stateless;
mod step;
mod stopwatch;
mod template;
#[cfg(test)]
mod tests;
mod tool;
mod tools;
mod values;

pub use self::cache::{DiskCache, PrefixCache};
pub use self::caller::Caller;
pub use self::chat::{ChatModel, LoadError, RawContext};
pub use self::completion::{Chunk, Completion, FinishReason};
pub use self::embedding::{
    Embedding, EmbeddingModel, Embeddings, Reading, Reranking, Scores, TextPreprocessor, normalise,
};
pub use self::engine::{Engine, Finished, Output, STACK_BYTES, Sequence, Task, Timing, Work};
pub use self::error::{Error, ErrorKind};
pub use self::images::ENCODER_CACHE_BYTES;
pub use self::json::JsonObject;
pub use self::kind::ModelKind;
pub use self::options::Options;
pub use self::progress::{Progress, Stage};
pub use self::prompt::{Message, Prompt, Role};
pub use self::sampler::{LogitBias, LogitBiasError, Logprob, limits as sampling};
pub use self::sequence::ChatSequence;
pub use self::speculation::{DRAFT_CONTEXT, DraftSource, Drafter};
pub use self::speech::{Segment, Sound, Speech, Style, Transcript, Transcription, Utterance};
pub use self::stateless::{Stateless, StatelessEngine};
pub use self::template::sandbox as template_sandbox;
pub use self::tool::{Schema, SchemaError, Tool, ToolCall, ToolChoice};
