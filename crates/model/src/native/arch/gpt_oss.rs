//! gpt-oss: attention sinks, a sliding window in every other layer, and a mixture of experts (MoE) with biases.

use super::{Attention, AttentionSpec, LoadError, ModelFile, Residual, RopeStyle, Transformer};
use crate::native::blocks::Moe;

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    Transformer::load(file, |file, layer| {
        let window = AttentionSpec::window_of(file, layer, 2)?;
        let attention = AttentionSpec { window, has_sinks: true, ..AttentionSpec::read(file, layer, RopeStyle::Neox)? };
        Ok(Residual::default()
            .then(Attention::load(file, layer, &attention)?, None)
            .then(Moe::load_clamped(file, layer, "post_attention_norm")?, None))
    })
}
