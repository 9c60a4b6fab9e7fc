//! The target that reads audio.

use std::time::Duration;

use promptd_audio::{Recording, is_audio};
use promptd_recognizer::SAMPLE_RATE;
use promptd_util::CancelToken;

/// An audio file.
pub fn audio(data: &[u8]) -> bool {
    let Ok(recording) = Recording::from_file(data.to_vec()) else { return false };
    assert!(is_audio(data));
    // A long recording is no finding, and only slow.
    if recording.duration() > Some(Duration::from_secs(5)) {
        return false;
    }
    let samples = recording.decode(SAMPLE_RATE, &CancelToken::default());
    samples.inspect(|samples| assert!(samples.iter().all(|sample| sample.abs() <= 1.0))).is_ok()
}
