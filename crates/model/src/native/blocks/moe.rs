//! A mixture of experts (MoE) with top-k routing: each token goes through the few feed-forward blocks that score
//! highest for it.

use promptd_kernels::matmul::MAX_COLUMNS;
use promptd_kernels::vector::{Activation, RmsNorm, add_rms_norm, all_finite, for_each_row, rms_norm};
use promptd_kernels::{Input, MAX_BATCH};

use super::{Block, FeedForward};
use crate::linear::{HiddenLayer, Mlp, Weight};
use crate::native::LoadError;
use crate::native::file::ModelFile;
use crate::native::pass::{Pass, Workspace};

const MAX_EXPERTS: usize = 1024;
const MAX_USED: usize = 64;

pub struct Moe {
    norm: RmsNorm,
    /// The router has a norm of its own in some models.
    pub router_norm: RmsNorm,
    router: Weight,
    experts: Vec<Expert>,
    used: usize,
    activation: Activation,
}

struct Expert {
    gate: Weight,
    up: Weight,
    down: Weight,
    scale: f32,
}

impl Moe {
    /// `norm` names the norm on its input.
    pub fn load(file: &mut ModelFile<'_>, layer: usize, norm: &str, activation: Activation) -> Result<Self, LoadError> {
        let name = |part: &str| format!("blk.{layer}.ffn_{part}");
        let width = file.needs.width;
        let count = file.size("expert_count", MAX_EXPERTS)?;
        let used = file.layer_size("expert_used_count", layer, None, count.min(MAX_USED))?;
        let hidden = file.layer_size("expert_feed_forward_length", layer, None, MAX_COLUMNS)?;
        file.needs.temporaries(&[hidden, hidden, width, count, width]);
        let norm = file.block_norm(layer, norm)?;
        let router = file.weight(&name("gate_inp.weight"), count, width)?;
        // The least rounding of a score can change which experts a token gets.
        file.needs.weights.keep_on_cpu(&[&router]);

        let separate = ["gate_exps.weight", "up_exps.weight"].map(|part| (name(part), hidden));
        let [gate, up] = file.parts(&name("gate_up_exps.weight"), separate);
        let [down] = file.parts(&name("down_exps.weight"), [(name("down_exps.weight"), width)]);
        let scales = file.optional_vector(&name("down_exps.scale"), count)?.unwrap_or_else(|| vec![1.0; count]);
        let experts = scales.into_iter().enumerate().map(|(number, scale)| {
            let gate = file.stacked_part(&gate, width, number, count)?;
            let up = file.stacked_part(&up, width, number, count)?;
            file.needs.weights.share_input(&[&gate, &up]);
            Ok(Expert { gate, up, down: file.stacked_part(&down, hidden, number, count)?, scale })
        });
        let experts = experts.collect::<Result<_, LoadError>>()?;
        Ok(Self { router_norm: norm.clone(), norm, router, experts, used, activation })
    }
}

impl Block for Moe {
    /// Each expert's weights are read once for all its tokens. A token's results are added in the experts' order,
    /// whatever else is in the batch.
    fn forward(&self, pass: &mut Pass<'_>) {
        let tokens = pass.tokens();
        let width = pass.width();
        let len = pass.stream_len();
        let lease = &pass.lease;
        let Workspace { residual, update, temporaries: [gate, up, rows, shares, results], linear, .. } = pass.space;
        let residual = &residual[..len];
        let count = self.experts.len();
        let shares = &mut shares[..tokens * count];
        linear.apply(lease, Input::rms_norm(residual, &self.router_norm), &mut [(&self.router, shares)]);
        for_each_row(lease, shares, count, |_, scores| top_k_softmax(scores, self.used));

        update[..len].fill(0.0);
        for (number, expert) in self.experts.iter().enumerate() {
            let mut members = [0; MAX_BATCH];
            let mut size = 0;
            for token in (0..tokens).filter(|token| shares[token * count + number] != 0.0) {
                members[size] = token;
                size += 1;
            }
            if size == 0 {
                continue;
            }
            let rows = &mut rows[..size * width];
            for_each_row(lease, rows, width, |at, row| row.copy_from_slice(&residual[members[at] * width..][..width]));
            let hidden = HiddenLayer::Gated { gate: &expert.gate, up: &expert.up };
            let mlp = Mlp { activation: self.activation, hidden, down: &expert.down };
            let results = &mut results[..rows.len()];
            linear.feed_forward(lease, Input::rms_norm(rows, &self.norm), &mlp, [gate, up], results);
            for (token, result) in members.iter().zip(results.chunks_exact(width)) {
                let share = shares[token * count + number] * expert.scale;
                update[token * width..].iter_mut().zip(result).for_each(|(sum, value)| *sum += share * value);
            }
        }
    }
}

/// The softmax of the `used` highest scores. The others become 0.
fn top_k_softmax(scores: &mut [f32], used: usize) {
    if !all_finite(scores) {
        scores.fill(0.0);
        // Picking among the rest would hide the fault.
        scores[0] = f32::NAN;
        return;
    }
    let mut chosen = [(0, 0.0); MAX_USED];
    for place in &mut chosen[..used] {
        let best = (1..scores.len()).fold(0, |best, other| if scores[other] > scores[best] { other } else { best });
        *place = (best, std::mem::replace(&mut scores[best], f32::NEG_INFINITY));
    }
    let weight = |score: f32| (score - chosen[0].1).exp();
    let total: f32 = chosen[..used].iter().map(|(_, score)| weight(*score)).sum();
    scores.fill(0.0);
    for (expert, score) in &chosen[..used] {
        scores[*expert] = weight(*score) / total;
    }
}

/// A dense block for all tokens beside the routed experts. Each result goes through an RMSNorm before they are added.
pub struct MoeWithSharedExpert {
    dense: (FeedForward, RmsNorm),
    experts: (Moe, RmsNorm),
}

impl MoeWithSharedExpert {
    pub fn new(file: &mut ModelFile<'_>, dense: (FeedForward, RmsNorm), experts: (Moe, RmsNorm)) -> Self {
        file.needs.temporaries(&[0, 0, file.needs.width]);
        Self { dense, experts }
    }
}

impl Block for MoeWithSharedExpert {
    fn forward(&self, pass: &mut Pass<'_>) {
        let len = pass.stream_len();
        self.experts.0.forward(pass);
        // The dense block needs only the first two temporaries.
        pass.space.temporaries[2][..len].copy_from_slice(&pass.space.update[..len]);
        self.dense.0.forward(pass);
        let Workspace { update, temporaries: [_, _, routed, ..], .. } = pass.space;
        rms_norm(&pass.lease, &mut update[..len], &self.dense.1);
        add_rms_norm(&pass.lease, &mut update[..len], routed, &self.experts.1);
    }
}
