//! Turns the arguments of `Ask`, `Prompt` or `Start` into a request.

use promptd_util::suggest::quoted;
use serde_json::{Map, Value};

use super::options::{Argument, MAX_ITEMS, Options};
use crate::api::{
    Attachments, Error, ErrorKind, Request, RequestMemory, STRING_COPIES, check_json_size, check_size, check_text_size,
    parse_json,
};

/// Options that travel as a string of JSON.
const JSON_OPTIONS: [&str; 4] = ["messages", "schema", "tools", "logit_bias"];
/// A form sends every field, so an empty option is absent, except for these, where it has a meaning of its own.
const MAY_BE_EMPTY: [&str; 2] = ["id", "system"];
/// Request fields that make no sense as options, each with the reason.
const MISPLACED: [(&str, &str); 2] =
    [("prompt", "the prompt is the first argument"), ("reply_to", "replies on D-Bus go to the caller")];

/// The prompt is always text, and an empty one makes way for the option `messages`.
pub fn request(
    prompt: &str,
    mut options: Options,
    body_bytes: usize,
    memory: &RequestMemory,
) -> Result<Request, Error> {
    memory.make_room_to_parse(check_sizes(&options, body_bytes)?)?;
    options.entries.retain(|name, option| MAY_BE_EMPTY.contains(name) || !is_empty(option));
    let image_files = options.entries.get("images").and_then(files);
    if image_files.is_some() {
        options.remove("images");
    }
    let audio = if let Some(Argument::Bytes(file)) = options.entries.get("audio") { Some(*file) } else { None };
    if audio.is_some() {
        options.remove("audio");
    }
    let mut fields = Map::new();
    for (name, option) in options.entries {
        fields.insert(name.to_owned(), field(name, option)?);
    }
    if !prompt.is_empty() {
        fields.insert("prompt".into(), prompt.into());
    }
    Request::from_fields(&fields, Attachments { images: image_files.unwrap_or_default(), audio })
}

/// Returns about the most memory that reading the call takes.
fn check_sizes(options: &Options, body_bytes: usize) -> Result<usize, Error> {
    check_size(body_bytes)?;
    if options.is_truncated || options.entries.values().any(|option| matches!(option, Argument::TooLong)) {
        let message = format!("The call has more than {MAX_ITEMS} options, or as many items in one.");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    let may_hold_files = ["images", "audio", "messages"].iter().filter_map(|name| options.entries.get(name));
    check_text_size(body_bytes.saturating_sub(may_hold_files.map(length).sum()))?;
    let mut other_bytes = body_bytes;
    let mut cost = 0;
    for name in JSON_OPTIONS {
        if let Some(Argument::Text(json)) = options.entries.get(name) {
            cost += check_json_size(json.as_bytes())?;
            other_bytes = other_bytes.saturating_sub(json.len());
        }
    }
    Ok(cost + STRING_COPIES * other_bytes)
}

fn length(argument: &Argument) -> usize {
    match argument {
        Argument::Text(text) => text.len(),
        Argument::Bytes(bytes) => bytes.len(),
        Argument::List(items) => items.iter().map(length).sum(),
        _ => 0,
    }
}

fn is_empty(argument: &Argument) -> bool {
    match argument {
        Argument::Text(text) => text.is_empty(),
        Argument::Bytes(bytes) => bytes.is_empty(),
        Argument::List(items) => items.iter().all(is_empty),
        _ => false,
    }
}

/// One file as `ay`, or several as `aay`.
fn files<'m>(argument: &Argument<'m>) -> Option<Vec<&'m [u8]>> {
    let file = |item: &Argument<'m>| if let Argument::Bytes(file) = item { Some(*file) } else { None };
    match argument {
        Argument::List(items) => items.iter().map(file).collect(),
        single => file(single).map(|file| vec![file]),
    }
}

fn field(name: &str, option: Argument) -> Result<Value, Error> {
    let bad = |flaw: &str| Error::new(ErrorKind::BadRequest, format!("The option {} {flaw}.", quoted(name)));
    if let Some((_, reason)) = MISPLACED.iter().find(|(field, _)| *field == name) {
        return Err(bad(&format!("cannot be used, since {reason}")));
    }
    match option {
        Argument::Text(json) if JSON_OPTIONS.contains(&name) => {
            parse_json(json.as_bytes()).map_err(|error| bad(&format!("is not valid JSON: {error}")))
        }
        Argument::Scalar(flag @ Value::Bool(_)) => Ok(flag),
        _ if JSON_OPTIONS.contains(&name) => Err(bad("must be a string that holds JSON")),
        Argument::Text(image) if name == "images" => Ok(vec![image].into()),
        other => to_json(other).ok_or_else(|| bad("is not a string, a finite number, a boolean or a list of them")),
    }
}

fn to_json(argument: Argument) -> Option<Value> {
    match argument {
        Argument::Scalar(value) => Some(value),
        Argument::Text(text) => Some(text.into()),
        Argument::List(items) => items.into_iter().map(to_json).collect(),
        Argument::Bytes(_) | Argument::TooLong | Argument::Unsupported => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ToolChoice;

    #[test]
    fn tools_and_a_schema_travel_as_json_strings() {
        let entries = [("tools", r#"[{"name": "fan"}]"#), ("tool_choice", "fan"), ("schema", r#"{"type": "null"}"#)];
        let entries = entries.map(|(name, text)| (name, Argument::Text(text))).into();
        let prompt =
            request("Hi", Options { entries, is_truncated: false }, 100, &RequestMemory::new()).unwrap().into_prompt();
        assert_eq!((prompt.tools.len(), prompt.tool_choice), (1, ToolChoice::Named("fan".into())));
        assert_eq!(prompt.schema.unwrap().keywords()["type"], "null");
    }

    #[test]
    fn the_sampling_options_mean_what_the_fields_do() {
        let entries = [
            ("logit_bias", Argument::Text(r#"{"7": false}"#)),
            ("repeat_penalty", Argument::Scalar(1.5.into())),
            ("logprobs", Argument::Scalar(1.into())),
            ("schema", Argument::Scalar(false.into())),
        ];
        let options = Options { entries: entries.into(), is_truncated: false };
        let json = br#"{"prompt": "Hi", "logit_bias": [[7, false]], "repeat_penalty": 1.5, "logprobs": true, "schema": false}"#;
        let prompt = request("Hi", options, 100, &RequestMemory::new()).unwrap().into_prompt();
        assert_eq!(prompt, Request::parse(json).unwrap().into_prompt());
    }
}
