//! Qwen3, which normalises each query and key head.

use super::{AttentionSpec, LoadError, ModelFile, Pairing, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    let attention = AttentionSpec { head_norms: true, ..AttentionSpec::read(file, Pairing::Halves)? };
    Transformer::load(file, |_| attention.clone())
}
