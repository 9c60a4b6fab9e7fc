//! Runs a request, and sends its events as one response, whole or streamed.
//!
//! When a client hangs up, the handler or the body is dropped, and with it the ticket, which cancels the request.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::{Failure, Outcome, json_response};
use crate::api::{Completion, Error, ErrorKind, Event, Output, Reply, Request};
use crate::scheduler::Scheduler;

/// What these APIs count as a success.
pub struct Answer {
    pub completion: Completion,
    /// Unknown for a schema reply or a tool call that the token limit cut short.
    pub ttft: Option<Duration>,
}

impl Answer {
    fn new(outcome: Result<Reply, Error>) -> Result<Self, Failure> {
        match outcome {
            Ok(Reply { output: Output::Chat(completion), ttft_ms, .. }) => {
                Ok(Self { completion, ttft: Some(Duration::from_millis(ttft_ms)) })
            }
            Err(Error { at_limit: Some(completion), .. }) => Ok(Self { completion: *completion, ttft: None }),
            Err(error) => Err(error.into()),
        }
    }
}

/// Adds to a response's final object what neither API has a field for.
pub fn with_extras(mut object: Value, completion: &Completion) -> Value {
    if let Some(turns) = completion.dropped_turns {
        object["dropped_turns"] = turns.into();
    }
    if let Some(confidence) = completion.confidence {
        object["confidence"] = confidence.into();
    }
    object
}

/// How one API words a response.
pub trait ReplyFormat: Send + 'static {
    const STREAM_TYPE: &str;

    fn whole(&self, answer: Answer) -> Value;

    /// What a stream starts with.
    fn opening(&self) -> String;

    fn text(&self, text: &str) -> String;

    /// All of the answer but its text, which has been sent.
    fn closing(&self, answer: Answer) -> String;

    fn failure(&self, failure: &Failure) -> String;
}

/// The status waits for the first event, so that whatever fails before any text gets a status of its own.
pub async fn run<F: ReplyFormat>(scheduler: &Scheduler, request: Request, format: F) -> Outcome {
    let is_streamed = request.stream;
    let mut ticket = scheduler.submit(request);
    let first = match ticket.next().await {
        Some(Event::Chunk { text, .. }) => format.text(&text),
        Some(Event::Done(outcome)) if is_streamed => format.closing(Answer::new(outcome)?),
        Some(Event::Done(outcome)) => return Ok(json_response(&format.whole(Answer::new(outcome)?))),
        None => return Err(Error::new(ErrorKind::Internal, "The request ended without an answer.").into()),
    };
    let start = stream::once(ready(format.opening() + &first));
    let events = stream::unfold(ticket, |mut ticket| async { Some((ticket.next().await?, ticket)) });
    let rest = events.map(move |event| match event {
        Event::Chunk { text, .. } => format.text(&text),
        Event::Done(outcome) => match Answer::new(outcome) {
            Ok(answer) => format.closing(answer),
            Err(failure) => format.failure(&failure),
        },
    });
    let headers = [(header::CONTENT_TYPE, F::STREAM_TYPE), (header::CACHE_CONTROL, "no-cache")];
    Ok((headers, Body::from_stream(start.chain(rest).map(Ok::<_, Infallible>))).into_response())
}

#[cfg(test)]
mod tests {
    use super::super::ollama::{Ollama, Route};
    use super::super::openai::OpenAi;
    use super::*;

    /// Of the whole response, and of the stream.
    fn final_objects(format: impl ReplyFormat, completion: &Completion) -> [Value; 2] {
        let answer = || Answer { completion: completion.clone(), ttft: None };
        let closing = format.closing(answer());
        let last = closing.lines().rev().find_map(|line| serde_json::from_str(line.trim_start_matches("data: ")).ok());
        [format.whole(answer()), last.unwrap()]
    }

    #[test]
    fn every_final_object_has_the_dropped_turns_and_the_confidence_if_there_are_any() {
        for (dropped_turns, confidence) in [(Some(2), Some(0.25)), (None, None)] {
            let completion = &Completion { dropped_turns, confidence, ..Completion::default() };
            let ollama = [Route::Chat, Route::Generate].map(|route| final_objects(Ollama::new(route, "m"), completion));
            let openai = [false, true].map(|with_usage| final_objects(OpenAi::new("m", with_usage), completion));
            for object in ollama.iter().chain(&openai).flatten() {
                assert_eq!(object.get("dropped_turns"), dropped_turns.map(Value::from).as_ref(), "{object}");
                assert_eq!(object.get("confidence"), confidence.map(Value::from).as_ref(), "{object}");
            }
        }
    }
}
