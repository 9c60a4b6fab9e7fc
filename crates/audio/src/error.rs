//! Why audio cannot be read. No message quotes any of it.

use crate::{MAX_AUDIO_BYTES, MAX_CHANNELS, MAX_DURATION, RATES};

const ADVICE: &str = "use a WAV, FLAC or MP3 file";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AudioError {
    #[error("the audio is empty")]
    Empty,
    #[error("the audio is of an unknown format; {ADVICE}")]
    UnknownFormat,
    #[error("the audio is {0}, which is not supported; {ADVICE}, as `ffmpeg -i FILE out.wav` makes one")]
    Unsupported(&'static str),
    #[error("the audio is truncated: it ends before its last sample")]
    Truncated,
    #[error("the audio is damaged: {0}")]
    Damaged(String),
    #[error("the audio is longer than {} minutes", MAX_DURATION.as_secs() / 60)]
    TooLong,
    #[error("the audio is larger than {} MiB", MAX_AUDIO_BYTES >> 20)]
    TooLarge,
    #[error("the audio has a sample rate of {0} Hz, which must be from {least} to {most}", least = RATES.start(), most = RATES.end())]
    Rate(u32),
    #[error("the audio has {0} channels, and must have from 1 to {MAX_CHANNELS}")]
    Channels(usize),
    #[error("the audio has samples of {0} bytes, and must have them of 1 to 4")]
    Width(usize),
    #[error("reading the audio was cancelled")]
    Cancelled,
}

impl AudioError {
    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}
