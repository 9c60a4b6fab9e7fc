//! SmolLM3: Llama, except that every fourth layer has no RoPE (NoPE).

use super::{AttentionSpec, LoadError, ModelFile, Residual, RopeStyle, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    Transformer::load(file, |file, layer| {
        let mut attention = AttentionSpec::read(file, layer, RopeStyle::Interleaved)?;
        attention.rope.take_if(|_| layer % 4 == 3);
        Residual::llama_style(file, layer, &attention)
    })
}
