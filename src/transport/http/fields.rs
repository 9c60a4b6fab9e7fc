//! Turns a body into the fields of a request. What promptd has no use for is dropped, and the rest is left for
//! [`Request::from_fields`] to judge.
//!
//! Values are moved and never copied, since the memory for parsing has room for one tree. `json!` would copy.

use serde_json::{Map, Value, json};

use super::{App, Failure};
use crate::api::{Attachments, Request, as_flag, as_number};
use crate::config::Model;

/// The model that `name`, a field of a body, asks for.
pub fn model(app: &App, name: &Value) -> Result<Model, Failure> {
    if !name.is_null() && !name.is_string() {
        return Err(Failure::bad("The field \"model\" must be a string."));
    }
    Ok(app.model(name.as_str())?)
}

/// The model that answers a `body`, which its reply must name before the request has been read.
pub fn answering_model(app: &App, body: &Value) -> Result<Model, Failure> {
    let turns = [&body["messages"], &body["input"]].into_iter().filter_map(Value::as_array).flatten();
    let has_images = |turn: &Value| {
        let mut parts = [&turn["content"], &turn["output"]].into_iter().filter_map(Value::as_array).flatten();
        !is_unset(&turn["images"]) || parts.any(|part| !part["image_url"].is_null())
    };
    let is_unnamed = body["model"].is_null() || body["model"] == "";
    if is_unnamed && turns.chain([body]).any(has_images) {
        return Ok(app.scheduler.vision_model()?);
    }
    model(app, &body["model"])
}

/// Checks `fields`, an object in which `null` means absent.
pub fn request(fields: &Value) -> Result<Request, Failure> {
    Ok(Request::from_fields(fields.as_object().unwrap_or(&Map::new()), Attachments::default())?)
}

/// Moves a member out of `object`. One that is not there is `null`.
pub fn take(object: &mut Value, name: &str) -> Value {
    object.get_mut(name).map(Value::take).unwrap_or_default()
}

/// Takes the first of `names` that `object` has a value for.
pub fn take_first(object: &mut Value, names: &[&str]) -> Value {
    names.iter().map(|name| take(object, name)).find(|value| !value.is_null()).unwrap_or_default()
}

/// Clients send these for a field that they do not use.
pub fn is_unset(value: &Value) -> bool {
    value.is_null() || value == "" || value == false || value.as_array().is_some_and(Vec::is_empty)
}

pub fn is_true(value: &Value) -> bool {
    as_flag(value) == Some(true)
}

pub fn is_false(value: &Value) -> bool {
    as_flag(value) == Some(false)
}

pub fn number(value: &Value) -> Option<f64> {
    as_number(value)?.as_f64()
}

pub fn if_set(value: Value) -> Value {
    if is_unset(&value) { Value::Null } else { value }
}

/// A negative count or seed asks for the default.
pub fn unless_negative(value: Value) -> Value {
    if number(&value).is_some_and(|number| number < 0.0) { Value::Null } else { value }
}

/// What JSON mode asks for.
pub fn any_object() -> Value {
    json!({ "type": "object", "additionalProperties": true })
}
