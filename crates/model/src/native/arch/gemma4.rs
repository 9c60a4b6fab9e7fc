//! Gemma 4. The small models share KV caches and have per-layer embeddings; the large ones use keys as values, or MoE.

use super::{Activation, Attention, AttentionSpec, FeedForward, LoadError, ModelFile, Residual, Transformer, gemma};
use crate::native::blocks::{KeepEmbeddings, Moe, MoeWithSharedExpert, PerLayerInput};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    let mut network = Transformer::load(file, load_layer)?;
    if PerLayerInput::is_used(file)? {
        network.layers.insert(0, Box::new(KeepEmbeddings::load(file)?));
    }
    gemma::finish(file, network)
}

fn load_layer(file: &mut ModelFile<'_>, layer: usize) -> Result<Residual, LoadError> {
    let sharing = file.get("attention.shared_kv_layers")?.unwrap_or(0);
    let attention = gemma::later_attention(file, layer, 6, sharing)?;
    let attention = AttentionSpec { keys_as_values: true, sees_whole_images: attention.window.is_some(), ..attention };
    let attention = Attention::load(file, layer, &attention)?;
    let mut blocks = Residual::default().then(attention, Some(file.block_norm(layer, "post_attention_norm")?));

    let dense = FeedForward::load(file, layer, "ffn_norm", Activation::Gelu)?;
    let after = Some(file.block_norm(layer, "post_ffw_norm")?);
    blocks = if file.has(&format!("blk.{layer}.ffn_gate_inp.weight")) {
        blocks.then(with_experts(file, layer, dense)?, after)
    } else {
        blocks.then(dense, after)
    };
    if PerLayerInput::is_used(file)? {
        blocks = blocks.then(PerLayerInput::load(file, layer)?, Some(file.block_norm(layer, "post_norm")?));
    }
    blocks.scale = file.optional_vector(&format!("blk.{layer}.layer_output_scale.weight"), 1)?.map(|scale| scale[0]);
    Ok(blocks)
}

fn with_experts(file: &mut ModelFile<'_>, layer: usize, dense: FeedForward) -> Result<MoeWithSharedExpert, LoadError> {
    let mut experts = Moe::load(file, layer, "pre_ffw_norm_2", Activation::Gelu)?;
    let width = file.needs.width;
    experts.router_norm = file.norm(&format!("blk.{layer}.ffn_gate_inp.scale"), width)?;
    experts.router_norm.weight.iter_mut().for_each(|weight| *weight /= (width as f32).sqrt());
    let norms = [file.block_norm(layer, "post_ffw_norm_1")?, file.block_norm(layer, "post_ffw_norm_2")?];
    Ok(MoeWithSharedExpert::normed(dense, experts, norms))
}
