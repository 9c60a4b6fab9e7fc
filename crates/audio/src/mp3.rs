//! MP3 files. Only one with a Xing or Info tag states its length, so only there can truncation be told.

use nanomp3::{Options, SliceReader};

use crate::AudioError;
use crate::recording::{Outline, Sink};

/// Returns the count of channels too.
fn open(bytes: &[u8]) -> Result<(SliceReader<'_, f32>, usize), AudioError> {
    let reader = SliceReader::with_options(bytes, Options::default().skip_scan(true));
    let channels =
        reader.channels().ok_or_else(|| AudioError::damaged("it begins as an MP3, but has no whole frame"))?;
    Ok((reader, channels.num().into()))
}

pub fn outline(bytes: &[u8]) -> Result<Outline, AudioError> {
    let (reader, channels) = open(bytes)?;
    Ok(Outline {
        rate: reader.sample_rate(),
        channels,
        frames: reader.total_samples().filter(|_| reader.has_vbr_tag()),
    })
}

pub fn decode(bytes: &[u8], sink: &mut Sink<'_>) -> Result<(), AudioError> {
    let (mut reader, channels) = open(bytes)?;
    loop {
        match reader.read_frame() {
            Ok(Some(samples)) => sink.push(samples, channels)?,
            // The reader also takes a part of a frame at the end for a change of format.
            Err(error) if changes_format(bytes) => return Err(AudioError::damaged(error)),
            Ok(None) | Err(_) => return Ok(()),
        }
    }
}

fn changes_format(bytes: &[u8]) -> bool {
    let mut formats = nanomp3::frames(bytes).map(|frame| (frame.sample_rate, frame.channels.num(), frame.layer));
    formats.next().is_some_and(|first| formats.any(|format| format != first))
}
