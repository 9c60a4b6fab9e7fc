//! A mixture of experts (MoE) with top-k routing: each token goes through the few feed-forward blocks that score
//! highest for it.

mod expert;
mod router;
mod shared;

use promptd_kernels::vector::{Activation, RmsNorm, for_each_row};
use promptd_kernels::{Input, MAX_BATCH};

use self::expert::Expert;
use self::router::Router;
pub use self::shared::MoeWithSharedExpert;
use super::Block;
use crate::native::LoadError;
use crate::native::file::ModelFile;
use crate::native::pass::{Pass, Workspace};

pub struct Moe {
    norm: RmsNorm,
    /// The router has a norm of its own in some models.
    pub router_norm: RmsNorm,
    router: Router,
    experts: Vec<Expert>,
}

impl Moe {
    /// `norm` names the norm on its input.
    pub fn load(file: &mut ModelFile<'_>, layer: usize, norm: &str, activation: Activation) -> Result<Self, LoadError> {
        Self::with_experts(file, layer, norm, |file, count| Expert::load_all(file, layer, count, activation))
    }

    /// With gpt-oss's experts, which have biases and a clamped SwiGLU.
    pub fn load_clamped(file: &mut ModelFile<'_>, layer: usize, norm: &str) -> Result<Self, LoadError> {
        Self::with_experts(file, layer, norm, |file, count| Expert::load_all_clamped(file, layer, count))
    }

    fn with_experts(
        file: &mut ModelFile<'_>,
        layer: usize,
        norm: &str,
        experts: impl FnOnce(&mut ModelFile<'_>, usize) -> Result<Vec<Expert>, LoadError>,
    ) -> Result<Self, LoadError> {
        let router = Router::load(file, layer)?;
        let norm = file.block_norm(layer, norm)?;
        let width = file.needs.width;
        file.needs.temporaries(&[0, 0, width, router.experts(), width]);
        Ok(Self { router_norm: norm.clone(), norm, experts: experts(file, router.experts())?, router })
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
        self.router.route(lease, linear, Input::rms_norm(residual, &self.router_norm), shares);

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
            let results = &mut results[..rows.len()];
            expert.forward(lease, linear, Input::rms_norm(rows, &self.norm), [gate, up], results);
            for (token, result) in members.iter().zip(results.chunks_exact(width)) {
                let share = shares[token * count + number] * expert.scale;
                update[token * width..].iter_mut().zip(result).for_each(|(sum, value)| *sum += share * value);
            }
        }
    }
}
