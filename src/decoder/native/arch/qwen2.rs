//! Qwen2 and Qwen2.5. Their biases on Q, K and V are found by the attention block itself.

use super::{AttentionSpec, LoadError, ModelFile, Pairing, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    let attention = AttentionSpec::read(file, Pairing::Halves)?;
    Transformer::load(file, |_| attention.clone())
}
