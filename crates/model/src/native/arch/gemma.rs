//! What the Gemma architectures have in common: sliding-window layers between global ones, QK-norm, and an RMSNorm
//! after each block.

use super::{AttentionSpec, LoadError, ModelFile, Transformer};

/// Attention as it is from Gemma 3n on. Every `period`th layer is global, and the last `sharing` layers have no keys and values of their own.
pub fn later_attention(
    file: &mut ModelFile<'_>,
    layer: usize,
    period: usize,
    sharing: usize,
) -> Result<AttentionSpec, LoadError> {
    let shares_cache = layer >= file.layers().saturating_sub(sharing);
    Ok(AttentionSpec {
        scale: 1.0,
        value_norm: true,
        shares_cache,
        ..AttentionSpec::read_local_or_global(file, layer, period)?
    })
}

pub fn finish(file: &ModelFile<'_>, mut network: Transformer) -> Result<Transformer, LoadError> {
    network.embedding_scale = (file.needs.width as f32).sqrt();
    network.logit_softcap =
        file.get::<f32>("final_logit_softcapping")?.filter(|cap| *cap > 0.0).or(network.logit_softcap);
    Ok(network)
}
