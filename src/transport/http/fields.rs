//! Turns a body into the fields of a request. What promptd has no use for is dropped, and the rest is left for
//! [`Request::from_fields`] to judge.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use super::{App, Failure};
use crate::api::{MAX_TEXT_BYTES, Request, check_json_size, check_size, unpadded};
use crate::config::Model;

/// For a client to send a whole body.
const BODY_LIMIT: Duration = Duration::from_secs(30);

/// The bodies that may be read beyond the limit for text at one time. Others wait.
static LARGE_BODIES: Semaphore = Semaphore::const_new(4);

/// A JSON object. `Content-Type` is not looked at, since `curl -d` sends the wrong one.
pub async fn read_body(body: Body) -> Result<Value, Failure> {
    let late = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "timeout", "The request took too long to arrive.");
    parse(&tokio::time::timeout(BODY_LIMIT, collect(body)).await.map_err(late)??)
}

pub fn parse(bytes: &[u8]) -> Result<Value, Failure> {
    check_json_size(bytes)?;
    match serde_json::from_slice(unpadded(bytes)) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err(Failure::bad("The request must be a JSON object.")),
        Err(error) => Err(Failure::bad(format!("The request is not valid JSON: {error}."))),
    }
}

async fn collect(body: Body) -> Result<Vec<u8>, Failure> {
    check_size(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    let (mut pieces, mut bytes, mut turn) = (body.into_data_stream(), Vec::new(), None);
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|_| Failure::bad("The request broke off before its end."))?;
        check_size(bytes.len() + piece.len())?;
        if bytes.len() > MAX_TEXT_BYTES && turn.is_none() {
            turn = LARGE_BODIES.acquire().await.ok();
        }
        bytes.extend_from_slice(&piece);
    }
    Ok(bytes)
}

/// The model that `name`, a field of a body, asks for.
pub fn model(app: &App, name: &Value) -> Result<Model, Failure> {
    if !name.is_null() && !name.is_string() {
        return Err(Failure::bad("The field \"model\" must be a string."));
    }
    Ok(app.model(name.as_str())?)
}

/// Checks `fields`, an object in which `null` means absent.
pub fn request(fields: &Value) -> Result<Request, Failure> {
    Request::from_fields(fields.as_object().unwrap_or(&Map::new())).map_err(|refusal| refusal.error.into())
}

/// Clients send these for a field that they do not use.
pub fn is_unset(value: &Value) -> bool {
    value.is_null() || value == "" || value == false || value.as_array().is_some_and(Vec::is_empty)
}

pub fn if_set(value: &Value) -> &Value {
    if is_unset(value) { &Value::Null } else { value }
}

/// A negative count or seed asks for the default.
pub fn unless_negative(value: &Value) -> &Value {
    if value.as_f64().is_some_and(|number| number < 0.0) { &Value::Null } else { value }
}

pub fn refuse_if_set(object: &Value, names: &[&str]) -> Result<(), Failure> {
    match names.iter().find(|name| !is_unset(&object[name])) {
        Some(name) => Err(Failure::unsupported(&format!("the field \"{name}\""))),
        None => Ok(()),
    }
}

/// What JSON mode asks for.
pub fn any_object() -> Value {
    json!({ "type": "object", "additionalProperties": true })
}

/// Messages in the style of either API.
pub fn messages(list: &Value) -> Result<Value, Failure> {
    for message in list.as_array().into_iter().flatten() {
        refuse_if_set(message, &["function_call"])?;
    }
    Ok(each(list, message))
}

fn message(given: &Value) -> Value {
    let role = given["role"].as_str().map(str::to_ascii_lowercase);
    let content = match &given["content"] {
        // Ollama's clients leave out content that is empty.
        Value::Null => "".into(),
        content => {
            each(content, |part| pick(part, &["type", if part["type"] == "image_url" { "image_url" } else { "text" }]))
        }
    };
    let calls = each(if_set(&given["tool_calls"]), |call| function(call, &["name", "arguments"]));
    let mut message = json!({ "role": role, "content": content, "tool_calls": calls });
    if !is_unset(&given["images"]) {
        message["images"] = given["images"].clone();
    }
    if role.as_deref() == Some("tool") {
        message["tool_call_id"] = given["tool_call_id"].clone();
        message["name"] = given[if is_unset(&given["tool_name"]) { "name" } else { "tool_name" }].clone();
    }
    message
}

pub fn tools(list: &Value) -> Value {
    each(if_set(list), |tool| function(tool, &["name", "description", "parameters"]))
}

/// A tool or a call, with only these members of its function.
fn function(wrapper: &Value, members: &[&str]) -> Value {
    json!({ "type": if_set(&wrapper["type"]), "id": wrapper["id"], "function": pick(&wrapper["function"], members) })
}

fn pick(object: &Value, names: &[&str]) -> Value {
    names.iter().map(|&name| (name, object[name].clone())).collect()
}

/// Converts the objects in a list. Anything else stays as it is.
fn each(list: &Value, convert: impl Fn(&Value) -> Value) -> Value {
    match list {
        Value::Array(items) => {
            items.iter().map(|item| if item.is_object() { convert(item) } else { item.clone() }).collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use futures_util::stream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_body_that_stalls_or_never_ends_is_refused() {
        let stalled = Body::from_stream(stream::pending::<io::Result<&str>>());
        assert_eq!(read_body(stalled).await.unwrap_err().status, StatusCode::REQUEST_TIMEOUT);
        let endless = Body::from_stream(stream::repeat_with(|| io::Result::Ok(" ".repeat(1000))));
        assert_eq!(read_body(endless).await.unwrap_err().status, StatusCode::PAYLOAD_TOO_LARGE);
    }

    #[test]
    fn messages_keep_only_what_a_request_knows() {
        let given = json!([
            { "role": "User", "name": "ann", "images": [], "content": [{ "type": "text", "text": "Hi", "cache": 1 }] },
            { "role": "assistant", "thinking": "Hm.", "refusal": null, "tool_calls": [] },
            { "role": "tool", "tool_name": "clock", "content": "noon" },
        ]);
        let expected = json!([
            { "role": "user", "content": [{ "type": "text", "text": "Hi" }], "tool_calls": null },
            { "role": "assistant", "content": "", "tool_calls": null },
            { "role": "tool", "content": "noon", "tool_calls": null, "tool_call_id": null, "name": "clock" },
        ]);
        assert_eq!(messages(&given), Ok(expected));
    }
}
