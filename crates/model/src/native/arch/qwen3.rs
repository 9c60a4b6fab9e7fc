//! Qwen3, which has QK-norm: an RMSNorm on each query and key head. The text model of Qwen3-VL differs only in using
//! M-RoPE.

use super::{AttentionSpec, LoadError, ModelFile, Residual, RopeStyle, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    Transformer::load(file, |file, layer| {
        let attention = AttentionSpec { qk_norm: true, ..AttentionSpec::read(file, layer, RopeStyle::Neox)? };
        Residual::llama_style(file, layer, &attention)
    })
}
