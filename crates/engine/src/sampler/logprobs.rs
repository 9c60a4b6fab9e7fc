//! Log-probabilities of a reply's tokens: a log-softmax of the model's own logits, before any bias, penalty,
//! temperature or mask.

use std::sync::Arc;

use promptd_tokenizer::{Kind, Tokenizer};
use serde::{Deserialize, Serialize};

use super::rows;
use crate::Options;

/// In one reply, with the alternatives. Each takes about a kilobyte while it is turned into JSON.
const MAX_LOGPROBS: usize = 32_768;
/// JSON has no infinity.
const IMPOSSIBLE: f32 = -9999.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logprob {
    /// A server need not give it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<u32>,
    /// Empty for a control token, such as the one that ends a turn.
    pub token: String,
    pub logprob: f64,
    /// Exact where `token` is only a part of a character.
    pub bytes: Vec<u8>,
    /// The likeliest tokens in this place, in order. They have none of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_logprobs: Option<Vec<Logprob>>,
}

impl Logprob {
    /// About the memory that it takes.
    pub fn size(&self) -> usize {
        /// The least that glibc allocates, as for a short token and for its bytes.
        const ALLOCATION: usize = 32;
        let alternatives: usize = self.top_logprobs.iter().flatten().map(Self::size).sum();
        size_of::<Self>() + 2 * ALLOCATION + self.token.len() + self.bytes.len() + alternatives
    }
}

/// The longest reply whose log-probabilities can be kept, if `options` ask for any.
pub fn most_logprob_tokens(options: &Options) -> usize {
    if options.wants_logprobs() { MAX_LOGPROBS / (1 + options.top_logprobs.unwrap_or(0)) } else { usize::MAX }
}

pub struct LogprobRecorder {
    tokenizer: Arc<Tokenizer>,
    alternatives: usize,
    /// Those for the next token, which a lookahead may choose several passes later.
    logits: Vec<f32>,
    weights: Vec<f32>,
    recorded: Vec<Logprob>,
    taken: usize,
}

impl LogprobRecorder {
    /// If the options ask for one.
    pub fn new(options: &Options, tokenizer: &Arc<Tokenizer>) -> Option<Self> {
        let alternatives = options.top_logprobs.unwrap_or(0);
        options.wants_logprobs().then(|| Self {
            tokenizer: tokenizer.clone(),
            alternatives,
            logits: Vec::new(),
            weights: Vec::new(),
            recorded: Vec::new(),
            taken: 0,
        })
    }

    /// Takes the logits from which the next token comes.
    pub fn observe(&mut self, logits: &[f32]) {
        logits[..logits.len().min(self.tokenizer.size())].clone_into(&mut self.logits);
    }

    pub fn record(&mut self, token: u32) {
        let max = rows::max(&self.logits);
        self.weights.resize(self.logits.len(), 0.0);
        rows::weigh(&self.logits, max, 1.0, &mut self.weights);
        let log_total = self.weights.iter().copied().map(f64::from).sum::<f64>().ln() as f32;
        let entry = |id: u32| {
            let logprob = self.logits.get(id as usize).map_or(IMPOSSIBLE, |logit| logit - max - log_total);
            let bytes = if self.tokenizer.kind(id) == Kind::Control { &[] } else { self.tokenizer.bytes(id) };
            Logprob {
                id: Some(id),
                token: String::from_utf8_lossy(bytes).into_owned(),
                logprob: logprob.max(IMPOSSIBLE).into(),
                bytes: bytes.to_vec(),
                top_logprobs: None,
            }
        };
        let top = likeliest(&self.logits, self.alternatives).map(entry).collect();
        self.recorded.push(Logprob { top_logprobs: Some(top), ..entry(token) });
    }

    /// Those recorded since the last call.
    pub fn take_new(&mut self) -> Vec<Logprob> {
        self.recorded[std::mem::replace(&mut self.taken, self.recorded.len())..].to_vec()
    }

    pub fn into_all(self) -> Vec<Logprob> {
        self.recorded
    }
}

/// In falling order, and of equals the lower id first.
fn likeliest(logits: &[f32], count: usize) -> impl Iterator<Item = u32> {
    let mut best: Vec<(u32, f32)> = Vec::with_capacity(count + 1);
    let mut floor = if count == 0 { f32::INFINITY } else { f32::NEG_INFINITY };
    for (id, &logit) in (0..).zip(logits) {
        if logit > floor {
            best.insert(best.partition_point(|&(_, other)| other >= logit), (id, logit));
            best.truncate(count);
            floor = best.get(count.saturating_sub(1)).map_or(floor, |&(_, least)| least);
        }
    }
    best.into_iter().map(|(id, _)| id)
}

#[cfg(test)]
mod tests {
    use promptd_tokenizer::fixture::byte_level;

    use super::*;
    use crate::sampling::MAX_TOP_LOGPROBS;

    #[test]
    fn they_are_what_sorting_and_double_precision_give() {
        let tokenizer = Arc::new(byte_level(&[], ""));
        let mut rng = fastrand::Rng::with_seed(1);
        for alternatives in 0..=MAX_TOP_LOGPROBS {
            let options = Options { logprobs: Some(true), top_logprobs: Some(alternatives), ..Options::default() };
            let mut recorder = LogprobRecorder::new(&options, &tokenizer).unwrap();
            let logits = Vec::from_iter((0..tokenizer.size()).map(|_| rng.i8(..) as f32 / 4.0));
            let token = rng.u8(..);
            // The last is a row of padding.
            recorder.observe(&[&logits[..], &[99.0]].concat());
            recorder.record(token.into());

            let [chosen] = &recorder.take_new()[..] else { panic!("one token was recorded") };
            let top = chosen.top_logprobs.as_ref().unwrap();
            let mut sorted = Vec::from_iter(0..logits.len() as u32);
            sorted.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
            assert_eq!(Vec::from_iter(top.iter().map(|entry| entry.id.unwrap())), sorted[..alternatives]);
            assert_eq!(chosen.bytes, [token]);
            let log_total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
            for entry in top.iter().chain([chosen]) {
                assert!(
                    (entry.logprob - f64::from(logits[entry.id.unwrap() as usize]) + log_total).abs() < 1e-5,
                    "{entry:?}"
                );
            }
        }
    }
}
