//! Layers, which change the residual stream. Most are a few blocks that each add to it.

use promptd_kernels::Lease;
use promptd_kernels::vector::{Activation, RmsNorm, for_each_row};

use super::LoadError;
use super::blocks::{Attention, AttentionSpec, Block, FeedForward};
use super::file::ModelFile;
use super::pass::Pass;

pub trait Layer: Send + Sync {
    /// It may leave the pass with fewer tokens, or with none.
    fn forward(&self, pass: &mut Pass<'_>);
}

#[derive(Default)]
pub struct Residual {
    /// Each with the norm that its result goes through.
    blocks: Vec<(Box<dyn Block>, Option<RmsNorm>)>,
    /// The factor on each block's result.
    pub update_scale: Option<f32>,
    /// The factor on the whole stream at the end.
    pub scale: Option<f32>,
}

impl Residual {
    /// Pre-norm attention, and then a SwiGLU feed-forward block.
    pub fn llama_style(file: &mut ModelFile<'_>, layer: usize, attention: &AttentionSpec) -> Result<Self, LoadError> {
        Ok(Self::default()
            .then(Attention::load(file, layer, attention)?, None)
            .then(FeedForward::load(file, layer, "ffn_norm", Activation::Silu)?, None))
    }

    pub fn then(mut self, block: impl Block + 'static, norm: Option<RmsNorm>) -> Self {
        self.blocks.push((Box::new(block), norm));
        self
    }
}

impl Layer for Residual {
    fn forward(&self, pass: &mut Pass<'_>) {
        for (block, norm) in &self.blocks {
            block.forward(pass);
            if pass.tokens() == 0 {
                return;
            }
            let (len, width) = (pass.stream_len(), pass.width());
            scale(&pass.lease, &mut pass.space.update[..len], width, self.update_scale);
            pass.add_update(norm.as_ref());
        }
        let (len, width) = (pass.stream_len(), pass.width());
        scale(&pass.lease, &mut pass.space.residual[..len], width, self.scale);
    }
}

fn scale(lease: &Lease<'_>, rows: &mut [f32], width: usize, factor: Option<f32>) {
    if let Some(factor) = factor {
        for_each_row(lease, rows, width, |_, row| row.iter_mut().for_each(|value| *value *= factor));
    }
}
