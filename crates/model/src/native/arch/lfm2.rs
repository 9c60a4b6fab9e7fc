//! LFM2 and 2.5: a hybrid of short convolutions and attention with QK-norm. `lfm2moe` has a mixture of experts (MoE) with
//! sigmoid routing after its first layers.

use super::{
    Activation, Attention, AttentionSpec, FeedForward, LoadError, ModelFile, Residual, RopeStyle, Transformer,
};
use crate::native::blocks::{Moe, ShortConv};

/// Despite its name, it is the last norm.
const OUTPUT_NORM: &str = "token_embd_norm.weight";

pub fn load(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    with_dense_layers(file, file.layers())
}

pub fn load_with_experts(file: &mut ModelFile<'_>) -> Result<Transformer, LoadError> {
    with_dense_layers(file, file.get("leading_dense_block_count")?.unwrap_or(0))
}

fn with_dense_layers(file: &mut ModelFile<'_>, dense: usize) -> Result<Transformer, LoadError> {
    let window = AttentionSpec::window(file)?;
    Transformer::load_layers(file, 0..file.layers(), Some(OUTPUT_NORM), |file, layer| {
        let mixer = if ShortConv::is_at(file, layer)? {
            Residual::default().then(ShortConv::load(file, layer)?, None)
        } else {
            let attention =
                AttentionSpec { qk_norm: true, window, ..AttentionSpec::read(file, layer, RopeStyle::Neox)? };
            Residual::default().then(Attention::load(file, layer, &attention)?, None)
        };
        Ok(if layer < dense {
            mixer.then(FeedForward::load(file, layer, "ffn_norm", Activation::Silu)?, None)
        } else {
            mixer.then(Moe::load(file, layer, "ffn_norm", Activation::Silu)?, None)
        })
    })
}
