//! What the Gemma architectures have in common: sliding-window layers between global ones, QK-norm, and an RMSNorm
//! after each block.

use super::{AttentionSpec, LoadError, ModelFile, RopeStyle, Transformer};
use crate::native::file::{MAX_CONTEXT, MAX_LAYERS};

const PATTERN: &str = "attention.sliding_window_pattern";

/// Every `period`th layer is global, unless the file has another period or a flag for each layer.
pub fn attention(file: &mut ModelFile<'_>, layer: usize, period: usize) -> Result<AttentionSpec, LoadError> {
    let is_local = match file.get::<usize>(PATTERN) {
        Ok(_) => !(layer + 1).is_multiple_of(file.size_or(PATTERN, period, MAX_LAYERS)?),
        Err(_) => file.layer_flag(PATTERN, layer)? == Some(true),
    };
    let spec = match file.get::<usize>("attention.sliding_window")?.filter(|window| is_local && *window > 0) {
        Some(window) => AttentionSpec::read_local(file, layer, window.min(MAX_CONTEXT))?,
        None => AttentionSpec::read(file, layer, RopeStyle::Neox)?,
    };
    Ok(AttentionSpec { qk_norm: true, ..spec })
}

/// Attention as it is from Gemma 3n on. The last `sharing` layers have no keys and values of their own.
pub fn later_attention(
    file: &mut ModelFile<'_>,
    layer: usize,
    period: usize,
    sharing: usize,
) -> Result<AttentionSpec, LoadError> {
    let shares_cache = layer >= file.layers().saturating_sub(sharing);
    Ok(AttentionSpec { scale: 1.0, value_norm: true, shares_cache, ..attention(file, layer, period)? })
}

pub fn finish(file: &ModelFile<'_>, mut network: Transformer) -> Result<Transformer, LoadError> {
    network.embedding_scale = (file.needs.width as f32).sqrt();
    network.logit_softcap =
        file.get::<f32>("final_logit_softcapping")?.filter(|cap| *cap > 0.0).or(network.logit_softcap);
    Ok(network)
}
