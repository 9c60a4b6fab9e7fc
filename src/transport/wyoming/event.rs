//! The events that a client sends.

use promptd_audio::PcmFormat;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::frame::Head;
use crate::api::{Error, ErrorKind, Style, VoiceChoice};

#[derive(Debug, PartialEq)]
pub enum Inbound {
    Describe,
    /// With a text to repeat.
    Ping(Option<String>),
    Transcribe(Transcribe),
    AudioStart(PcmFormat),
    AudioChunk(PcmFormat),
    AudioStop,
    Synthesize(String, VoiceChoice),
    SynthesizeStart(VoiceChoice),
    SynthesizeChunk(String),
    SynthesizeStop,
    /// The protocol has them ignored.
    Unknown,
}

/// Settings for the audio that follows.
#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct Transcribe {
    /// The model's.
    pub name: Option<String>,
    pub language: Option<String>,
    /// Names to expect.
    pub transcript_names: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Format {
    rate: u32,
    width: usize,
    channels: usize,
}

#[derive(Deserialize)]
struct Text {
    text: Option<String>,
    voice: Option<Voice>,
}

#[derive(Default, Deserialize)]
struct Voice {
    name: Option<String>,
    language: Option<String>,
    speaker: Option<String>,
}

impl Inbound {
    pub fn read(Head { kind, data }: Head) -> Result<Self, Error> {
        let data = Value::Object(data.unwrap_or_default());
        let format = || parse(&kind, &data).map(|Format { rate, width, channels }| PcmFormat { rate, width, channels });
        let text = || parse::<Text>(&kind, &data);
        Ok(match &*kind {
            "describe" => Self::Describe,
            "ping" => Self::Ping(text()?.text),
            "transcribe" => Self::Transcribe(parse(&kind, &data)?),
            "audio-start" => Self::AudioStart(format()?),
            "audio-chunk" => Self::AudioChunk(format()?),
            "audio-stop" => Self::AudioStop,
            "synthesize" => text().map(|it| Self::Synthesize(it.text.unwrap_or_default(), choice(it.voice)))?,
            "synthesize-start" => Self::SynthesizeStart(choice(text()?.voice)),
            "synthesize-chunk" => Self::SynthesizeChunk(text()?.text.unwrap_or_default()),
            "synthesize-stop" => Self::SynthesizeStop,
            _ => Self::Unknown,
        })
    }
}

fn parse<T: DeserializeOwned>(kind: &str, data: &Value) -> Result<T, Error> {
    T::deserialize(data)
        .map_err(|error| Error::new(ErrorKind::BadRequest, format!("The event {kind} is wrong: {error}.")))
}

fn choice(voice: Option<Voice>) -> VoiceChoice {
    let Voice { name, language, speaker } = voice.unwrap_or_default();
    let style = Style { speaker: if_set(speaker), ..Style::default() };
    VoiceChoice { model: if_set(name), language: if_set(language), style }
}

/// A form sends an empty name for none.
pub fn if_set(name: Option<String>) -> Option<String> {
    name.filter(|name| !name.trim().is_empty())
}
