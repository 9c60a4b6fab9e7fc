//! The fields that steer decoding.

use promptd_engine::sampling::{FRACTIONS, MAX_TOP_LOGPROBS, PENALTIES, REPEAT_PENALTIES, TEMPERATURES};
use promptd_engine::{LogitBias, LogitBiasError};
use serde_json::Value;

use super::fields::{Fields, as_flag};
use super::{MAX_COUNT, bad, too_large};
use crate::api::{Error, Options};

pub const MAX_STOPS: usize = 32;
pub const MAX_STOP_BYTES: usize = 256;

pub fn read(fields: &Fields) -> Result<Options, Error> {
    Ok(Options {
        max_tokens: fields.integer("max_tokens", 1..=MAX_COUNT as usize)?,
        temperature: fields.number("temperature", TEMPERATURES)?,
        top_p: fields.number("top_p", FRACTIONS)?,
        top_k: fields.integer("top_k", 0..=MAX_COUNT as usize)?,
        min_p: fields.number("min_p", FRACTIONS)?,
        repeat_penalty: fields.number("repeat_penalty", REPEAT_PENALTIES)?,
        presence_penalty: fields.number("presence_penalty", PENALTIES)?,
        frequency_penalty: fields.number("frequency_penalty", PENALTIES)?,
        repeat_last_n: fields.integer("repeat_last_n", -1..=i32::MAX)?,
        logit_bias: fields.get("logit_bias").map(read_bias).transpose()?,
        logprobs: fields.flag("logprobs")?,
        top_logprobs: fields.integer("top_logprobs", 0..=MAX_TOP_LOGPROBS)?,
        seed: fields.integer("seed", 0..=u64::MAX)?,
        stop: fields.get("stop").map(read_stops).transpose()?.unwrap_or_default(),
        think: fields.flag("think")?,
        single_call: fields.flag("parallel_tool_calls")? == Some(false),
        home_assistant: None,
        raw: fields.flag("raw")?.unwrap_or(false),
        no_schema: fields.get("schema").and_then(as_flag) == Some(false),
    })
}

fn read_bias(given: &Value) -> Result<LogitBias, Error> {
    LogitBias::new(given).map_err(|error| {
        let message = format!("The field \"logit_bias\" {error}.");
        if error == LogitBiasError::TooLarge { too_large(message) } else { bad(message) }
    })
}

fn read_stops(value: &Value) -> Result<Vec<String>, Error> {
    let stops = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    if stops.len() > MAX_STOPS {
        return Err(too_large(format!("The request has more than {MAX_STOPS} stop strings.")));
    }
    let read = |stop: &Value| match stop.as_str() {
        None => Err(bad("The field \"stop\" must be a string or a list of strings.")),
        Some("") => Err(bad("A stop string is empty.")),
        Some(stop) if stop.len() > MAX_STOP_BYTES => {
            Err(too_large(format!("A stop string is longer than {MAX_STOP_BYTES} bytes.")))
        }
        Some(stop) => Ok(stop.to_owned()),
    };
    stops.iter().map(read).collect()
}
