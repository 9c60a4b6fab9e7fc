//! OpenAI's API, with llama.cpp's additions to it.

pub mod audio;
pub mod chat;
pub mod completions;
pub mod embeddings;
mod envelope;
mod models;
mod options;
pub mod rerank;
pub mod responses;
mod sse;

pub use self::models::{model, models};
#[cfg(test)]
pub use self::{chat::ChatReply, completions::TextReply, responses::ResponseReply};
