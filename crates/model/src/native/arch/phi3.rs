//! Phi-3 and Phi-4: Llama with fused projections, a partial RoPE with LongRoPE's factors, and perhaps a sliding window.

use super::{
    Activation, Attention, AttentionSpec, FeedForward, LoadError, ModelFile, Residual, RopeStyle, Transformer,
};
use crate::native::file::{MAX_CONTEXT, Part};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    // The models that have none give one that is longer than their context.
    let context = file.size("context_length", MAX_CONTEXT)?;
    let window = AttentionSpec::window(file)?.filter(|window| *window < context);
    Transformer::load(file, |file, layer| {
        let name = |part: &str| format!("blk.{layer}.ffn_{part}.weight");
        let attention = AttentionSpec { window, ..AttentionSpec::read(file, layer, RopeStyle::Neox)? };
        let attention = Attention::load(file, layer, &attention)?;
        let gate_and_up = Part::equal(&name("up"), FeedForward::hidden(file, layer)?);
        let norm = file.block_norm(layer, "ffn_norm")?;
        let feed_forward = FeedForward::of_parts(file, norm, gate_and_up, &name("down"), Activation::Silu)?;
        Ok(Residual::default().then(attention, None).then(feed_forward, None))
    })
}
