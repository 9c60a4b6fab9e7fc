//! `/v1/audio/transcriptions`.

use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use promptd_audio::Recording;
use promptd_util::suggest::quoted;
use serde_json::{Value, json};

use super::form::Form;
use crate::api::{Error, Output, Request, Segment, Task, Transcript, Transcription};
use crate::transport::http::fields::is_true;
use crate::transport::http::openai::sse;
use crate::transport::http::{Failure, Outcome, Shared, json_response};

#[derive(Clone, Copy)]
enum Format {
    Json,
    VerboseJson,
    Text,
    Srt,
    Vtt,
    Events,
}

pub async fn create(State(app): Shared, headers: HeaderMap, body: Body) -> Outcome {
    let (request, format) = translate(Form::read(&headers, body, app.scheduler.memory()).await?)?;
    let request = Request { model: super::model(&app, request.model.as_deref())?, ..request };
    match app.scheduler.submit(request).outcome().await?.output {
        Output::Transcript(transcript) => Ok(respond(&transcript, format)),
        _ => Err(Error::fault().into()),
    }
}

fn translate(mut form: Form) -> Result<(Request, Format), Failure> {
    let format = match form.text("response_format")?.unwrap_or("json") {
        _ if is_true(&form.text("stream")?.into()) => Format::Events,
        "json" => Format::Json,
        "verbose_json" => Format::VerboseJson,
        "text" => Format::Text,
        "srt" => Format::Srt,
        "vtt" => Format::Vtt,
        other => return Err(Failure::unsupported(&format!("the response_format {}", quoted(other)))),
    };
    if form.text("timestamp_granularities[]")? == Some("word") {
        return Err(Failure::unsupported("the times of words"));
    }
    let file = form.file("file").ok_or_else(|| Failure::bad("The form has no field \"file\"."))?;
    let task = Task::Transcription(Transcription {
        recording: Recording::from_file(file).map_err(Error::from)?,
        language: form.text("language")?.map(str::to_owned),
        prompt: form.text("prompt")?.map(str::to_owned),
    });
    Ok((Request { model: form.text("model")?.map(str::to_owned), ..Request::new(task) }, format))
}

/// Of a form whose boundary is `b`.
#[cfg(any(test, feature = "fuzzing"))]
pub fn request_in(payload: &[u8]) -> Option<Request> {
    let form = futures_util::FutureExt::now_or_never(Form::parse(payload.into(), "b".into())).expect("it never waits");
    Some(translate(form.ok()?).ok()?.0)
}

fn respond(transcript: &Transcript, format: Format) -> Response {
    let Transcript { text, language, segments, audio_ms, .. } = transcript;
    let seconds = *audio_ms as f64 / 1000.0;
    let usage = json!({ "type": "duration", "seconds": seconds.ceil() as u64 });
    let (content_type, body) = match format {
        Format::Json => return json_response(&json!({ "text": text, "usage": usage })),
        Format::VerboseJson => {
            let segment = |(id, Segment { start, end, text }): (usize, &Segment)| json!({ "id": id, "start": start.as_secs_f64(), "end": end.as_secs_f64(), "text": text });
            return json_response(&json!({
                "task": "transcribe",
                "language": language.as_deref().unwrap_or_default(),
                "duration": seconds,
                "text": text,
                "segments": segments.iter().enumerate().map(segment).collect::<Value>(),
                "usage": usage,
            }));
        }
        Format::Text => ("text/plain; charset=utf-8", format!("{text}\n")),
        Format::Srt => ("text/plain; charset=utf-8", cues(segments, ',', str::to_owned)),
        Format::Vtt => {
            let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            ("text/vtt; charset=utf-8", format!("WEBVTT\n\n{}", cues(segments, '.', escaped)))
        }
        Format::Events => {
            let delta = sse::event(json!({ "type": "transcript.text.delta", "delta": text }));
            (sse::CONTENT_TYPE, delta + &sse::event(json!({ "type": "transcript.text.done", "text": text })))
        }
    };
    ([(header::CONTENT_TYPE, content_type)], body).into_response()
}

/// Subtitles. The two formats differ in the mark before a time's milliseconds.
fn cues(segments: &[Segment], mark: char, spelled: impl Fn(&str) -> String) -> String {
    let time = |at: Duration| {
        let seconds = at.as_secs();
        format!("{:02}:{:02}:{:02}{mark}{:03}", seconds / 3600, seconds / 60 % 60, seconds % 60, at.subsec_millis())
    };
    let cue = |(number, Segment { start, end, text }): (usize, &Segment)| {
        format!("{number}\n{} --> {}\n{}\n\n", time(*start), time(*end), spelled(&text.replace(['\r', '\n'], " ")))
    };
    (1..).zip(segments).map(cue).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cue_has_its_number_its_times_and_one_line() {
        let [start, end] = [59_999, 3_723_004].map(Duration::from_millis);
        let segments = [Segment { start, end, text: "On.\n\nOff.".into() }];
        assert_eq!(cues(&segments, ',', str::to_owned), "1\n00:00:59,999 --> 01:02:03,004\nOn.  Off.\n\n");
    }
}
