//! The two files here are a quarter of a second of [`tone`] in stereo at 22,050 Hz, as ffmpeg encodes it.

use std::f64::consts::TAU;

use promptd_util::CancelToken;

use super::*;

const FLAC: &[u8] = include_bytes!("tone.flac");
const MP3: &[u8] = include_bytes!("tone.mp3");

fn tone(hertz: f64, rate: u32) -> impl Iterator<Item = f64> {
    (0..rate / 4).map(move |at| 0.5 * (TAU * hertz * f64::from(at) / f64::from(rate)).sin())
}

/// A WAV of the format `code`, with an odd chunk before its samples.
fn wav(code: u16, bits: u16, channels: u16, rate: u32, data: &[u8], length: u32) -> Vec<u8> {
    let frame = channels * bits / 8;
    let format: [&[u8]; 6] = [
        &code.to_le_bytes(),
        &channels.to_le_bytes(),
        &rate.to_le_bytes(),
        &(rate * u32::from(frame)).to_le_bytes(),
        &frame.to_le_bytes(),
        &bits.to_le_bytes(),
    ];
    let riff = length.saturating_add(48).to_le_bytes();
    let chunks = b"note\x03\0\0\0abc\0data";
    [b"RIFF", &riff[..], b"WAVEfmt \x10\0\0\0", &format.concat(), chunks, &length.to_le_bytes(), data].concat()
}

fn read(file: &[u8]) -> Result<Vec<f32>, AudioError> {
    Recording::from_file(file.to_vec())?.decode(16_000, &CancelToken::default())
}

/// Away from the edges, where the filter rings.
#[track_caller]
fn assert_is_tone(samples: &[f32], tolerance: f64) {
    assert!(samples.len().abs_diff(4000) <= 2, "{} samples", samples.len());
    let errors = samples.iter().zip(tone(440.0, 16_000)).map(|(got, exact)| (f64::from(*got) - exact).abs());
    let worst = errors.take(3500).skip(500).fold(0.0, f64::max);
    assert!(worst < tolerance, "off by {worst}");
}

/// A resampler's delay is known to half a sample, in which the tone moves this far.
const HALF_A_SAMPLE: f64 = 0.05;

#[test]
fn every_rate_depth_and_count_of_channels_gives_the_same_samples() {
    type Encode = fn(f64) -> Vec<u8>;
    let depths: [(u16, u16, Encode); 6] = [
        (1, 8, |x| vec![(128.0 + x * 128.0).round() as u8]),
        (1, 16, |x| ((x * 32_768.0) as i16).to_le_bytes().into()),
        (1, 24, |x| ((x * 8_388_608.0) as i32).to_le_bytes()[..3].into()),
        (1, 32, |x| ((x * 2_147_483_648.0) as i32).to_le_bytes().into()),
        (3, 32, |x| (x as f32).to_le_bytes().into()),
        (3, 64, |x| x.to_le_bytes().into()),
    ];
    for (rate, channels) in [(8000, 1), (11_025, 2), (16_000, 1), (22_050, 1), (44_100, 2), (48_000, 6), (96_000, 2)] {
        for (code, bits, encode) in depths {
            let data = Vec::from_iter(tone(440.0, rate).flat_map(|x| encode(x).repeat(channels.into())));
            let samples = read(&wav(code, bits, channels, rate, &data, data.len() as u32)).unwrap();
            assert_is_tone(&samples, if rate == 16_000 { 0.005 } else { HALF_A_SAMPLE });
            if code == 1 {
                let format = PcmFormat { rate, width: (bits / 8).into(), channels: channels.into() };
                let raw = Recording::from_pcm(data, format).unwrap();
                assert_eq!(raw.decode(16_000, &CancelToken::default()).unwrap(), samples);
            }
        }
    }
    assert_is_tone(&read(FLAC).unwrap(), HALF_A_SAMPLE);
    assert_is_tone(&read(MP3).unwrap(), 2.0 * HALF_A_SAMPLE);
}

#[test]
fn resampling_keeps_speech_and_folds_nothing_into_it() {
    for (hertz, expected) in [(7500.0, 0.5), (8500.0, 0.0)] {
        let samples = resample(&Vec::from_iter(tone(hertz, 44_100).map(|x| x as f32)), 44_100, 16_000);
        let power = samples[1000..3000].iter().map(|x| x * x).sum::<f32>() / 2000.0;
        assert!(((2.0 * power).sqrt() - expected).abs() < 0.001, "{hertz} Hz");
    }
}

#[test]
fn a_wav_from_a_pipe_is_read_to_its_end() {
    let samples = Vec::from_iter(tone(440.0, 16_000).map(|x| x as f32));
    let whole = to_wav(&samples, 16_000);
    assert_eq!(whole.len(), 44 + 8000);
    assert_is_tone(&read(&whole).unwrap(), 1e-4);
    // The pipe may close inside a sample.
    let data = [to_pcm(&samples), vec![7]].concat();
    // GStreamer's, sox's and espeak-ng's, arecord's, ffmpeg's, and that of a recorder that was killed.
    for length in [0x7fff_0000, 0x7fff_f000, 0x8000_0000, u32::MAX, 0] {
        assert_eq!(read(&wav(1, 16, 1, 16_000, &data, length)), read(&whole), "{length:x}");
    }
    assert_eq!(read(&[wav_stream_header(16_000), data].concat()), read(&whole));
    assert_eq!(read(&[&whole[..], b"LIST\x04\0\0\0INFO"].concat()), read(&whole));
}

