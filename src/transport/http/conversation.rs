//! Messages and tools in the style of any of the APIs, with only the members that a request knows.
//!
//! As in [`super::fields`], values are moved and never copied.

use serde_json::{Value, json};

use super::fields::{if_set, is_unset, take};
use crate::api::is_parts;

/// `system` is a text that came beside the list, and goes before it.
pub fn messages(system: Value, list: Value) -> Value {
    let mut list = each(list, message);
    if let Some(list) = list.as_array_mut().filter(|list| !list.is_empty() && !is_unset(&system)) {
        list.insert(0, new_message("system", each(system, part)));
    }
    list
}

pub fn new_message(role: &str, content: Value) -> Value {
    Value::from_iter([("role", role.into()), ("content", content)])
}

pub fn tools(list: Value) -> Value {
    each(if_set(list), |tool| function(tool, &["name", "description", "parameters"]))
}

fn message(mut given: Value) -> Value {
    let role = given["role"].as_str().map(str::to_ascii_lowercase);
    // `function` is OpenAI's older name for the role.
    let is_result = matches!(role.as_deref(), Some("tool" | "function"));
    let mut message = json!({ "role": if is_result { Some("tool") } else { role.as_deref() } });
    message["content"] = match take(&mut given, "content") {
        // Ollama's clients leave out content that is empty.
        Value::Null => "".into(),
        data if is_result && !is_parts(&data) && !has_input_parts(&data) => data,
        content => each(content, part),
    };
    let calls = match (if_set(take(&mut given, "tool_calls")), if_set(take(&mut given, "function_call"))) {
        (Value::Null, only @ Value::Object(_)) => vec![only].into(),
        (calls, _) => calls,
    };
    message["tool_calls"] = each(calls, |call| function(call, &["name", "arguments"]));
    if !is_unset(&given["images"]) {
        message["images"] = take(&mut given, "images");
    }
    if is_result {
        let name = if is_unset(&given["tool_name"]) { "name" } else { "tool_name" };
        message["tool_call_id"] = take(&mut given, "tool_call_id");
        message["name"] = take(&mut given, name);
    }
    message
}

/// Those of `/v1/responses`.
fn has_input_parts(content: &Value) -> bool {
    let is_part = |item: &Value| matches!(item["type"].as_str(), Some("input_text" | "input_image" | "input_file"));
    content.as_array().is_some_and(|items| items.iter().any(is_part))
}

fn part(mut given: Value) -> Value {
    let (kind, member) = match given["type"].as_str() {
        Some("text" | "input_text" | "output_text") => ("text", "text"),
        Some("refusal") => ("text", "refusal"),
        Some("image_url" | "input_image") => ("image_url", "image_url"),
        _ => return given,
    };
    Value::from_iter([("type", kind.into()), (kind, take(&mut given, member))])
}

/// A tool or a call, nested or flat, with only these members of its function.
fn function(mut given: Value, members: &[&str]) -> Value {
    let mut wrapper = Value::from_iter(["type", "id"].map(|name| (name, if_set(take(&mut given, name)))));
    let mut function = match take(&mut given, "function") {
        nested @ Value::Object(_) => nested,
        _ => given,
    };
    if let Value::Object(all) = &mut function {
        all.retain(|name, _| members.contains(&name.as_str()));
    }
    wrapper["function"] = function;
    wrapper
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
        assert_eq!(messages(Value::Null, given), expected);
    }
}
