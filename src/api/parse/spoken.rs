//! The fields about speech: `audio` to hear, `speak`, and `stream: "sentences"`.

use promptd_audio::{Recording, is_audio};
use serde_json::Value;

use super::fields::Fields;
use super::{bad, base64, read_name};
use crate::api::{Error, ErrorKind, Spoken, Style, Transcription, VoiceChoice};

const BY_SENTENCE: &str = "sentences";
/// Less than a WAV's header is a word that happens to start as one.
const LEAST_BARE_DIGITS: usize = 56;

/// `file` is audio that the transport carried as bytes.
pub fn read(fields: &Fields, file: Option<&[u8]>) -> Result<Spoken, Error> {
    let language = read_name(fields, "language")?.filter(|language| !language.trim().is_empty());
    let file = file.map(<[u8]>::to_vec).map(Ok).or(fields.text("audio")?.map(from_base64)).transpose()?;
    let recording = file.map(Recording::from_file).transpose()?;
    let voice = VoiceChoice {
        model: read_name(fields, "voice")?,
        language: language.clone(),
        style: Style { speaker: read_name(fields, "speaker")?, ..Style::default() },
    };
    Ok(Spoken {
        audio: recording.map(|recording| Transcription { recording, language, prompt: None }),
        voice: (fields.flag("speak")? == Some(true)).then_some(voice),
        by_sentence: fields
            .get("stream")
            .and_then(Value::as_str)
            .is_some_and(|it| it.trim().eq_ignore_ascii_case(BY_SENTENCE)),
    })
}

pub fn is_streamed(fields: &Fields, spoken: &Spoken) -> Result<bool, Error> {
    let wrong = |_| bad(format!("The field \"stream\" must be true, false or \"{BY_SENTENCE}\"."));
    Ok(spoken.by_sentence || fields.flag("stream").map_err(wrong)? == Some(true))
}

/// Takes base64 as any tool writes it, also in a data URL.
pub fn from_base64(text: &str) -> Result<Vec<u8>, Error> {
    if base64::is_link(text) {
        let message = "The audio is a link, and promptd fetches nothing, so send the file in base64.";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    base64::decode(text).ok_or_else(|| bad("The audio is not valid base64, or is truncated."))
}

/// The payload, if it is one audio file in base64 or in a data URL.
pub fn bare_base64(payload: &[u8]) -> Option<&str> {
    base64::bare(payload, "audio/", is_audio).filter(|text| text.len() >= LEAST_BARE_DIGITS)
}
