//! Ministral 3 and Mistral Small 3: Llama with YaRN, and queries that grow past the original context.

use super::{AttentionSpec, LoadError, ModelFile, Residual, RopeStyle, Transformer};
use crate::native::blocks::Temperature;
use crate::native::file::MAX_CONTEXT;

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    let temperature = match file.get::<f32>("attention.temperature_scale")?.filter(|scale| *scale > 0.0) {
        Some(scale) => {
            Some(Temperature { scale, span: file.size("rope.scaling.original_context_length", MAX_CONTEXT)? })
        }
        None => None,
    };
    Transformer::load(file, |file, layer| {
        let attention = AttentionSpec { temperature, ..AttentionSpec::read(file, layer, RopeStyle::Interleaved)? };
        Residual::llama_style(file, layer, &attention)
    })
}
