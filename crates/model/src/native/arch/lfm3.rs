//! LFM3: short convolutions, and sliding-window and global attention with a gate on each head. An RMSNorm may follow
//! each block.

use super::{Activation, Attention, AttentionSpec, FeedForward, LoadError, ModelFile, Residual, Transformer};
use crate::native::blocks::{Gating, ShortConv};

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    Transformer::load(file, |file, layer| {
        let after = file.optional_block_norm(layer, "post_attention_norm")?;
        let mixer = if ShortConv::is_at(file, layer)? {
            Residual::default().then(ShortConv::load(file, layer)?, after)
        } else {
            let usual = AttentionSpec::read_local_or_global(file, layer, 1)?;
            let attention = AttentionSpec { gating: Gating::EachHead, ..usual };
            Residual::default().then(Attention::load(file, layer, &attention)?, after)
        };
        let feed_forward = FeedForward::load(file, layer, "ffn_norm", Activation::Silu)?;
        Ok(mixer.then(feed_forward, file.optional_block_norm(layer, "post_ffw_norm")?))
    })
}
