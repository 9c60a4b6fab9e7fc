//! Qwen3.5: a hybrid of mostly Gated DeltaNet layers, with gated attention in every few.

use super::{
    Activation, Attention, AttentionSpec, FeedForward, LoadError, ModelFile, Residual, RopeStyle, Transformer,
};
use crate::native::blocks::GatedDeltaNet;
use crate::native::file::MAX_LAYERS;

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    let interval = file.size_or("full_attention_interval", 4, MAX_LAYERS)?;
    Transformer::load(file, |file, layer| {
        let is_recurrent = file.layer_flag("attention.recurrent_layers", layer)?;
        if is_recurrent.unwrap_or(!(layer + 1).is_multiple_of(interval)) {
            let blocks = Residual::default().then(GatedDeltaNet::load(file, layer)?, None);
            Ok(blocks.then(feed_forward(file, layer)?, None))
        } else {
            attention_layer(file, layer)
        }
    })
}

pub fn attention_layer(file: &mut ModelFile<'_>, layer: usize) -> Result<Residual, LoadError> {
    let attention = AttentionSpec { qk_norm: true, gated: true, ..AttentionSpec::read(file, layer, RopeStyle::Neox)? };
    let blocks = Residual::default().then(Attention::load(file, layer, &attention)?, None);
    Ok(blocks.then(feed_forward(file, layer)?, None))
}

fn feed_forward(file: &mut ModelFile<'_>, layer: usize) -> Result<FeedForward, LoadError> {
    FeedForward::load(file, layer, "post_attention_norm", Activation::Silu)
}
