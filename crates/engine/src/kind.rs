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
}

impl ModelKind {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Transcription, Self::Voice];

    /// What follows "cannot" in a sentence about a model of another kind.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Chat => "answer a prompt",
            Self::Transcription => "transcribe audio",
            Self::Voice => "speak",
        }
    }

    /// What to pull for want of one.
    pub fn example(self) -> &'static str {
        match self {
            Self::Chat => "OWNER/REPO",
            Self::Transcription => "nvidia/parakeet-tdt-0.6b-v3",
            Self::Voice => "rhasspy/piper-voices:en_US-ljspeech-medium",
        }
    }
}

impl fmt::Display for ModelKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Chat => "chat",
            Self::Transcription => "transcription",
            Self::Voice => "voice",
        })
    }
}
