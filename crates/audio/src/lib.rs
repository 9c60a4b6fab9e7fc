//! From an audio file or raw PCM to mono samples at a wanted rate, and from samples back to PCM or WAV.
//!
//! A [`Recording`] is checked on arrival by its header alone, and decoded later, where that holds up no other caller.

mod error;
mod flac;
mod format;
mod mp3;
mod pcm;
mod recording;
mod resample;
#[cfg(test)]
mod tests;
mod write;

use std::ops::RangeInclusive;
use std::time::Duration;

pub use self::error::AudioError;
pub use self::format::is_audio;
pub use self::pcm::PcmFormat;
pub use self::recording::Recording;
pub use self::resample::resample;
pub use self::write::{pcm_to_wav, to_pcm, to_wav, wav_stream_header};

/// The longest recording.
pub const MAX_DURATION: Duration = Duration::from_secs(20 * 60);

/// The largest one. It holds [`MAX_DURATION`] of 16-bit stereo at 48 kHz.
pub const MAX_AUDIO_BYTES: usize = 256 << 20;

/// The sample rates that are read and written, in Hz.
pub const RATES: RangeInclusive<u32> = 4000..=384_000;

pub const MAX_CHANNELS: usize = 32;

/// The most memory that [`Recording::decode`] takes at this `rate`, its result included.
pub fn decoding_bytes(rate: u32) -> u64 {
    // The resampler's FFTs, which span a whole second between rates that have no common factor.
    const BUFFERS: u64 = 16 << 20;
    MAX_DURATION.as_secs() * u64::from(rate) * size_of::<f32>() as u64 + BUFFERS
}
