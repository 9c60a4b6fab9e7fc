//! A final message's fields as `a{sv}`.

use std::collections::HashMap;

use serde_json::{Map, Value};
use zbus::{OwnedVariant, Str};

pub type Details = HashMap<String, OwnedVariant>;

/// Splits a final message into its text, which is empty for an error, and the rest.
pub fn split(mut fields: Map<String, Value>) -> (String, Details) {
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
    use crate::api::Completion;

    #[test]
    fn a_confidence_is_a_double_even_when_it_is_whole() {
        for confidence in [0.0, 0.25, 1.0] {
            let fields = serde_json::json!(Completion { confidence: Some(confidence), ..Completion::default() });
            let (_, details) = split(fields.as_object().unwrap().clone());
            assert_eq!(details["confidence"], OwnedVariant::from(confidence));
        }
    }
}
