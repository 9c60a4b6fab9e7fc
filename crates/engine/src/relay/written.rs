//! Calls that a server has left in the text, since it does not know the model's format for them.

use serde_json::{Deserializer, Value};

use super::check::{Failure, RawCall, too_many_calls};
use crate::Tool;
use crate::answer::MAX_CALLS;
use crate::tools::formats::JSON;
use crate::tools::{Found, Opening, ToolCallDetector};

pub fn detector(tools: &[Tool]) -> ToolCallDetector {
    ToolCallDetector::new(&JSON, tools.iter().map(|tool| tool.name.clone()).collect())
}

/// `text` is all that came after what the detector of `tools` has `found`. Only calls in JSON can be read.
pub fn calls(mut found: Found, mut text: String, tools: &[Tool]) -> Result<Vec<RawCall>, Failure> {
    let unreadable = || Failure::Broken("left a tool call in its text that cannot be read".into());
    let mut calls = Vec::new();
    loop {
        let mut values = Deserializer::from_str(&text).into_iter::<Value>();
        match (found, values.next()) {
            (Found::Markup, _) => return Ok(calls),
            (Found::Call(Opening::Bare(index)), Some(Ok(arguments))) => {
                calls.push(RawCall { name: tools[index].name.clone(), arguments: arguments.to_string() });
            }
            (Found::Call(Opening::Proper), Some(Ok(value))) => {
                for call in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
                    let name = call["name"].as_str().ok_or_else(unreadable)?.to_owned();
                    let arguments = call.get("arguments").or(call.get("parameters")).map(Value::to_string);
                    calls.push(RawCall { name, arguments: arguments.unwrap_or_default() });
                }
            }
            _ => return Err(unreadable()),
        }
        if calls.len() > MAX_CALLS {
            return Err(too_many_calls());
        }
        let mut between = String::new();
        let next = detector(tools).push(&text[values.byte_offset()..], &mut between);
        // What a model says after its calls is their results, made up.
        match next.filter(|_| !between.contains(char::is_alphanumeric)) {
            Some(next) => (found, text) = next,
            None => return Ok(calls),
        }
    }
}
