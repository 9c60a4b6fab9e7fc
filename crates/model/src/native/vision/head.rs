//! The patch merger, from the patches of a token to that token's embedding, and DeepStack's heads. This is where the
//! families differ.

use promptd_gguf::quant::{DType, quantize};
use promptd_image::Family;
use promptd_kernels::vector::{Activation, LayerNorm, RmsNorm, add, for_each_row, mean_layer_norm};
use promptd_kernels::{Cancelled, Input, Matrix};

use super::dense::{Dense, layer_norm, narrowed};
use super::pass::{Buffers, EncoderPass, span};
use super::sizes::Sizes;
use crate::linear::{Shape, Weight};
use crate::native::LoadError;
use crate::native::file::{ModelFile, Part};

pub struct Head {
    /// On each patch, or on all of a token's together.
    norm: LayerNorm,
    merger: Merger,
}

enum Merger {
    /// SmolVLM's: pixel shuffle, then one matmul.
    Linear(Weight),
    /// Qwen's: two matmuls, with an activation between them.
    Mlp(Dense, Dense),
    /// Gemma's: average pooling and RMSNorm, then one matmul.
    AvgPool(RmsNorm, Weight),
}

impl Head {
    pub fn last(file: &mut ModelFile<'_>, sizes: &Sizes) -> Result<Self, LoadError> {
        let Sizes { width, text_width, epsilon, .. } = *sizes;
        let merger = match sizes.preprocessor.family {
            Family::SmolVlm => {
                let part = Part::whole("mm.model.fc.weight".into(), text_width);
                let k = sizes.merged_width();
                Merger::Linear(narrowed(file, &part, k, Shape { k, n: text_width })?)
            }
            Family::Qwen => mlp(file, sizes, ["mm.0", "mm.2"])?,
            Family::Gemma => {
                let name = "mm.input_projection.weight";
                let stored = file.matrix(name, &[text_width, width], 0..width)?;
                let shape = Shape { k: width, n: text_width };
                let weight = file.remade(name, DType::F32, shape, move |bytes| transpose(&stored, bytes));
                Merger::AvgPool(RmsNorm { weight: file.vector("mm.soft_emb_norm.weight", width)?, epsilon }, weight)
            }
        };
        Ok(Self { norm: layer_norm(file, sizes, "v.post_ln", width)?, merger })
    }

    pub fn deepstack(file: &mut ModelFile<'_>, sizes: &Sizes, layer: usize) -> Result<Option<Self>, LoadError> {
        let name = |part: &str| format!("v.deepstack.{layer}.{part}");
        if sizes.preprocessor.family != Family::Qwen || !file.has(&name("norm.weight")) {
            return Ok(None);
        }
        let norm = layer_norm(file, sizes, &name("norm"), sizes.merged_width())?;
        Ok(Some(Self { norm, merger: mlp(file, sizes, [&name("fc1"), &name("fc2")])? }))
    }

    /// Writes a row for each token.
    pub fn forward(&self, pass: &mut EncoderPass<'_>, out: &mut [f32]) -> Result<(), Cancelled> {
        let sizes = pass.sizes;
        let merged = pass.sizes.merged_width();
        pass.in_batches(out.len() / sizes.text_width, |EncoderPass { lease, linear, buffers, .. }, batch| {
            let Buffers { residual, wide, .. } = buffers;
            let patches = &residual[span(&batch, merged)];
            let out = &mut out[span(&batch, sizes.text_width)];
            let input = Input::layer_norm(patches, &self.norm, merged);
            match &self.merger {
                Merger::Linear(weight) => linear.apply(lease, input, &mut [(weight, out)]),
                Merger::Mlp(first, second) => {
                    let hidden = &mut wide[..patches.len()];
                    linear.apply(lease, input, &mut [(&first.weight, hidden)]);
                    let input = Input::activated(Activation::ExactGelu, hidden, &first.bias);
                    linear.apply(lease, input, &mut [(&second.weight, out)]);
                    for_each_row(lease, out, sizes.text_width, |_, row| add(row, &second.bias));
                }
                Merger::AvgPool(norm, weight) => {
                    let means = &mut wide[..batch.len() * sizes.width];
                    mean_layer_norm(lease, patches, &self.norm, means);
                    linear.apply(lease, Input::rms_norm(means, norm), &mut [(weight, out)]);
                }
            }
        })
    }
}

fn mlp(file: &mut ModelFile<'_>, sizes: &Sizes, [first, second]: [&str; 2]) -> Result<Merger, LoadError> {
    let merged = sizes.merged_width();
    Ok(Merger::Mlp(Dense::load(file, first, merged, merged)?, Dense::load(file, second, sizes.text_width, merged)?))
}

fn transpose(stored: &Matrix, bytes: &mut Vec<u8>) {
    let mut values = vec![0.0; stored.rows() * stored.columns()];
    values.chunks_exact_mut(stored.columns()).enumerate().for_each(|(row, out)| stored.read_row(row, out));
    for column in 0..stored.columns() {
        quantize(DType::F32, &Vec::from_iter(values[column..].iter().step_by(stored.columns()).copied()), bytes);
    }
}
