//! The kinds of model. Each does one kind of [`Task`](crate::Task).

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelKind {
    #[default]
    Chat,
    Transcription,
    Voice,
    Embedding,
    Reranking,
}

impl ModelKind {
    pub const ALL: [Self; 5] = [Self::Chat, Self::Transcription, Self::Voice, Self::Embedding, Self::Reranking];

    /// Such as "a chat model".
    pub fn noun(self) -> String {
        format!("{} {self} model", if self == Self::Embedding { "an" } else { "a" })
    }

    /// What follows "cannot" in a sentence about a model of another kind.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Chat => "answer a prompt",
            Self::Transcription => "transcribe audio",
            Self::Voice => "speak",
            Self::Embedding => "embed a text",
            Self::Reranking => "rank documents",
        }
    }

    /// What to pull for want of one.
    pub fn example(self) -> &'static str {
        match self {
            Self::Chat => "OWNER/REPO",
            Self::Transcription => "nvidia/parakeet-tdt-0.6b-v3",
            Self::Voice => "rhasspy/piper-voices:en_US-ljspeech-medium",
            Self::Embedding => "sentence-transformers/all-MiniLM-L6-v2",
            Self::Reranking => "cross-encoder/ms-marco-MiniLM-L6-v2",
        }
    }
}

impl fmt::Display for ModelKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Chat => "chat",
            Self::Transcription => "transcription",
            Self::Voice => "voice",
            Self::Embedding => "embedding",
            Self::Reranking => "reranking",
        })
    }
}
