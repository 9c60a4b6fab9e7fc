//! FLAC files.

use std::io::ErrorKind;

use claxon::{FlacReader, FlacReaderOptions};

use crate::AudioError;
use crate::recording::{Outline, Sink};

fn open(bytes: &[u8]) -> Result<FlacReader<&[u8]>, AudioError> {
    FlacReader::new_ext(bytes, FlacReaderOptions { metadata_only: false, read_vorbis_comment: false }).map_err(fault)
}

pub fn outline(bytes: &[u8]) -> Result<Outline, AudioError> {
    let info = open(bytes)?.streaminfo();
    Ok(Outline { rate: info.sample_rate, channels: info.channels as usize, frames: info.samples })
}

pub fn decode(bytes: &[u8], sink: &mut Sink<'_>) -> Result<(), AudioError> {
    let mut reader = open(bytes)?;
    let info = reader.streaminfo();
    let step = 0.5f32.powi(info.bits_per_sample as i32 - 1);
    let mut blocks = reader.blocks();
    let (mut buffer, mut samples) = (Vec::new(), Vec::new());
    // A tag may follow the last block.
    while info.samples.is_none_or(|frames| sink.frames() < frames)
        && let Some(block) = blocks.read_next_or_eof(buffer).map_err(fault)?
    {
        samples.clear();
        for frame in 0..block.duration() {
            samples.extend((0..block.channels()).map(|channel| block.sample(channel, frame) as f32 * step));
        }
        sink.push(&samples, block.channels() as usize)?;
        buffer = block.into_buffer();
    }
    Ok(())
}

fn fault(error: claxon::Error) -> AudioError {
    match error {
        claxon::Error::IoError(error) if error.kind() == ErrorKind::UnexpectedEof => AudioError::Truncated,
        claxon::Error::Unsupported(_) => AudioError::Unsupported("a rare kind of FLAC"),
        error => AudioError::damaged(error),
    }
}
