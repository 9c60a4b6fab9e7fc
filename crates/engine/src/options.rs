//! How a chat model is to decode its answer.

use std::hash::{Hash, Hasher};

use crate::LogitBias;

/// What is left unset takes the model's configured default, then its file's, and then the built-in one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub max_tokens: Option<usize>,
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    pub top_k: Option<usize>,
    pub min_p: Option<f32>,
    pub repeat_penalty: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    /// How many of the last tokens the penalties count. A negative number means all.
    pub repeat_last_n: Option<i32>,
    pub logit_bias: Option<LogitBias>,
    pub logprobs: Option<bool>,
    /// How many alternatives each log-probability comes with.
    pub top_logprobs: Option<usize>,
    pub seed: Option<u64>,
    pub stop: Vec<String>,
    pub think: Option<bool>,
    /// Whether the reply ends with its first call.
    pub single_call: bool,
    /// Whether calls are held to the home that Home Assistant's prompt lists.
    pub home_assistant: Option<bool>,
    /// The one message is the whole prompt: it goes through no template, and its markup counts.
    pub raw: bool,
    /// The model's default schema does not apply.
    pub no_schema: bool,
}

impl Options {
    /// Takes from `defaults` what is unset here.
    pub fn or(self, defaults: &Self) -> Self {
        Self {
            max_tokens: self.max_tokens.or(defaults.max_tokens),
            temperature: self.temperature.or(defaults.temperature),
            top_p: self.top_p.or(defaults.top_p),
            top_k: self.top_k.or(defaults.top_k),
            min_p: self.min_p.or(defaults.min_p),
            repeat_penalty: self.repeat_penalty.or(defaults.repeat_penalty),
            presence_penalty: self.presence_penalty.or(defaults.presence_penalty),
            frequency_penalty: self.frequency_penalty.or(defaults.frequency_penalty),
            repeat_last_n: self.repeat_last_n.or(defaults.repeat_last_n),
            logit_bias: self.logit_bias.or_else(|| defaults.logit_bias.clone()),
            logprobs: self.logprobs.or(defaults.logprobs),
            top_logprobs: self.top_logprobs.or(defaults.top_logprobs),
            think: self.think.or(defaults.think),
            home_assistant: self.home_assistant.or(defaults.home_assistant),
            ..self
        }
    }

    pub(crate) fn wants_logprobs(&self) -> bool {
        self.logprobs.unwrap_or(self.top_logprobs.is_some_and(|alternatives| alternatives > 0))
    }

    /// About the memory that it takes beside its own size.
    pub fn bytes(&self) -> usize {
        self.stop.iter().map(String::len).sum::<usize>() + self.logit_bias.as_ref().map_or(0, LogitBias::bytes)
    }
}

impl Hash for Options {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self {
            max_tokens,
            temperature,
            top_p,
            top_k,
            min_p,
            repeat_penalty,
            presence_penalty,
            frequency_penalty,
            repeat_last_n,
            logit_bias,
            logprobs,
            top_logprobs,
            seed,
            stop,
            think,
            single_call,
            home_assistant,
            raw,
            no_schema,
        } = self;
        let floats = [temperature, top_p, min_p, repeat_penalty, presence_penalty, frequency_penalty];
        // Adding zero turns -0.0 into 0.0, to which it is equal.
        floats.map(|float| float.map(|float| (float + 0.0).to_bits())).hash(state);
        (max_tokens, top_k, repeat_last_n, logit_bias, logprobs, top_logprobs, seed, stop).hash(state);
        (think, single_call, home_assistant, raw, no_schema).hash(state);
    }
}
