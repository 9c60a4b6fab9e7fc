//! Llama and its many relatives, SmolLM2 among them.

use super::{AttentionSpec, LoadError, ModelFile, Pairing, Residual, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    if file.get::<usize>("expert_count")?.is_some_and(|experts| experts > 0) {
        return Err(LoadError::Unsupported("a mixture of experts in the llama architecture".into()));
    }
    Transformer::load(file, |file, layer| {
        // The converter permutes the rows of Q and K so that neighbours turn together.
        let attention = AttentionSpec::read(file, layer, Pairing::Adjacent)?;
        Residual::usual(file, layer, &attention)
    })
}
