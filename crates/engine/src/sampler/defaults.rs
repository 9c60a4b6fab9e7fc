//! How a GGUF's author wants it sampled: `general.sampling.*` and the tokens to suppress.

use std::ops::RangeInclusive;

use promptd_gguf::{FromValue, Gguf};
use tracing::warn;

use super::limits::{FRACTIONS, PENALTIES, REPEAT_PENALTIES, TEMPERATURES};
use crate::{Options, Prompt};

#[derive(Clone, Debug, Default)]
pub struct SamplingDefaults {
    pub options: Options,
    pub suppressed: Vec<u32>,
}

impl SamplingDefaults {
    /// These are only advice, so a value that makes no sense is logged and left out.
    pub fn from_gguf(gguf: &Gguf, vocabulary: usize) -> Self {
        let any_count = i32::MIN..=i32::MAX;
        let options = Options {
            temperature: setting(gguf, "temp", TEMPERATURES),
            top_k: setting(gguf, "top_k", any_count.clone()).map(|count| count.try_into().unwrap_or(0)),
            top_p: setting(gguf, "top_p", FRACTIONS),
            min_p: setting(gguf, "min_p", FRACTIONS),
            repeat_penalty: setting(gguf, "penalty_repeat", REPEAT_PENALTIES),
            presence_penalty: setting(gguf, "penalty_present", PENALTIES),
            frequency_penalty: setting(gguf, "penalty_freq", PENALTIES),
            repeat_last_n: setting(gguf, "penalty_last_n", any_count),
            ..Options::default()
        };
        let suppressed = gguf.array::<i32>("tokenizer.ggml.suppress_tokens").unwrap_or_else(|error| {
            warn!("{}: no token is suppressed: {error}", gguf.path().display());
            None
        });
        let ids = suppressed.into_iter().flatten().filter_map(|id| u32::try_from(id).ok());
        Self { options, suppressed: ids.take(vocabulary).collect() }
    }

    /// The prompt's options, with the file's where it has none. Chance does a command or a form no good, so with tools
    /// or a schema it must be asked for.
    pub fn options_for(&self, prompt: &Prompt) -> Options {
        let is_exact = !prompt.tools.is_empty() || prompt.schema.is_some();
        let temperature = prompt.options.temperature.or(is_exact.then_some(0.0));
        Options { temperature, ..prompt.options.clone() }.or(&self.options)
    }
}

fn setting<'a, T: FromValue<'a> + PartialOrd>(gguf: &'a Gguf, name: &str, range: RangeInclusive<T>) -> Option<T> {
    let key = format!("general.sampling.{name}");
    match gguf.get(&key) {
        Ok(value) if value.as_ref().is_none_or(|value| range.contains(value)) => value,
        _ => {
            warn!("{}: {key} is ignored, since a request could not have its value", gguf.path().display());
            None
        }
    }
}
