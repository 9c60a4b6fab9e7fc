//! SmolLM3: Llama, except that every fourth layer knows nothing of positions.

use super::{AttentionSpec, LoadError, ModelFile, Pairing, Residual, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    Transformer::load(file, |file, layer| {
        let mut attention = AttentionSpec::read(file, layer, Pairing::Adjacent)?;
        attention.rope.take_if(|_| layer % 4 == 3);
        Residual::usual(file, layer, &attention)
    })
}
