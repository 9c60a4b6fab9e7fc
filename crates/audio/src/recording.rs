//! Audio as it arrived, and its way to mono samples.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use promptd_util::CancelToken;

use crate::format::{Format, identify};
use crate::pcm::Layout;
use crate::resample::Resampler;
use crate::{AudioError, MAX_AUDIO_BYTES, MAX_CHANNELS, MAX_DURATION, PcmFormat, RATES, flac, mp3};

/// An MP3's decoder drops up to two frames of those that its tag counts.
const MP3_SLACK: u64 = 2 * 1152;

/// Audio whose header is sound and within the limits. Clones share the bytes, which `Debug` does not show.
#[derive(Clone)]
pub struct Recording {
    bytes: Arc<Vec<u8>>,
    encoding: Encoding,
    outline: Outline,
}

#[derive(Clone, Debug)]
enum Encoding {
    Pcm(Layout),
    Flac,
    Mp3,
}

/// What a header says.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub rate: u32,
    pub channels: usize,
    /// The samples of each channel, if it tells.
    pub frames: Option<u64>,
}

impl Outline {
    pub fn check(self, bytes: usize) -> Result<(), AudioError> {
        if !RATES.contains(&self.rate) {
            Err(AudioError::Rate(self.rate))
        } else if !(1..=MAX_CHANNELS).contains(&self.channels) {
            Err(AudioError::Channels(self.channels))
        } else if self.frames.is_some_and(|frames| frames > self.most_frames()) {
            Err(AudioError::TooLong)
        } else if bytes > MAX_AUDIO_BYTES {
            Err(AudioError::TooLarge)
        } else {
            Ok(())
        }
    }

    fn most_frames(self) -> u64 {
        MAX_DURATION.as_secs() * u64::from(self.rate)
    }
}

impl Recording {
    /// Takes a WAV, FLAC or MP3 file. This reads only the header, so [`decode`](Self::decode) may still find a
    /// compressed file truncated, damaged or too long.
    pub fn from_file(bytes: Vec<u8>) -> Result<Self, AudioError> {
        let (encoding, outline) = match identify(&bytes) {
            Some(Format::Wav) => {
                let (layout, rate) = Layout::of_wav(&bytes)?;
                (Encoding::Pcm(layout.clone()), layout.outline(rate))
            }
            Some(Format::Flac) => (Encoding::Flac, flac::outline(&bytes)?),
            Some(Format::Mp3) => (Encoding::Mp3, mp3::outline(&bytes)?),
            Some(Format::Other(name)) => return Err(AudioError::Unsupported(name)),
            None if bytes.is_empty() => return Err(AudioError::Empty),
            None => return Err(AudioError::UnknownFormat),
        };
        outline.check(bytes.len())?;
        Ok(Self { bytes: Arc::new(bytes), encoding, outline })
    }

    /// Takes raw samples. There may be none.
    pub fn from_pcm(bytes: Vec<u8>, format: PcmFormat) -> Result<Self, AudioError> {
        format.check(bytes.len())?;
        let layout = format.layout(bytes.len())?;
        if layout.ends_inside_a_frame() {
            return Err(AudioError::Truncated);
        }
        Ok(Self { bytes: Arc::new(bytes), outline: layout.outline(format.rate), encoding: Encoding::Pcm(layout) })
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// If the header tells. That of WAV or raw PCM is always known.
    pub fn duration(&self) -> Option<Duration> {
        self.outline.frames.map(|frames| Duration::from_secs(frames) / self.outline.rate)
    }

    /// The mean of its channels at a `rate` among [`RATES`], as finite samples from -1 to 1.
    pub fn decode(&self, rate: u32, cancel: &CancelToken) -> Result<Vec<f32>, AudioError> {
        let outline = self.outline;
        let most_frames = outline.most_frames();
        // Pages that stay unused cost nothing, whereas growing could double the memory.
        let resampler = Resampler::new(outline.rate, rate, outline.frames.unwrap_or(most_frames));
        let mut sink = Sink { resampler, most_frames, cancel };
        let slack = match &self.encoding {
            Encoding::Pcm(layout) => layout.decode(&self.bytes, &mut sink).map(|()| 0),
            Encoding::Flac => flac::decode(&self.bytes, &mut sink).map(|()| 0),
            Encoding::Mp3 => mp3::decode(&self.bytes, &mut sink).map(|()| MP3_SLACK),
        }?;
        if outline.frames.is_some_and(|frames| sink.frames() + slack < frames) {
            return Err(AudioError::Truncated);
        }
        let mut samples = sink.resampler.finish();
        if !samples.iter().all(|sample| sample.is_finite()) {
            return Err(AudioError::damaged("some of its samples are not numbers"));
        }
        // Floats can have any scale, and resampling overshoots. Clipping either would distort.
        let peak = samples.iter().fold(1.0, |peak, sample| sample.abs().max(peak));
        samples.iter_mut().for_each(|sample| *sample /= peak);
        Ok(samples)
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Recording").field(&self.encoding).field(&self.outline).finish()
    }
}

impl PartialEq for Recording {
    fn eq(&self, other: &Self) -> bool {
        let form = |outline: Outline| (outline.rate, outline.channels, outline.frames);
        form(self.outline) == form(other.outline) && self.bytes == other.bytes
    }
}

impl Hash for Recording {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.outline.rate, self.outline.channels, &self.bytes).hash(state);
    }
}

/// Where a decoder puts its samples, a block at a time.
pub struct Sink<'a> {
    resampler: Resampler,
    most_frames: u64,
    cancel: &'a CancelToken,
}

impl Sink<'_> {
    /// Takes the whole frames of some interleaved `samples`.
    pub fn push(&mut self, samples: &[f32], channels: usize) -> Result<(), AudioError> {
        self.cancel.step();
        if self.cancel.is_cancelled() {
            return Err(AudioError::Cancelled);
        }
        if self.frames() + (samples.len() / channels) as u64 > self.most_frames {
            return Err(AudioError::TooLong);
        }
        self.resampler.push(samples.chunks_exact(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32));
        Ok(())
    }

    pub fn frames(&self) -> u64 {
        self.resampler.taken()
    }
}
