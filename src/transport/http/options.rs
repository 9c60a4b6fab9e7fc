//! The fields that steer decoding, which Ollama keeps in `options` and the others in the body itself.

use serde_json::Value;

use super::Failure;
use super::fields::{if_set, number, take, unless_negative};

/// Those that mean the same in every API.
const PLAIN: [&str; 7] =
    ["temperature", "top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty", "repeat_last_n"];

/// A field that promptd has no use for, and the values with which it would change nothing.
pub type Unsupported = (&'static str, fn(&Value) -> bool);

pub const TYPICAL_P: Unsupported = ("typical_p", |value| number(value).is_some_and(|share| share >= 1.0));

/// The fields of a request, as an object.
pub fn sampling(given: &mut Value) -> Value {
    let mut fields = Value::from_iter(PLAIN.map(|name| (name, take(given, name))));
    fields["top_k"] = unless_negative(take(given, "top_k"));
    fields["logit_bias"] = take(given, "logit_bias");
    fields["stop"] = if_set(take(given, "stop"));
    if let Some(stops) = fields["stop"].as_array_mut() {
        stops.retain(|stop| stop != "" && !stop.is_null());
    }
    fields
}

/// Refuses by its name a field that would have changed the answer.
pub fn refuse(given: &Value, unsupported: &[Unsupported]) -> Result<(), Failure> {
    match unsupported.iter().find(|(name, is_neutral)| !given[name].is_null() && !is_neutral(&given[name])) {
        Some((name, _)) => Err(Failure::unsupported(&format!("the field \"{name}\""))),
        None => Ok(()),
    }
}

/// A level of effort is only on or off here. What is no level is left for the request's parser to judge.
pub fn think(effort: Value) -> Value {
    match effort.as_str() {
        Some("") => Value::Null,
        Some("none") => false.into(),
        Some("minimal" | "low" | "medium" | "high" | "xhigh" | "max") => true.into(),
        _ => effort,
    }
}
