//! The one clear error that a request may end in.

use promptd_audio::AudioError;
use promptd_image::{ImageError, Undecodable};
use promptd_model::DecodeError;
use serde::{Deserialize, Serialize};

use super::Completion;

/// The `error` field of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    BadRequest,
    TooLarge,
    ContextOverflow,
    ModelNotFound,
    Unsupported,
    /// The id was used before, with another body.
    IdConflict,
    Busy,
    Timeout,
    /// A schema reply or a tool call was cut short, or an NPU went wrong after some text had been sent.
    Incomplete,
    /// The model's value is one that the schema forbids.
    OutOfRange,
    Unavailable,
    Internal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    #[serde(rename = "error")]
    pub kind: ErrorKind,
    /// One sentence, fit to be spoken.
    pub message: String,
    /// Set if the token limit made the reply incomplete, for protocols that report this as a success. It has the
    /// token counts, the text that was sent, the reason `length` and no calls.
    #[serde(skip)]
    pub at_limit: Option<Box<Completion>>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), at_limit: None }
    }

    /// For a panic.
    pub fn fault() -> Self {
        Self::new(ErrorKind::Internal, "The request failed because of a fault in promptd.")
    }

    pub fn out_of_service(model: &str, reason: &str) -> Self {
        Self::new(ErrorKind::Unavailable, format!("The model {model} is out of service: {reason}."))
    }
}

impl From<ImageError> for Error {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::TooLarge(message) => Self::new(ErrorKind::TooLarge, message),
            ImageError::Invalid(message) => Self::new(ErrorKind::BadRequest, message),
        }
    }
}

impl From<Undecodable> for Error {
    fn from(error: Undecodable) -> Self {
        DecodeError::Image(error).into()
    }
}

impl From<AudioError> for Error {
    fn from(error: AudioError) -> Self {
        let kind = match error {
            AudioError::TooLong | AudioError::TooLarge => ErrorKind::TooLarge,
            AudioError::Unsupported(_) => ErrorKind::Unsupported,
            _ => ErrorKind::BadRequest,
        };
        let clause = error.to_string();
        let (first, rest) = clause.split_at(clause.ceil_char_boundary(1));
        Self::new(kind, format!("{}{rest}.", first.to_uppercase()))
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        let kind = match error {
            DecodeError::FileChanged => ErrorKind::Unavailable,
            DecodeError::NoVision => ErrorKind::Unsupported,
            DecodeError::Image(Undecodable::TooLarge | Undecodable::OverBudget { .. }) => ErrorKind::TooLarge,
            DecodeError::Image(Undecodable::OutOfMemory) => ErrorKind::Busy,
            DecodeError::Image(_) => ErrorKind::BadRequest,
            _ => ErrorKind::Internal,
        };
        Self::new(kind, format!("The model could not answer, because {error}."))
    }
}
