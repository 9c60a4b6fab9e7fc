//! The target for all that comes before a voice's network.

use promptd_util::CancelToken;
use promptd_voice::{Sentences, VoiceConfig};

const MOST_PHONEMES: usize = 40;

/// A voice's JSON, a NUL, and a text to speak, which also arrives a character at a time.
pub fn voice(data: &[u8]) -> bool {
    let data = String::from_utf8_lossy(data);
    let (json, text) = data.split_once('\0').unwrap_or_default();
    let (mut stream, mut heard) = (Sentences::default(), String::new());
    for character in text.chars() {
        stream.push(character.encode_utf8(&mut [0; 4]));
        heard.extend(&mut stream);
    }
    stream.finish();
    heard.extend(stream);
    assert_eq!(heard, text);

    let Ok(config) = VoiceConfig::parse(json.as_bytes()) else { return false };
    std::hint::black_box((config.speakers(), config.speaker(text), config.language()));
    let is_spoken = |sentence: &String| {
        config.passes(sentence, MOST_PHONEMES, &CancelToken::default()).is_ok_and(|passes| !passes.is_empty())
    };
    // That would only fuzz another program.
    !config.needs_espeak() && Sentences::of(text).filter(is_spoken).count() > 0
}
