//! OpenAI's API, with llama.cpp's additions to it.

pub mod audio;
pub mod chat;
pub mod completions;
mod envelope;
mod models;
mod options;
pub mod responses;
mod sse;

pub use self::models::{model, models};
#[cfg(test)]
pub use self::{chat::ChatReply, completions::TextReply, responses::ResponseReply};
