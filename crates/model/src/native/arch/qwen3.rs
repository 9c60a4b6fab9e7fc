//! Qwen3, which normalises each query and key head. The text model of Qwen3-VL differs only in its positions.

use super::{AttentionSpec, LoadError, ModelFile, Pairing, Residual, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    Transformer::load(file, |file, layer| {
        let attention = AttentionSpec { head_norms: true, ..AttentionSpec::read(file, layer, Pairing::Halves)? };
        Residual::usual(file, layer, &attention)
    })
}
