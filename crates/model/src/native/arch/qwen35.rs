//! Qwen3.5: a hybrid of mostly Gated DeltaNet layers, with gated attention in every few.

use super::{
    Activation, Attention, AttentionSpec, FeedForward, LoadError, ModelFile, Residual, RopeStyle, Transformer,
};
use crate::native::blocks::{Block, GatedDeltaNet, Gating};
use crate::native::file::MAX_LAYERS;

pub const FEED_FORWARD_NORM: &str = "post_attention_norm";

type FeedForwardLoader<B> = fn(&mut ModelFile<'_>, usize) -> Result<B, LoadError>;

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    hybrid(file, dense)
}

pub fn prediction_layer(file: &mut ModelFile<'_>, layer: usize) -> Result<Residual, LoadError> {
    Ok(attention(file, layer)?.then(dense(file, layer)?, None))
}

pub fn hybrid<B: Block + 'static>(
    file: &mut ModelFile<'_>,
    feed_forward: FeedForwardLoader<B>,
) -> Result<Transformer, LoadError> {
    let interval = file.size_or("full_attention_interval", 4, MAX_LAYERS)?;
    Transformer::load(file, |file, layer| {
        let is_recurrent = file.layer_flag("attention.recurrent_layers", layer)?;
        let mixer = if is_recurrent.unwrap_or(!(layer + 1).is_multiple_of(interval)) {
            Residual::default().then(GatedDeltaNet::load(file, layer)?, None)
        } else {
            attention(file, layer)?
        };
        Ok(mixer.then(feed_forward(file, layer)?, None))
    })
}

pub fn attention(file: &mut ModelFile<'_>, layer: usize) -> Result<Residual, LoadError> {
    let usual = AttentionSpec::read(file, layer, RopeStyle::Neox)?;
    let attention = AttentionSpec { qk_norm: true, gating: Gating::EachValue, ..usual };
    Ok(Residual::default().then(Attention::load(file, layer, &attention)?, None))
}

fn dense(file: &mut ModelFile<'_>, layer: usize) -> Result<FeedForward, LoadError> {
    FeedForward::load(file, layer, FEED_FORWARD_NORM, Activation::Silu)
}
