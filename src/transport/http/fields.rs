//! Turns a body into the fields of a request. What promptd has no use for is dropped, and the rest is left for
//! [`Request::from_fields`] to judge.
//!
//! Values are moved and never copied, since the memory for parsing has room for one tree. `json!` would copy.

use serde_json::{Map, Value, json};

use super::{App, Failure};
use crate::api::{Request, as_flag, as_number, is_parts};
use crate::config::Model;

/// The model that `name`, a field of a body, asks for.
pub fn model(app: &App, name: &Value) -> Result<Model, Failure> {
    if !name.is_null() && !name.is_string() {
        return Err(Failure::bad("The field \"model\" must be a string."));
    }
    Ok(app.model(name.as_str())?)
}

/// Checks `fields`, an object in which `null` means absent.
pub fn request(fields: &Value) -> Result<Request, Failure> {
    Ok(Request::from_fields(fields.as_object().unwrap_or(&Map::new()), &[])?)
}

/// Moves a member out of `object`. One that is not there is `null`.
pub fn take(object: &mut Value, name: &str) -> Value {
    object.get_mut(name).map(Value::take).unwrap_or_default()
}

/// Clients send these for a field that they do not use.
pub fn is_unset(value: &Value) -> bool {
    value.is_null() || value == "" || value == false || value.as_array().is_some_and(Vec::is_empty)
}

pub fn is_true(value: &Value) -> bool {
    as_flag(value) == Some(true)
}

pub fn if_set(value: Value) -> Value {
    if is_unset(&value) { Value::Null } else { value }
}

/// A negative count or seed asks for the default.
pub fn unless_negative(value: Value) -> Value {
    if as_number(&value).and_then(|number| number.as_f64()).is_some_and(|number| number < 0.0) {
        Value::Null
    } else {
        value
    }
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
pub fn messages(list: Value) -> Result<Value, Failure> {
    for message in list.as_array().into_iter().flatten() {
        refuse_if_set(message, &["function_call"])?;
    }
    Ok(each(list, message))
}

fn message(mut given: Value) -> Value {
    let role = given["role"].as_str().map(str::to_ascii_lowercase);
    let mut message = json!({ "role": role });
    message["content"] = match take(&mut given, "content") {
        // Ollama's clients leave out content that is empty.
        Value::Null => "".into(),
        data if role.as_deref() == Some("tool") && !is_parts(&data) => data,
        content => each(content, part),
    };
    let calls = if_set(take(&mut given, "tool_calls"));
    message["tool_calls"] = each(calls, |call| function(call, &["name", "arguments"]));
    if !is_unset(&given["images"]) {
        message["images"] = take(&mut given, "images");
    }
    if role.as_deref() == Some("tool") {
        let name = if is_unset(&given["tool_name"]) { "name" } else { "tool_name" };
        message["tool_call_id"] = take(&mut given, "tool_call_id");
        message["name"] = take(&mut given, name);
    }
    message
}

fn part(given: Value) -> Value {
    let content = if given["type"] == "image_url" { "image_url" } else { "text" };
    keep(given, &["type", content])
}

pub fn tools(list: Value) -> Value {
    each(if_set(list), |tool| function(tool, &["name", "description", "parameters"]))
}

/// A tool or a call, with only these members of its function.
fn function(mut wrapper: Value, members: &[&str]) -> Value {
    let function = match take(&mut wrapper, "function") {
        function @ Value::Object(_) => keep(function, members),
        _ => json!({}),
    };
    wrapper["type"] = if_set(take(&mut wrapper, "type"));
    wrapper["function"] = function;
    keep(wrapper, &["type", "id", "function"])
}

fn keep(mut object: Value, names: &[&str]) -> Value {
    if let Value::Object(members) = &mut object {
        members.retain(|name, _| names.contains(&name.as_str()));
    }
    object
}

/// Converts the objects in a list. Anything else stays as it is.
fn each(mut list: Value, convert: impl Fn(Value) -> Value) -> Value {
    for item in list.as_array_mut().into_iter().flatten().filter(|item| item.is_object()) {
        *item = convert(item.take());
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(messages(given), Ok(expected));
    }
}
