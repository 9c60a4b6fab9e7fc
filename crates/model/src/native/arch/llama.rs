//! Llama and its many relatives, SmolLM2 among them: RMSNorm, GQA with RoPE, and SwiGLU.

use super::{AttentionSpec, LoadError, ModelFile, Residual, RopeStyle, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    if file.get::<usize>("expert_count")?.is_some_and(|experts| experts > 0) {
        return Err(LoadError::Unsupported("a mixture of experts in the llama architecture".into()));
    }
    Transformer::load(file, |file, layer| {
        // The converter permutes Q and K for interleaved RoPE.
        let attention = AttentionSpec::read(file, layer, RopeStyle::Interleaved)?;
        Residual::llama_style(file, layer, &attention)
    })
}
