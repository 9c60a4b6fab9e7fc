//! Uncompressed samples, raw or in a WAV file.

use std::io::{self, Cursor};
use std::ops::Range;

use audioadapter_sample::readwrite::ReadSamples;
use audioadapter_sample::sample::{ALAW, F32_LE, F64_LE, I16_LE, I24_4LJ_LE, I24_LE, I32_LE, MULAW, U8};
use waveadapter::header::read_wav_header;
use waveadapter::{SampleFormat, WavError};

use crate::AudioError;
use crate::recording::{Outline, Sink};

/// A WAV file's samples must start within this many bytes.
const MAX_HEADER_BYTES: usize = 256 << 10;

/// A program that writes to a pipe cannot go back to fill in the length. It leaves 0, or a number from here up.
const UNKNOWN_LENGTH: u64 = 0x7fff_0000;

const BLOCK_FRAMES: usize = 4096;

/// Of interleaved little-endian integers, which are unsigned only in one byte, as in a WAV file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PcmFormat {
    /// In Hz.
    pub rate: u32,
    /// The bytes of a sample.
    pub width: usize,
    pub channels: usize,
}

impl PcmFormat {
    /// Checks the format, and that this many `bytes` of it are within the limits. So a stream can be refused as soon as
    /// it starts or grows too long.
    pub fn check(self, bytes: usize) -> Result<(), AudioError> {
        self.layout(bytes)?.outline(self.rate).check(bytes)
    }

    pub(crate) fn layout(self, bytes: usize) -> Result<Layout, AudioError> {
        let format = match self.width {
            1 => SampleFormat::U8,
            2 => SampleFormat::I16,
            3 => SampleFormat::I24_3,
            4 => SampleFormat::I32,
            width => return Err(AudioError::Width(width)),
        };
        Ok(Layout { format, channels: self.channels, data: 0..bytes })
    }
}

/// Where the samples lie, and how.
#[derive(Clone, Debug)]
pub struct Layout {
    format: SampleFormat,
    channels: usize,
    data: Range<usize>,
}

impl Layout {
    /// Returns the rate too.
    pub fn of_wav(bytes: &[u8]) -> Result<(Self, u32), AudioError> {
        let header = read_wav_header(Cursor::new(&bytes[..bytes.len().min(MAX_HEADER_BYTES)]));
        let header = header.map_err(|error| match error {
            _ if is_shorter_than_riff_says(bytes) && bytes.len() <= MAX_HEADER_BYTES => AudioError::Truncated,
            WavError::InvalidHeader(cause) => AudioError::Damaged(cause),
            error => AudioError::damaged(error),
        })?;
        let format = header.sample_format().ok_or(AudioError::Unsupported("a compressed WAV"))?;
        let start = header.data_offset as usize;
        let end = match header.data_length {
            0 | UNKNOWN_LENGTH.. => bytes.len(),
            length => start + length as usize,
        };
        if end > bytes.len() {
            return Err(AudioError::Truncated);
        }
        Ok((Self { format, channels: header.channels(), data: start..end }, header.sample_rate() as u32))
    }

    pub fn outline(&self, rate: u32) -> Outline {
        let frames = self.data.len().checked_div(self.frame_bytes()).map(|frames| frames as u64);
        Outline { rate, channels: self.channels, frames }
    }

    pub fn ends_inside_a_frame(&self) -> bool {
        !self.data.len().is_multiple_of(self.frame_bytes())
    }

    pub fn decode(&self, bytes: &[u8], sink: &mut Sink<'_>) -> Result<(), AudioError> {
        let read: fn(&mut &[u8]) -> io::Result<f32> = match self.format {
            SampleFormat::U8 => |bytes| bytes.read_converted::<U8, _>(),
            SampleFormat::I16 => |bytes| bytes.read_converted::<I16_LE, _>(),
            SampleFormat::I24_3 => |bytes| bytes.read_converted::<I24_LE, _>(),
            SampleFormat::I24_4 => |bytes| bytes.read_converted::<I24_4LJ_LE, _>(),
            SampleFormat::I32 => |bytes| bytes.read_converted::<I32_LE, _>(),
            SampleFormat::F32 => |bytes| bytes.read_converted::<F32_LE, _>(),
            SampleFormat::F64 => |bytes| bytes.read_converted::<F64_LE, _>(),
            SampleFormat::ALAW => |bytes| bytes.read_converted::<ALAW, _>(),
            SampleFormat::MULAW => |bytes| bytes.read_converted::<MULAW, _>(),
        };
        let mut samples = Vec::new();
        for mut block in bytes[self.data.clone()].chunks(BLOCK_FRAMES * self.frame_bytes()) {
            samples.clear();
            samples.extend(std::iter::from_fn(|| read(&mut block).ok()));
            sink.push(&samples, self.channels)?;
        }
        Ok(())
    }

    fn frame_bytes(&self) -> usize {
        self.format.bytes_per_sample().saturating_mul(self.channels)
    }
}

fn is_shorter_than_riff_says(bytes: &[u8]) -> bool {
    let size = bytes.get(4..).and_then(<[u8]>::first_chunk).map(|size| u32::from_le_bytes(*size));
    size.is_none_or(|size| bytes.len() - 8 < size as usize)
}
