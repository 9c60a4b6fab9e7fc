//! The fields that all three ways to ask have in common.

use serde_json::Value;

use crate::api::{as_flag, as_number};
use crate::transport::http::Failure;
use crate::transport::http::fields::{self, is_unset, number, take, take_first, unless_negative};
use crate::transport::http::options::{self, TYPICAL_P, Unsupported};

const UNSUPPORTED: &[Unsupported] = &[
    ("n", is_one),
    ("n_cmpl", is_one),
    ("best_of", is_one),
    ("audio", is_unset),
    ("echo", is_unset),
    ("grammar", is_unset),
    ("lora", is_unset),
    ("samplers", is_unset),
    ("ignore_eos", is_unset),
    ("post_sampling_probs", is_unset),
    TYPICAL_P,
    ("mirostat", is_off),
    ("top_n_sigma", is_off),
    ("xtc_probability", is_off),
    ("dynatemp_range", is_off),
    ("dry_multiplier", is_off),
    ("n_indent", is_off),
    ("t_max_predict_ms", is_off),
    ("min_keep", |value| is_off(value) || is_one(value)),
    ("adaptive_target", is_negative),
    ("reasoning_budget_tokens", is_negative),
    ("thinking_budget_tokens", is_negative),
    ("reasoning_format", |format| format == "auto" || format == "deepseek"),
];

/// Those of `chat_template_kwargs` that switch reasoning, which is all that a template is told here.
const THINK_SWITCHES: [&str; 3] = ["enable_thinking", "thinking", "reasoning_effort"];

/// The fields of a request, as an object.
pub fn common_fields(model: &str, body: &mut Value) -> Result<Value, Failure> {
    options::refuse(body, UNSUPPORTED)?;
    let mut fields = options::sampling(body);
    fields["model"] = model.into();
    fields["stream"] = take(body, "stream");
    fields["think"] = think(body)?;
    fields["schema"] = schema(body)?;
    fields["seed"] = seed(take(body, "seed"));
    let limits = ["n_predict", "max_output_tokens", "max_completion_tokens", "max_tokens"];
    fields["max_tokens"] = unless_negative(take_first(body, &limits));
    fields["top_logprobs"] = take_first(body, &["top_logprobs", "n_probs"]);
    fields["logprobs"] = take(body, "logprobs");
    // The older way to ask gives the number of alternatives.
    if fields["logprobs"].is_number() {
        let count = std::mem::replace(&mut fields["logprobs"], true.into());
        if fields["top_logprobs"].is_null() {
            fields["top_logprobs"] = count;
        }
    }
    Ok(fields)
}

fn think(body: &mut Value) -> Result<Value, Failure> {
    let mut switches = take(body, "chat_template_kwargs");
    if !switches.is_null() && !switches.is_object() {
        return Err(Failure::bad("The field \"chat_template_kwargs\" must be an object."));
    }
    let switch = options::think(take_first(&mut switches, &THINK_SWITCHES));
    let mut given = switches.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    if let Some((name, _)) = given.find(|(name, _)| !THINK_SWITCHES.contains(&name.as_str())) {
        let name = promptd_util::suggest::quoted(name);
        return Err(Failure::unsupported(&format!("{name} in the field \"chat_template_kwargs\"")));
    }
    let efforts = [take(&mut take(body, "reasoning"), "effort"), take(body, "reasoning_effort")].map(options::think);
    if efforts.iter().any(|effort| !effort.is_null() && as_flag(effort).is_none()) {
        return Err(Failure::bad("The reasoning effort must be none, minimal, low, medium, high, xhigh or max."));
    }
    // As in llama.cpp, an effort of `none` wins, and after that the template's switch.
    let effort = efforts.into_iter().find(|effort| !effort.is_null()).unwrap_or_default();
    Ok(if effort == false || switch.is_null() { effort } else { switch })
}

fn schema(body: &mut Value) -> Result<Value, Failure> {
    let mut format = take(body, "response_format");
    let nested = take(&mut take(&mut format, "json_schema"), "schema");
    let places = [nested, take(&mut format, "schema"), take(body, "json_schema")];
    let schema = places.into_iter().find(|schema| !schema.is_null());
    match (format["type"].as_str(), schema) {
        (Some("json_object"), schema) => {
            Ok(schema.filter(|schema| !is_empty(schema)).unwrap_or_else(fields::any_object))
        }
        (Some("json_schema"), None) => Err(Failure::bad("The field \"json_schema\" must hold a \"schema\".")),
        (Some("json_schema"), Some(schema)) => Ok(schema),
        (kind, schema) if kind == Some("text") || format.is_null() || is_empty(&format) => {
            Ok(schema.unwrap_or_else(|| take(body, "schema")))
        }
        _ => Err(Failure::bad("The field \"response_format\" must have the type text, json_object or json_schema.")),
    }
}

/// llama.cpp takes -1 for a random seed. Any other whole number is a seed, so a negative one keeps its bits.
fn seed(given: Value) -> Value {
    match as_number(&given).and_then(|number| number.as_i64()) {
        Some(-1) => Value::Null,
        Some(seed) => seed.cast_unsigned().into(),
        None => given,
    }
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(|members| members.is_empty())
}

fn is_one(value: &Value) -> bool {
    number(value) == Some(1.0)
}

fn is_off(value: &Value) -> bool {
    number(value).is_some_and(|number| number <= 0.0)
}

fn is_negative(value: &Value) -> bool {
    number(value).is_some_and(|number| number < 0.0)
}
