//! `/v1/audio/speech`. The response begins with the first sentence.

use std::future::ready;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use promptd_audio::wav_stream_header;
use promptd_util::suggest::quoted;
use promptd_voice::SPEEDS;
use serde_json::Value;

use crate::api::{Error, ModelKind, Style, VoiceChoice};
use crate::scheduler::Speaker;
use crate::transport::http::fields::{is_unset, number};
use crate::transport::http::{App, Failure, Outcome, Shared, body};

/// Raw samples have no header to tell theirs, and clients take them to have OpenAI's.
const PCM_RATE: u32 = 24_000;

/// Each stands for the default, unless a voice or a speaker has the name.
const OPENAI_VOICES: [&str; 13] =
    ["alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage", "shimmer", "verse"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Wav,
    Pcm,
}

pub async fn create(State(app): Shared, body: Body) -> Outcome {
    let (mut speaker, format) = translate(&app, body::read(body, app.scheduler.memory()).await?)?;
    let (_, first) = speaker.next().await.ok_or_else(Error::fault)??;
    let headers = [(header::CONTENT_TYPE, if format == Format::Wav { "audio/wav" } else { "audio/pcm" })];
    let opening = match format {
        Format::Wav if speaker.is_done() => return Ok((headers, first.to_wav()).into_response()),
        Format::Wav => [wav_stream_header(first.rate), first.pcm].concat(),
        Format::Pcm => first.pcm,
    };
    // An error breaks the response off, which a client cannot take for its end.
    let rest = stream::unfold(speaker, |mut speaker| async {
        Some((speaker.next().await?.map(|(_, sound)| sound.pcm), speaker))
    });
    Ok((headers, Body::from_stream(stream::once(ready(Ok(opening))).chain(rest))).into_response())
}

fn translate(app: &App, body: Value) -> Result<(Speaker, Format), Failure> {
    let text = |name: &str| match &body[name] {
        Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.trim().is_empty())),
        Value::Null => Ok(None),
        _ => Err(Failure::bad(format!("The field \"{name}\" must be a string."))),
    };
    let input = text("input")?.ok_or_else(|| Failure::bad("The request has no input to speak."))?;
    let format = match text("response_format")? {
        None | Some("wav") => Format::Wav,
        Some("pcm") => Format::Pcm,
        Some(other) => {
            return Err(Failure::unsupported(&format!("the response_format {}, but only wav and pcm", quoted(other))));
        }
    };
    if text("stream_format")?.is_some_and(|format| format != "audio") {
        return Err(Failure::unsupported("a stream_format other than audio"));
    }
    let mut choice = choose(app, text("model")?, text("voice")?)?;
    choice.style.speed = speed(&body["speed"])?;
    choice.style.rate = (format == Format::Pcm).then_some(PCM_RATE);
    let mut speaker = app.scheduler.speaker(choice, 0)?;
    speaker.push(input)?;
    speaker.finish();
    Ok((speaker, format))
}

/// `voice` is a configured voice, or else one of the model's speakers.
fn choose(app: &App, model: Option<&str>, voice: Option<&str>) -> Result<VoiceChoice, Error> {
    let model = super::model(app, model)?;
    let voices = app.scheduler.models_of(ModelKind::Voice);
    let chosen = voices.iter().find(|(name, _)| model.as_ref().is_none_or(|model| model == name));
    let Some((voice, (_, abilities))) = voice.zip(chosen) else {
        return Ok(VoiceChoice { model, ..VoiceChoice::default() });
    };
    let is_meant = |name: &String| name.eq_ignore_ascii_case(voice);
    let (model, speaker) = match voices.iter().find(|(name, _)| is_meant(name)) {
        Some((name, _)) => (Some(name.clone()), None),
        None if OPENAI_VOICES.contains(&voice) && !abilities.speakers.iter().any(is_meant) => (model, None),
        None => (model, Some(voice.to_owned())),
    };
    Ok(VoiceChoice { model, language: None, style: Style { speaker, ..Style::default() } })
}

fn speed(value: &Value) -> Result<Option<f32>, Failure> {
    match number(value).map(|speed| speed as f32).filter(|speed| SPEEDS.contains(speed)) {
        None if !is_unset(value) => Err(Failure::bad(format!(
            "The field \"speed\" must be a number from {} to {}.",
            SPEEDS.start(),
            SPEEDS.end()
        ))),
        speed => Ok(speed),
    }
}
