//! Qwen3.5 and 3.6 with a mixture of experts (MoE), and a shared expert behind a sigmoid gate.

use promptd_kernels::matmul::MAX_COLUMNS;

use super::qwen35::{self, FEED_FORWARD_NORM};
use super::{Activation, FeedForward, LoadError, ModelFile, Residual, Transformer};
use crate::native::blocks::{Moe, MoeWithSharedExpert};
use crate::native::file::Part;

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    qwen35::hybrid(file, experts)
}

pub fn prediction_layer(file: &mut ModelFile<'_>, layer: usize) -> Result<Residual, LoadError> {
    Ok(qwen35::attention(file, layer)?.then(experts(file, layer)?, None))
}

fn experts(file: &mut ModelFile<'_>, layer: usize) -> Result<MoeWithSharedExpert, LoadError> {
    let name = |part: &str| format!("blk.{layer}.ffn_{part}_shexp.weight");
    let routed = Moe::load(file, layer, FEED_FORWARD_NORM, Activation::Silu)?;
    let hidden = file.size_or("expert_shared_feed_forward_length", file.rows_of(&name("up")), MAX_COLUMNS)?;
    let parts = ["gate", "up"].map(|part| Part::whole(name(part), hidden));
    let norm = file.block_norm(layer, FEED_FORWARD_NORM)?;
    let shared = FeedForward::of_parts(file, norm, parts, &name("down"), Activation::Silu)?;
    let gate = file.weight(&name("gate_inp"), 1, file.needs.width)?;
    file.needs.weights.keep_on_cpu(&[&gate]);
    Ok(MoeWithSharedExpert::gated(shared, routed, gate))
}