#[test]
fn a_file_that_is_cut_anywhere_is_truncated() {
    for file in [&to_wav(&[0.1; 2000], 8000)[..], FLAC] {
        for len in (12..100).chain((100..file.len()).step_by(97)) {
            assert_eq!(read(&file[..len]), Err(AudioError::Truncated), "at {len}");
        }
    }
    assert_eq!(read(&MP3[..MP3.len() / 2]), Err(AudioError::Truncated));
    let format = PcmFormat { rate: 16_000, width: 2, channels: 2 };
    assert_eq!(Recording::from_pcm(vec![0; 6], format), Err(AudioError::Truncated));
}

#[test]
fn what_cannot_be_read_is_named() {
    let minutes = |count: usize| wav(1, 8, 1, 4000, &vec![128; count * 60 * 4000], u32::MAX);
    assert_eq!(Recording::from_file(minutes(20)).unwrap().duration(), Some(MAX_DURATION));
    let cases: [(&[u8], &str); 11] = [
        (b"", "is empty"),
        (b"turn on the light", "unknown format; use a WAV, FLAC or MP3"),
        (b"OggS\0\x02\0\0", "is Ogg (Opus or Vorbis), which is not supported"),
        (b"\x1a\x45\xdf\xa3\x9f", "is WebM"),
        (b"\0\0\0\x1cftypM4A ", "is MP4 or M4A"),
        (&wav(0x11, 4, 2, 8000, &[0; 8], 8), "is a compressed WAV"),
        (&wav(1, 16, 1, 100, &[0; 8], 8), "100 Hz, which must be from 4000 to 384000"),
        (&wav(1, 16, 64, 8000, &[], 0), "64 channels"),
        (&wav(3, 32, 1, 8000, &f32::NAN.to_le_bytes(), 4), "not numbers"),
        (&minutes(21), "longer than 20 minutes"),
        (b"ID3\x04\0\0\0\0\0\0 and then no music", "has no whole frame"),
    ];
    for (file, expected) in cases {
        let message = read(file).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    let format = PcmFormat { rate: 16_000, width: 2, channels: 1 };
    assert_eq!(format.check(2 * 16_000 * 1201), Err(AudioError::TooLong));
    assert_eq!(PcmFormat { width: 0, ..format }.check(0), Err(AudioError::Width(0)));
    assert_eq!(PcmFormat { channels: 0, ..format }.check(0), Err(AudioError::Channels(0)));
}

#[test]
fn a_stream_that_states_no_length_is_stopped_at_the_limit() {
    // A silent frame of 72 ms: 8 kbit/s of mono at 8 kHz.
    let frame = [&[0xff, 0xe3, 0x18, 0xc0][..], &[0; 68]].concat();
    let recording = Recording::from_file(frame.repeat(17_000)).unwrap();
    assert_eq!(recording.duration(), None);
    let cancel = CancelToken::default();
    assert_eq!(recording.decode(8000, &cancel), Err(AudioError::TooLong));
    cancel.cancel();
    assert_eq!(recording.decode(8000, &cancel), Err(AudioError::Cancelled));
}

#[test]
fn floats_of_any_scale_come_into_range_and_written_ones_are_clipped() {
    let data = [16_384f32, -32_768.0].map(f32::to_le_bytes).concat();
    assert_eq!(read(&wav(3, 32, 1, 16_000, &data, 8)).unwrap(), [0.5, -1.0]);
    assert_eq!(to_pcm(&[2.0, -2.0, f32::NAN]), [0xff, 0x7f, 0, 0x80, 0, 0]);
}

#[test]
fn text_and_images_that_begin_alike_are_not_audio() {
    let others: [&[u8]; 6] =
        [b"RIFF or WAVE?", b"fLaC files", b"ID3 tags", b"\xff\xfeh\0i\0", b"\xff\xd8\xff\xe0", b"\0\0\0\x18ftypheic"];
    assert!(!others.into_iter().any(is_audio));
    assert!([FLAC, MP3, &to_wav(&[], 8000)[..20], b"OggS\0"].into_iter().all(is_audio));
}

#[test]
fn damaged_files_give_samples_in_range_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    for file in [&to_wav(&[0.3; 500], 16_000)[..], FLAC, MP3] {
        for _ in 0..150 {
            let mut file = file.to_vec();
            let reach = if random.bool() { 64 } else { file.len() };
            (0..random.usize(1..4)).for_each(|_| file[random.usize(..reach)] = random.u8(..));
            assert!(read(&file).unwrap_or_default().iter().all(|sample| sample.abs() <= 1.0));
        }
    }
}
