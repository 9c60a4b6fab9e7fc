//! Reads a request's body, within the limits of size, time and memory.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde_json::Value;

use super::Failure;
use crate::api::RequestMemory;
use crate::api::{check_json_size, check_size, parse_json, unpadded};

/// For a client to send a whole body.
const BODY_LIMIT: Duration = Duration::from_secs(30);

/// A JSON object, which the caller must drop before it next yields. `Content-Type` is not looked at, since `curl -d`
/// sends the wrong one.
pub async fn read(body: Body, memory: &RequestMemory) -> Result<Value, Failure> {
    parse(&read_bytes(body, memory).await?, memory)
}

pub async fn read_bytes(body: Body, memory: &RequestMemory) -> Result<Vec<u8>, Failure> {
    let late = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "timeout", "The request took too long to arrive.");
    tokio::time::timeout(BODY_LIMIT, collect(body, memory)).await.map_err(late)?
}

pub fn parse(bytes: &[u8], memory: &RequestMemory) -> Result<Value, Failure> {
    memory.make_room_to_parse(check_json_size(bytes)?)?;
    match parse_json(unpadded(bytes)) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(Failure::bad("The request must be a JSON object.")),
        Err(error) => Err(Failure::bad(format!("The request is not valid JSON: {error}."))),
    }
}

async fn collect(body: Body, memory: &RequestMemory) -> Result<Vec<u8>, Failure> {
    check_size(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    let mut pieces = body.into_data_stream();
    let mut upload = memory.begin_upload();
    let mut length = 0;
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|_| Failure::bad("The request broke off before its end."))?;
        length += piece.len();
        check_size(length)?;
        upload.append(&piece)?;
    }
    Ok(upload.finish()?)
}

#[cfg(test)]
mod tests {
    use std::io;

    use futures_util::stream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_body_that_stalls_or_never_ends_is_refused() {
        let memory = RequestMemory::new();
        let stalled = Body::from_stream(stream::pending::<io::Result<&str>>());
        assert_eq!(read(stalled, &memory).await.unwrap_err().status, StatusCode::REQUEST_TIMEOUT);
        let endless = Body::from_stream(stream::repeat_with(|| io::Result::Ok(" ".repeat(1000))));
        assert_eq!(read(endless, &memory).await.unwrap_err().status, StatusCode::PAYLOAD_TOO_LARGE);
    }
}
