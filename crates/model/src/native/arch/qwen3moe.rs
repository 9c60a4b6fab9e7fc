//! Qwen3 with a mixture of experts in place of each feed-forward block.

use super::{Activation, Attention, AttentionSpec, LoadError, ModelFile, Pairing, Residual, Transformer};
use crate::native::blocks::Experts;

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    Transformer::load(file, |file, layer| {
        let attention = AttentionSpec { head_norms: true, ..AttentionSpec::read(file, layer, Pairing::Halves)? };
        Ok(Residual::default()
            .then(Attention::load(file, layer, &attention)?, None)
            .then(Experts::load(file, layer, "ffn_norm", Activation::Silu)?, None))
    })
}
