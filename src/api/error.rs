//! The one clear error that a request may end in.

use serde::{Deserialize, Serialize};

/// The `error` field of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    BadRequest,
    TooLarge,
    ContextOverflow,
    ModelNotFound,
    Unsupported,
    Busy,
    Timeout,
    Unavailable,
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    #[serde(rename = "error")]
    pub kind: ErrorKind,
    /// One sentence, fit to be spoken.
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}
