//! Top-k routing, by softmax or by sigmoid scores.

use promptd_kernels::vector::{add, all_finite, for_each_row, sigmoid};
use promptd_kernels::{Input, Lease};

use crate::linear::{Linear, Weight};
use crate::native::LoadError;
use crate::native::file::ModelFile;

const MAX_EXPERTS: usize = 1024;
const MAX_USED: usize = 64;
/// The values of `expert_gating_func`.
const SOFTMAX: usize = 1;
const SIGMOID: usize = 2;
/// Keeps a sum of sigmoids above 0.
const EPSILON: f32 = 1e-6;

pub struct Router {
    weight: Weight,
    /// On the logits. It may be empty.
    bias: Vec<f32>,
    scoring: Scoring,
    used: usize,
    /// What a token's shares add up to.
    total: f32,
}

enum Scoring {
    Softmax,
    /// The `preferences` change which experts are picked, but not their shares.
    Sigmoid {
        preferences: Vec<f32>,
    },
}

impl Router {
    pub fn load(file: &mut ModelFile<'_>, layer: usize) -> Result<Self, LoadError> {
        let name = |part: &str| format!("blk.{layer}.{part}");
        let count = file.size("expert_count", MAX_EXPERTS)?;
        let used = file.layer_size("expert_used_count", layer, None, count.min(MAX_USED))?;
        let weight = file.weight(&name("ffn_gate_inp.weight"), count, file.needs.width)?;
        // The least rounding of a score can change which experts a token gets.
        file.needs.weights.keep_on_cpu(&[&weight]);
        let scoring = match file.get("expert_gating_func")?.unwrap_or(SOFTMAX) {
            SOFTMAX => Scoring::Softmax,
            SIGMOID => {
                let preferences = file.optional_vector(&name("exp_probs_b.bias"), count)?;
                Scoring::Sigmoid { preferences: preferences.unwrap_or_else(|| vec![0.0; count]) }
            }
            other => return Err(file.bad_value("expert_gating_func", other, "1 for softmax or 2 for sigmoid")),
        };
        let bias = file.optional_vector(&name("ffn_gate_inp.bias"), count)?.unwrap_or_default();
        Ok(Self { weight, bias, scoring, used, total: file.positive_or("expert_weights_scale", 1.0)? })
    }

    pub fn experts(&self) -> usize {
        self.weight.rows()
    }

    /// Writes each token's share of each expert, which is 0 for all but a few.
    pub fn route(&self, lease: &Lease<'_>, linear: &mut Linear, input: Input<'_>, shares: &mut [f32]) {
        linear.apply(lease, input, &mut [(&self.weight, shares)]);
        for_each_row(lease, shares, self.experts(), |_, logits| self.share_out(logits));
    }

    fn share_out(&self, logits: &mut [f32]) {
        add(logits, &self.bias);
        if !all_finite(logits) {
            logits.fill(0.0);
            // Picking among the rest would hide the fault.
            logits[0] = f32::NAN;
            return;
        }
        let (preferences, mut sum) = match &self.scoring {
            Scoring::Softmax => (&[][..], 0.0),
            Scoring::Sigmoid { preferences } => {
                logits.iter_mut().for_each(|logit| *logit = sigmoid(*logit));
                (&preferences[..], EPSILON)
            }
        };
        let mut chosen = [(0, 0.0); MAX_USED];
        let chosen = &mut chosen[..self.used];
        for place in chosen.iter_mut() {
            let rank = |expert: usize| logits[expert] + preferences.get(expert).unwrap_or(&0.0);
            let best = (1..logits.len()).fold(0, |best, other| if rank(other) > rank(best) { other } else { best });
            *place = (best, std::mem::replace(&mut logits[best], f32::NEG_INFINITY));
        }
        if let Scoring::Softmax = self.scoring {
            let top = chosen[0].1;
            chosen.iter_mut().for_each(|(_, score)| *score = (*score - top).exp());
        }
        sum += chosen.iter().map(|(_, score)| score).sum::<f32>();
        logits.fill(0.0);
        for (expert, score) in chosen {
            logits[*expert] = self.total * *score / sum;
        }
    }
}
