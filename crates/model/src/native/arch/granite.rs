//! Granite 3 and the dense Granite 4: Llama with factors on the embeddings, the scores and each block's result, and a
//! divisor on the logits.

use super::{AttentionSpec, LoadError, ModelFile, Residual, RopeStyle, Transformer};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    let has_rope = file.get("rope.scaling.finetuned")?.unwrap_or(true);
    let update_scale = Some(file.positive_or("residual_scale", 1.0)?);
    let mut network = Transformer::load(file, |file, layer| {
        let mut attention = AttentionSpec::read(file, layer, RopeStyle::Interleaved)?;
        attention.scale = file.positive_or("attention.scale", attention.scale)?;
        attention.rope.take_if(|_| !has_rope);
        let mut blocks = Residual::llama_style(file, layer, &attention)?;
        blocks.update_scale = update_scale;
        Ok(blocks)
    })?;
    network.embedding_scale = file.positive_or("embedding_scale", 1.0)?;
    network.divide_logits(file.positive_or("logit_scale", 1.0)?);
    Ok(network)
}
