//! Qwen2 and Qwen2.5. Their biases on Q, K and V are found by the attention block itself.

use super::{AttentionSpec, LoadError, ModelFile, Residual, RopeStyle, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    Transformer::load(file, |file, layer| {
        let attention = AttentionSpec::read(file, layer, RopeStyle::Neox)?;
        Residual::llama_style(file, layer, &attention)
    })
}
