//! Samples a token from logits, greedily or with temperature, top-k, top-p (nucleus) and min-p. It takes time linear in
//! the vocabulary, and does not allocate.
//!
//! The order is that of transformers: temperature, then `top_k`, `top_p` and `min_p`. Biases and penalties come
//! before it, in the [`processor`].
//!
//! A draw is an exponential race (the Gumbel-max trick), in which each token's luck depends only on its id and on the
//! draw. So a drafter that has the same luck and similar logits mostly draws the same token.

mod bias;
mod defaults;
pub mod limits;
mod logprobs;
mod processor;
mod rows;
#[cfg(test)]
mod tests;

use promptd_model::DecodeError;

pub use self::bias::{LogitBias, LogitBiasError};
pub use self::defaults::SamplingDefaults;
pub use self::logprobs::{Logprob, LogprobRecorder, most_logprob_tokens};
pub use self::processor::LogitsProcessor;
use crate::Options;

const DEFAULT_TEMPERATURE: f32 = 0.7;
/// Below this only ties would be left to chance, and dividing by it could overflow.
const GREEDY_BELOW: f32 = 1e-6;
/// Weights are summed and searched a block at a time, so that most are seen only by vector code.
const BLOCK: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    seed: Option<u64>,
}

impl From<&Options> for Sampling {
    fn from(options: &Options) -> Self {
        Self {
            temperature: options.temperature.unwrap_or(DEFAULT_TEMPERATURE),
            top_k: options.top_k.filter(|&count| count > 0).unwrap_or(usize::MAX),
            top_p: options.top_p.unwrap_or(1.0),
            min_p: options.min_p.unwrap_or(0.0).min(1.0),
            seed: options.seed,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SamplingMode {
    AsAsked,
    /// The likeliest token, whatever the temperature.
    Greedy,
}

/// A token and its weight. The likelier sorts first, and of equals the lower id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate(u64);

impl Candidate {
    fn new(id: usize, weight: f32) -> Self {
        // The bits of a positive float ascend with it.
        Self(u64::from(!weight.to_bits()) << 32 | id as u64)
    }

    fn id(self) -> usize {
        self.0 as u32 as usize
    }

    fn weight(self) -> f32 {
        f32::from_bits(!(self.0 >> 32) as u32)
    }
}

pub struct Sampler {
    sampling: Sampling,
    rng: fastrand::Rng,
    /// Each token's probability over the likeliest one's.
    weights: Vec<f32>,
    block_sums: Vec<f32>,
    candidates: Vec<Candidate>,
    /// A row of logits with some tokens ruled out.
    narrowed: Vec<f32>,
}

impl Sampler {
    /// Samples among the first `vocabulary` logits of a row.
    pub fn new(vocabulary: usize, sampling: Sampling) -> Self {
        Self {
            sampling,
            rng: sampling.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            weights: vec![0.0; vocabulary],
            block_sums: vec![0.0; vocabulary.div_ceil(BLOCK)],
            candidates: Vec::with_capacity(vocabulary),
            narrowed: Vec::with_capacity(vocabulary),
        }
    }

    /// One with the same settings, for a drafter whose rows have that many logits.
    pub fn for_drafts(&self, vocabulary: usize) -> Self {
        Self::new(vocabulary.min(self.weights.len()), self.sampling)
    }

    /// Gives its next draws the luck that those of `leader` will have.
    pub fn follow(&mut self, leader: &Self) {
        self.rng = leader.rng.clone();
    }

    /// A token, and its probability before any filter. For a greedy choice that is at a temperature of 1.
    pub fn sample_with_confidence(&mut self, logits: &[f32]) -> Result<(u32, f32), DecodeError> {
        let token = self.sample(logits)?;
        if self.is_greedy(SamplingMode::AsAsked) {
            self.weigh(logits, logits[token as usize], 1.0);
        }
        Ok((token, self.weights[token as usize] / rows::sum(&self.block_sums)))
    }

    /// A logit of minus infinity rules its token out.
    pub fn sample(&mut self, logits: &[f32]) -> Result<u32, DecodeError> {
        self.sample_in(logits, SamplingMode::AsAsked)
    }

    /// Ids past the vocabulary may be among the `allowed`, and are never sampled.
    pub fn sample_among(
        &mut self,
        logits: &[f32],
        allowed: impl Iterator<Item = u32>,
        mode: SamplingMode,
    ) -> Result<u32, DecodeError> {
        let vocabulary = self.weights.len();
        let mut row = std::mem::take(&mut self.narrowed);
        row.clear();
        row.resize(vocabulary, f32::NEG_INFINITY);
        for id in allowed.map(|id| id as usize).filter(|&id| id < vocabulary) {
            row[id] = logits[id];
        }
        let sampled = self.sample_in(&row, mode);
        self.narrowed = row;
        sampled
    }

    pub fn sample_except(&mut self, logits: &[f32], banned: u32) -> Result<u32, DecodeError> {
        self.sample_among(logits, (0..self.weights.len() as u32).filter(|&id| id != banned), SamplingMode::AsAsked)
    }

    pub fn is_greedy(&self, mode: SamplingMode) -> bool {
        mode == SamplingMode::Greedy || self.sampling.temperature < GREEDY_BELOW || self.sampling.top_k == 1
    }

    pub fn temperature(&self, mode: SamplingMode) -> f32 {
        if self.is_greedy(mode) { 0.0 } else { self.sampling.temperature }
    }

    pub fn sample_in(&mut self, logits: &[f32], mode: SamplingMode) -> Result<u32, DecodeError> {
        let Sampling { temperature, top_k, top_p, min_p, .. } = self.sampling;
        let logits = &logits[..self.weights.len()];
        let max = rows::max(logits);
        let id = if !max.is_finite() {
            None
        } else if self.is_greedy(mode) {
            logits.chunks(BLOCK).position(|block| rows::reaches(block, max)).and_then(|block| {
                let start = block * BLOCK;
                Some(start + logits[start..].iter().position(|&logit| logit == max)?)
            })
        } else {
            self.weigh(logits, max, temperature);
            if top_k < logits.len() || top_p < 1.0 || min_p > 0.0 {
                self.sample_filtered()
            } else {
                self.sample_unfiltered()
            }
        };
        id.map(|id| id as u32).ok_or(DecodeError::NotFinite)
    }

    fn weigh(&mut self, logits: &[f32], max: f32, temperature: f32) {
        let blocks = logits.chunks(BLOCK).zip(self.weights.chunks_mut(BLOCK));
        for ((logits, weights), sum) in blocks.zip(&mut self.block_sums) {
            rows::weigh(logits, max, temperature, weights);
            *sum = rows::sum(weights);
        }
    }

    fn sample_unfiltered(&mut self) -> Option<usize> {
        let block = race(&mut self.rng, self.block_sums.iter().copied().enumerate())?;
        let weights = self.weights.chunks(BLOCK).nth(block)?;
        race(&mut self.rng, (block * BLOCK..).zip(weights.iter().copied()))
    }

    fn sample_filtered(&mut self) -> Option<usize> {
        let Sampling { top_k, top_p, min_p, .. } = self.sampling;
        let vocabulary = self.weights.len();
        let total = if top_k < vocabulary {
            self.gather(0.0, top_k);
            mass(&self.candidates)
        } else {
            let total: f64 = self.block_sums.iter().copied().map(f64::from).sum();
            // All tokens below this weight together hold less than the share that `top_p` leaves out.
            let outside = (1.0 - f64::from(top_p)) * total / vocabulary as f64;
            self.gather(min_p.max(outside as f32).min(1.0), usize::MAX);
            total
        };
        if top_p < 1.0 {
            let count = nucleus(&mut self.candidates, f64::from(top_p) * total);
            self.candidates.truncate(count);
        }
        self.candidates.retain(|candidate| candidate.weight() >= min_p);
        race(&mut self.rng, self.candidates.iter().map(|candidate| (candidate.id(), candidate.weight())))
    }

    /// Collects the `most` likeliest of the tokens that weigh at least `floor`.
    fn gather(&mut self, floor: f32, most: usize) {
        let candidates = &mut self.candidates;
        let mut floor = floor.max(f32::MIN_POSITIVE);
        candidates.clear();
        for (start, block) in (0..).step_by(BLOCK).zip(self.weights.chunks(BLOCK)) {
            if !rows::reaches(block, floor) {
                continue;
            }
            let heavy = (start..).zip(block).filter(|&(_, &weight)| weight >= floor);
            candidates.extend(heavy.map(|(id, &weight)| Candidate::new(id, weight)));
            // Pruning only at twice the count keeps the whole linear, and each time lifts the floor.
            if candidates.len() / 2 >= most {
                floor = keep_likeliest(candidates, most).weight().next_up();
            }
        }
        if candidates.len() > most {
            keep_likeliest(candidates, most);
        }
    }
}

/// Returns the least likely of those kept.
fn keep_likeliest(candidates: &mut Vec<Candidate>, count: usize) -> Candidate {
    let last = *candidates.select_nth_unstable(count - 1).1;
    candidates.truncate(count);
    last
}

/// Moves to the front the fewest candidates that weigh `wanted` together, at least one, and counts them.
fn nucleus(candidates: &mut [Candidate], mut wanted: f64) -> usize {
    let mut inside = 0;
    let mut end = candidates.len();
    while end - inside > 1 {
        let half = (end - inside) / 2;
        let likelier = mass(candidates[inside..end].select_nth_unstable(half).0);
        if likelier >= wanted {
            end = inside + half;
        } else {
            wanted -= likelier;
            inside += half;
        }
    }
    end
}

fn mass(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|candidate| f64::from(candidate.weight())).sum()
}

/// One of the ids, with a chance in proportion to its weight.
fn race(rng: &mut fastrand::Rng, entrants: impl Iterator<Item = (usize, f32)>) -> Option<usize> {
    /// 2⁶⁴ over the golden ratio, which spreads neighbouring ids far apart.
    const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
    let draw = rng.u64(..);
    let mut winner = None;
    let mut best = f64::INFINITY;
    for (id, weight) in entrants {
        let luck = fastrand::Rng::with_seed(draw.wrapping_add((id as u64).wrapping_mul(SPREAD))).f64();
        // The time is at least `luck`, which rules out most entrants without a logarithm.
        if weight > 0.0 && luck < best * f64::from(weight) {
            let time = -(-luck).ln_1p() / f64::from(weight);
            if time < best {
                (winner, best) = (Some(id), time);
            }
        }
    }
    winner
}
