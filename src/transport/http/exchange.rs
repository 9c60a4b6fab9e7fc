//! Runs a request, and sends its events as one response, whole or streamed.
//!
//! When a client hangs up, the handler or the body is dropped, and with it the ticket, which cancels the request.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{Stream, StreamExt, stream};
use serde_json::Value;
use tokio::time::timeout;

use super::{Failure, Outcome, json_response};
use crate::api::{Chunk, Completion, Error, ErrorKind, Event, Reply, Request};
use crate::scheduler::{Scheduler, Ticket};

/// The longest that a stream is silent. Node's `fetch` gives up after 300 s, and proxies after 60 s or less.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// What these APIs count as a success.
pub struct Answer {
    pub completion: Completion,
    /// Unknown for a schema reply or a tool call that the token limit cut short.
    pub ttft: Option<Duration>,
}

impl Answer {
    fn new(outcome: Result<Reply, Error>) -> Result<Self, Failure> {
        match outcome {
            Ok(Reply { output, ttft_ms, .. }) => {
                Ok(Self { completion: output.into_completion(), ttft: Some(Duration::from_millis(ttft_ms)) })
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

    fn whole(&mut self, answer: Answer) -> Value;

    /// What a stream starts with.
    fn opening(&mut self) -> String {
        String::new()
    }

    /// A sign of life that the API's clients pass over.
    fn heartbeat(&self) -> String;

    fn chunk(&mut self, chunk: Chunk) -> String;

    /// All of the answer that comes in no chunk.
    fn closing(&mut self, answer: Answer) -> String;

    fn failure(&mut self, failure: &Failure) -> String;
}

pub async fn run(scheduler: &Scheduler, request: Request, format: impl ReplyFormat) -> Outcome {
    let is_streamed = request.stream;
    let events = events_of(scheduler.submit(Request { streams_details: true, ..request }));
    if is_streamed { streamed(events, format).await } else { whole(events, format).await }
}

pub fn events_of(ticket: Ticket) -> impl Stream<Item = Event> + Unpin {
    Box::pin(stream::unfold(ticket, |mut ticket| async { Some((ticket.next().await?, ticket)) }))
}

/// Sends nothing before the end, however long that takes, so that the status is the true one.
async fn whole(mut events: impl Stream<Item = Event> + Unpin, mut format: impl ReplyFormat) -> Outcome {
    match events.next().await {
        Some(Event::Done(outcome)) => Ok(json_response(&format.whole(Answer::new(outcome)?))),
        _ => Err(Error::new(ErrorKind::Internal, "The request ended without an answer.").into()),
    }
}

/// The status waits one heartbeat for the first event, so that a refusal gets a status of its own.
async fn streamed<F: ReplyFormat>(
    events: impl Stream<Item = Event> + Unpin + Send + 'static,
    mut format: F,
) -> Outcome {
    let mut beats = Box::pin(with_silences(events));
    let first = beats.next().await;
    if let Some(Some(Event::Done(Err(error @ Error { at_limit: None, .. })))) = first {
        return Err(error.into());
    }
    let opening = stream::once(ready(format.opening()));
    let rest = stream::iter(first).chain(beats).map(move |beat| match beat {
        // These routes ask for no speech.
        None | Some(Event::Audio { .. }) => format.heartbeat(),
        Some(Event::Chunk { chunk, .. }) => format.chunk(chunk),
        Some(Event::Done(outcome)) => match Answer::new(outcome) {
            Ok(answer) => format.closing(answer),
            Err(failure) => format.failure(&failure),
        },
    });
    let headers = [(header::CONTENT_TYPE, F::STREAM_TYPE), (header::CACHE_CONTROL, "no-cache")];
    Ok((headers, Body::from_stream(opening.chain(rest).map(Ok::<_, Infallible>))).into_response())
}

/// The events, with `None` after each [`HEARTBEAT`] that had none.
pub fn with_silences(events: impl Stream<Item = Event> + Unpin) -> impl Stream<Item = Option<Event>> {
    stream::unfold(events, |mut events| async {
        match timeout(HEARTBEAT, events.next()).await {
            Ok(event) => Some((Some(event?), events)),
            Err(_) => Some((None, events)),
        }
    })
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;
    use tokio::time::{Instant, sleep};

    use super::super::ollama::{Ollama, Route};
    use super::super::openai::{ChatReply, ResponseReply, TextReply};
    use super::*;

    const LONG_WAIT: Duration = Duration::from_secs(400);

    /// Of the whole response, and of the stream.
    fn final_objects(mut format: impl ReplyFormat, completion: &Completion) -> [Value; 2] {
        let answer = || Answer { completion: completion.clone(), ttft: None };
        let closing = format.closing(answer());
        let last = closing.lines().rev().find_map(|line| serde_json::from_str(line.trim_start_matches("data: ")).ok());
        let last: Value = last.unwrap();
        [format.whole(answer()), last.get("response").filter(|inner| inner.is_object()).unwrap_or(&last).clone()]
    }

    #[test]
    fn every_final_object_has_the_dropped_turns_and_the_confidence_if_there_are_any() {
        for (dropped_turns, confidence) in [(Some(2), Some(0.25)), (None, None)] {
            let completion = &Completion { dropped_turns, confidence, ..Completion::default() };
            let ollama = [Route::Chat, Route::Generate].map(|route| final_objects(Ollama::new(route, "m"), completion));
            let bodies = [false, true].map(|usage| serde_json::json!({ "stream_options": { "include_usage": usage } }));
            let chat = bodies.each_ref().map(|body| final_objects(ChatReply::new("m", body), completion));
            let text = bodies.each_ref().map(|body| final_objects(TextReply::new("m", body), completion));
            let response = [final_objects(ResponseReply::new("m", &Value::Null), completion)];
            for object in ollama.iter().chain(&chat).chain(&text).chain(&response).flatten() {
                assert_eq!(object.get("dropped_turns"), dropped_turns.map(Value::from).as_ref(), "{object}");
                assert_eq!(object.get("confidence"), confidence.map(Value::from).as_ref(), "{object}");
            }
        }
    }

    fn busy_after(wait: Duration) -> impl Stream<Item = Event> + Unpin + Send {
        Box::pin(stream::once(async move {
            sleep(wait).await;
            Event::Done(Err(Error::new(ErrorKind::Busy, "Too busy.")))
        }))
    }

    /// Checks that no silence is longer than 20 s, and returns the stream's last piece before its error.
    async fn sign_of_life(format: impl ReplyFormat) -> String {
        let mut heard = Instant::now();
        let mut body = streamed(busy_after(LONG_WAIT), format).await.unwrap().into_body().into_data_stream();
        let mut pieces = Vec::new();
        while let Some(piece) = body.next().await {
            let piece = String::from_utf8(piece.unwrap().into()).unwrap();
            if !piece.is_empty() {
                assert!(std::mem::replace(&mut heard, Instant::now()).elapsed() < Duration::from_secs(20));
                pieces.push(piece);
            }
        }
        assert!(pieces.pop().unwrap().contains("Too busy."));
        pieces.pop().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_waits_gets_its_headers_and_then_signs_of_life() {
        let line: Value = serde_json::from_str(&sign_of_life(Ollama::new(Route::Chat, "m")).await).unwrap();
        assert!(line["message"]["content"] == "" && line["done"] == false, "{line}");
        for comment in [
            sign_of_life(ChatReply::new("m", &Value::Null)).await,
            sign_of_life(TextReply::new("m", &Value::Null)).await,
            sign_of_life(ResponseReply::new("m", &Value::Null)).await,
        ] {
            assert!(comment.starts_with(':') && comment.ends_with("\n\n"), "{comment:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_error_has_its_status_if_it_comes_soon_or_nothing_is_streamed() {
        let format = || Ollama::new(Route::Chat, "m");
        let outcomes =
            [streamed(busy_after(HEARTBEAT / 2), format()).await, whole(busy_after(LONG_WAIT), format()).await];
        assert_eq!(outcomes.map(|outcome| outcome.unwrap_err().status), [StatusCode::SERVICE_UNAVAILABLE; 2]);
    }
}
