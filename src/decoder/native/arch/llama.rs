//! Llama and its many relatives, SmolLM2 among them.

use super::{AttentionSpec, LoadError, ModelFile, Pairing, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    if file.get::<usize>("expert_count")?.is_some_and(|experts| experts > 0) {
        return Err(LoadError::Unsupported("a mixture of experts in the llama architecture".into()));
    }
    // The converter permutes the rows of Q and K so that neighbours turn together.
    let attention = AttentionSpec::read(file, Pairing::Adjacent)?;
    Transformer::load(file, |_| attention.clone())
}
