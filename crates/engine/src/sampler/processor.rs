//! The logits processor: biases, and then repetition, presence and frequency penalties, with llama.cpp's arithmetic.

use promptd_tokenizer::Tokenizer;

use super::bias::BAN;
use crate::Options;

const DEFAULT_LAST_N: i32 = 64;
/// Dividing by less could overflow a biased logit.
const LEAST_REPEAT_PENALTY: f32 = 1e-3;

pub struct LogitsProcessor {
    vocabulary: usize,
    biases: Vec<(u32, f32)>,
    penalties: Option<Penalties>,
    /// The logits as they have been changed. It stays empty if nothing changes them.
    row: Vec<f32>,
}

struct Penalties {
    repeat: f32,
    presence: f32,
    frequency: f32,
    last_n: usize,
    /// For each token, and zero between calls.
    counts: Vec<u32>,
}

impl LogitsProcessor {
    /// Ids from `vocabulary` on are passed over, wherever they come.
    pub fn new(vocabulary: usize, options: &Options, suppressed: &[u32], tokenizer: &Tokenizer) -> Self {
        let asked = options.logit_bias.iter().flat_map(|bias| bias.by_id(tokenizer));
        let biases = asked.chain(suppressed.iter().map(|&id| (id, BAN)));
        Self {
            vocabulary,
            biases: biases.filter(|&(id, _)| (id as usize) < vocabulary).collect(),
            penalties: Penalties::new(vocabulary, options),
            row: Vec::new(),
        }
    }

    pub fn has_penalties(&self) -> bool {
        self.penalties.is_some()
    }

    /// The penalties count the last of the tokens in `history`. With none, only the biases apply.
    pub fn apply<'a>(&'a mut self, logits: &'a [f32], history: &[u32]) -> &'a [f32] {
        let penalties = self.penalties.as_mut().filter(|_| !history.is_empty());
        if self.biases.is_empty() && penalties.is_none() {
            return logits;
        }
        logits.clone_into(&mut self.row);
        for &(id, bias) in &self.biases {
            self.row[id as usize] += bias;
        }
        if let Some(penalties) = penalties {
            penalties.apply(&mut self.row[..self.vocabulary], history);
        }
        &self.row
    }
}

impl Penalties {
    fn new(vocabulary: usize, options: &Options) -> Option<Self> {
        // Some clients send 0 for no penalty.
        let repeat = options.repeat_penalty.filter(|&penalty| penalty != 0.0).unwrap_or(1.0).max(LEAST_REPEAT_PENALTY);
        let presence = options.presence_penalty.unwrap_or(0.0);
        let frequency = options.frequency_penalty.unwrap_or(0.0);
        let last_n = options.repeat_last_n.unwrap_or(DEFAULT_LAST_N).try_into().unwrap_or(usize::MAX);
        let has_effect = last_n > 0 && (repeat != 1.0 || presence != 0.0 || frequency != 0.0);
        has_effect.then(|| Self { repeat, presence, frequency, last_n, counts: vec![0; vocabulary] })
    }

    fn apply(&mut self, logits: &mut [f32], history: &[u32]) {
        let vocabulary = logits.len();
        let recent = history.iter().rev().map(|&id| id as usize).filter(|&id| id < vocabulary).take(self.last_n);
        for id in recent.clone() {
            self.counts[id] += 1;
        }
        for id in recent {
            let count = std::mem::take(&mut self.counts[id]);
            if count > 0 {
                let logit = logits[id];
                let damped = if logit > 0.0 { logit / self.repeat } else { logit * self.repeat };
                logits[id] = damped - (count as f32 * self.frequency + self.presence);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use promptd_tokenizer::fixture::byte_level;
    use serde_json::json;

    use super::*;
    use crate::LogitBias;

    const LOGITS: [f32; 5] = [4.0, -4.0, 4.0, 1.0, 1.0];

    fn processor(options: Options, suppressed: &[u32]) -> LogitsProcessor {
        LogitsProcessor::new(LOGITS.len(), &options, suppressed, &byte_level(&[], ""))
    }

    #[test]
    fn biases_come_first_and_penalties_count_only_the_window() {
        let options = Options {
            repeat_penalty: Some(2.0),
            presence_penalty: Some(0.5),
            frequency_penalty: Some(0.25),
            repeat_last_n: Some(4),
            logit_bias: LogitBias::new(&json!({ "2": 2, "99": 1 })).ok(),
            ..Options::default()
        };
        let mut windowed = processor(options.clone(), &[4]);
        // 77 stands for an image's token.
        let history = [3, 0, 0, 77, 1, 2];
        for _ in 0..2 {
            assert_eq!(windowed.apply(&LOGITS, &history), [1.0, -8.75, 2.25, 1.0, 1.0 + BAN]);
        }
        assert_eq!(windowed.apply(&LOGITS, &[]), [4.0, -4.0, 6.0, 1.0, 1.0 + BAN]);
        let mut whole = processor(Options { repeat_last_n: Some(-1), ..options }, &[]);
        assert_eq!(whole.apply(&LOGITS, &history)[3], -0.25);
    }

    #[test]
    fn neutral_settings_do_not_even_copy_the_logits() {
        for options in [
            Options::default(),
            Options { repeat_penalty: Some(0.0), presence_penalty: Some(0.0), ..Options::default() },
            Options { repeat_penalty: Some(2.0), repeat_last_n: Some(0), ..Options::default() },
        ] {
            let logits = LOGITS;
            assert_eq!(processor(options, &[]).apply(&logits, &[0, 1]).as_ptr(), logits.as_ptr());
        }
    }
}
