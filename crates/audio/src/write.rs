//! Mono samples from -1 to 1, as 16-bit PCM or WAV.

use std::io::Cursor;

use waveadapter::{SampleFormat, WavSpec, WavWriter};

const IN_MEMORY: &str = "a WAV below 4 GiB can be written to memory";

/// Little-endian. What lies outside the range is clipped.
pub fn to_pcm(samples: &[f32]) -> Vec<u8> {
    samples.iter().flat_map(|sample| ((sample * 32_768.0).round() as i16).to_le_bytes()).collect()
}

/// A whole file, with the usual header of 44 bytes.
pub fn to_wav(samples: &[f32], rate: u32) -> Vec<u8> {
    pcm_to_wav(&to_pcm(samples), rate)
}

/// The same for what [`to_pcm`] made.
pub fn pcm_to_wav(pcm: &[u8], rate: u32) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    let mut writer = WavWriter::new(&mut file, spec(rate)).expect(IN_MEMORY);
    writer.write_raw_interleaved(pcm).and_then(|()| writer.finalize()).expect(IN_MEMORY);
    file.into_inner()
}

/// The header of a WAV whose length is not known yet. Any amount of [`to_pcm`] may follow it.
pub fn wav_stream_header(rate: u32) -> Vec<u8> {
    WavWriter::new_streaming(Vec::new(), spec(rate)).and_then(WavWriter::into_inner).expect(IN_MEMORY)
}

fn spec(rate: u32) -> WavSpec {
    WavSpec::new(1, rate as usize, SampleFormat::I16)
}
