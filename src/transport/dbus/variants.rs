//! Options and details: `a{sv}` to and from the fields of the JSON forms.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};
use zbus::{OwnedVariant, Str, Variant};

use crate::api::{Error, ErrorKind, Request, check_json_size};
use crate::config::quoted;

/// Sorted, so that the same bad call always gets the same error.
pub type Options = BTreeMap<String, OwnedVariant>;
pub type Details = HashMap<String, OwnedVariant>;

/// Options that travel as a string of JSON.
const JSON_OPTIONS: [&str; 3] = ["messages", "schema", "tools"];
/// Request fields that make no sense as options, each with the reason.
const MISPLACED: [(&str, &str); 2] =
    [("prompt", "the prompt is the first argument"), ("reply_to", "replies on D-Bus go to the caller")];

/// The prompt is always text, and an empty one makes way for the option `messages`.
pub fn request(prompt: String, options: &Options) -> Result<Request, Error> {
    let mut fields = Map::new();
    for (name, option) in options {
        fields.insert(name.clone(), field(name, option)?);
    }
    if !prompt.is_empty() {
        fields.insert("prompt".into(), prompt.into());
    }
    Request::from_fields(&fields).map_err(|refusal| refusal.error)
}

/// The length of the strings that may hold pictures.
pub fn bulk(options: &Options) -> usize {
    fn strings(variant: &Variant<'_>) -> usize {
        match variant {
            Variant::Str(text) => text.len(),
            Variant::Variant(inner) => strings(inner),
            Variant::Array(items) => items.iter().map(strings).sum(),
            _ => 0,
        }
    }
    ["images", "messages"].iter().filter_map(|name| options.get(*name)).map(|option| strings(option)).sum()
}

fn field(name: &str, option: &Variant<'_>) -> Result<Value, Error> {
    let bad = |flaw: &str| Error::new(ErrorKind::BadRequest, format!("The option {} {flaw}.", quoted(name)));
    if let Some((_, reason)) = MISPLACED.iter().find(|(field, _)| *field == name) {
        return Err(bad(&format!("cannot be used, since {reason}")));
    }
    match to_json(option) {
        Some(Value::String(json)) if JSON_OPTIONS.contains(&name) => {
            check_json_size(json.as_bytes())?;
            serde_json::from_str(&json).map_err(|error| bad(&format!("is not valid JSON: {error}")))
        }
        _ if JSON_OPTIONS.contains(&name) => Err(bad("must be a string that holds JSON")),
        value => value.ok_or_else(|| bad("is not a string, a finite number, a boolean or a list of them")),
    }
}

/// Any width of integer will do, since bindings choose one without asking. The wire format bounds the nesting.
fn to_json(variant: &Variant<'_>) -> Option<Value> {
    Some(match variant {
        Variant::Bool(flag) => (*flag).into(),
        Variant::U8(number) => (*number).into(),
        Variant::I16(number) => (*number).into(),
        Variant::U16(number) => (*number).into(),
        Variant::I32(number) => (*number).into(),
        Variant::U32(number) => (*number).into(),
        Variant::I64(number) => (*number).into(),
        Variant::U64(number) => (*number).into(),
        Variant::F64(number) => serde_json::Number::from_f64(*number)?.into(),
        Variant::Str(text) => text.as_str().into(),
        Variant::Variant(inner) => to_json(inner)?,
        Variant::Array(items) => items.iter().map(to_json).collect::<Option<_>>()?,
        _ => return None,
    })
}

/// Splits a final message into its text, which is empty for an error, and the rest.
pub fn text_and_details(mut fields: Map<String, Value>) -> (String, Details) {
    let text = without_nul(fields.remove("text").as_ref().and_then(Value::as_str).unwrap_or_default());
    fields.remove("done");
    (text, fields.into_iter().filter_map(|(name, value)| Some((name, to_variant(value)?))).collect())
}

fn to_variant(value: Value) -> Option<OwnedVariant> {
    match value {
        Value::Null => None,
        Value::Bool(flag) => Some(flag.into()),
        Value::Number(number) => {
            let whole = number.as_i64().map(OwnedVariant::from).or_else(|| number.as_u64().map(OwnedVariant::from));
            whole.or_else(|| number.as_f64().map(OwnedVariant::from))
        }
        Value::String(text) => Some(Str::from(without_nul(&text)).into()),
        Value::Array(_) | Value::Object(_) => Some(Str::from(value.to_string()).into()),
    }
}

/// A D-Bus string cannot hold NUL, and a bus disconnects whoever sends one.
pub fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ToolChoice;

    #[test]
    fn tools_and_a_schema_travel_as_json_strings() {
        let options = [("tools", r#"[{"name": "fan"}]"#), ("tool_choice", "fan"), ("schema", r#"{"type": "null"}"#)];
        let options = options.map(|(name, text)| (name.to_owned(), Str::from(text).into()));
        let prompt = request("Hi".into(), &options.into()).unwrap().prompt;
        assert_eq!((prompt.tools.len(), prompt.tool_choice), (1, ToolChoice::Named("fan".into())));
        assert_eq!(prompt.schema.unwrap().keywords()["type"], "null");
    }
}
