//! Qwen3 with a mixture of experts (MoE) in place of each feed-forward block.

use super::{Activation, Attention, AttentionSpec, LoadError, ModelFile, Residual, RopeStyle, Transformer};
use crate::native::blocks::Moe;

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    Transformer::load(file, |file, layer| {
        let attention = AttentionSpec { qk_norm: true, ..AttentionSpec::read(file, layer, RopeStyle::Neox)? };
        Ok(Residual::default()
            .then(Attention::load(file, layer, &attention)?, None)
            .then(Moe::load(file, layer, "ffn_norm", Activation::Silu)?, None))
    })
}
