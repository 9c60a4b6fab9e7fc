//! SmolLM3: Llama, except that every fourth layer knows nothing of positions.

use super::{AttentionSpec, LoadError, ModelFile, Pairing, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    let attention = AttentionSpec::read(file, Pairing::Adjacent)?;
    Transformer::load(file, |layer| match layer % 4 {
        3 => AttentionSpec { rope: None, ..attention.clone() },
        _ => attention.clone(),
    })
}
