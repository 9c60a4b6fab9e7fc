//! The tasks and the outputs of transcription models and voices.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use promptd_audio::Recording;
use serde::{Deserialize, Serialize};

use crate::FinishReason;

/// Speech to turn into text.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Transcription {
    pub recording: Recording,
    /// Such as `fr` or `en-GB`. With none, the model finds out.
    pub language: Option<String>,
    /// Names and words to expect.
    pub prompt: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    /// Empty if no words were heard.
    pub text: String,
    pub finish_reason: FinishReason,
    /// The length of the recording.
    pub audio_ms: u64,
    /// If the model tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
    #[serde(skip)]
    pub segments: Vec<Segment>,
}

/// A stretch of speech, and where it lies in its recording.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub start: Duration,
    pub end: Duration,
    pub text: String,
}

/// Text to turn into speech.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Utterance {
    pub text: String,
    pub style: Style,
}

/// What is left unset is as the voice has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Style {
    /// Of a voice that has several.
    pub speaker: Option<String>,
    /// How many times as fast as usual.
    pub speed: Option<f32>,
    /// The sample rate, in Hz.
    pub rate: Option<u32>,
}

impl Hash for Style {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.speaker, self.speed.map(f32::to_bits), self.rate).hash(state);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Speech {
    /// What was said.
    pub text: String,
    pub finish_reason: FinishReason,
    #[serde(skip)]
    pub sound: Sound,
}

/// Mono, in 16-bit little-endian samples.
#[derive(Clone, Default, PartialEq)]
pub struct Sound {
    pub pcm: Vec<u8>,
    /// In Hz.
    pub rate: u32,
}

impl Sound {
    pub fn to_wav(&self) -> Vec<u8> {
        promptd_audio::pcm_to_wav(&self.pcm, self.rate)
    }
}

impl fmt::Debug for Sound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {} Hz", self.pcm.len(), self.rate)
    }
}
