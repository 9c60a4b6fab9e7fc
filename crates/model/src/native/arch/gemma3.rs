//! Gemma 3. The converter has already added 1 to the weights of its norms.

use super::{Activation, Attention, AttentionSpec, FeedForward, LoadError, ModelFile, Residual, Transformer, gemma};

/// No key holds the scale of the queries. The 27B model, which has its own, is known by its depth.
const LAYERS_OF_27B: usize = 62;

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    let network = Transformer::load(file, |file, layer| {
        let mut attention = AttentionSpec::read_local_or_global(file, layer, 6)?;
        if file.layers() == LAYERS_OF_27B {
            attention.scale = ((file.needs.width / attention.heads) as f32).sqrt().recip();
        }
        let attention = Attention::load(file, layer, &attention)?;
        let feed_forward = FeedForward::load(file, layer, "ffn_norm", Activation::Gelu)?;
        Ok(Residual::default()
            .then(attention, Some(file.block_norm(layer, "post_attention_norm")?))
            .then(feed_forward, Some(file.block_norm(layer, "post_ffw_norm")?)))
    })?;
    gemma::finish(file, network)
}
