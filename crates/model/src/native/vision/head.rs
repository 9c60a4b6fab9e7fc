//! The patch merger, from the patches of a token to that token's embedding, and DeepStack's heads. This is where the
//! families differ.

use promptd_gguf::quant::{DType, quantize};
use promptd_image::Family;
use promptd_kernels::vector::{Activation, LayerNorm, RmsNorm, add, for_each_row, mean_layer_norm};
use promptd_kernels::{Cancelled, Input, Matrix};

use super::sizes::Sizes;
use crate::linear::{Shape, Weight};
use crate::native::LoadError;
use crate::native::encoder::{Buffers, Dense, EncoderPass, narrowed, span};
use crate::native::file::{ModelFile, Part};

const GEMMA_PROJECTION: &str = "mm.input_projection.weight";

/// Each `LayerNorm` is on each patch, or on all of a token's together.
pub enum Head {
    /// SmolVLM's: pixel shuffle, then one matmul.
    Linear(LayerNorm, Weight),
    /// Qwen's: two matmuls, with an activation between them.
    Mlp(LayerNorm, Dense, Dense),
    /// Gemma 3's: average pooling and RMSNorm, then one matmul.
    AvgPool(LayerNorm, RmsNorm, Weight),
    /// Gemma 4's, which in place of the LayerNorm takes each mean to `(mean * root of the width - bias) * scale`.
    Standardised { bias: Vec<f32>, scale: Vec<f32>, norm: RmsNorm, weight: Weight },
}

impl Head {
    pub fn last(file: &mut ModelFile<'_>, sizes: &Sizes) -> Result<Self, LoadError> {
        let Sizes { width, text_width, epsilon, .. } = *sizes;
        let last_norm = |file: &mut ModelFile<'_>| file.layer_norm("v.post_ln", width, epsilon);
        let projection = |file: &mut ModelFile<'_>, name: &str, k: usize| {
            narrowed(file, &Part::whole(name.into(), text_width), k, Shape { k, n: text_width })
        };
        Ok(match sizes.preprocessor.family {
            Family::SmolVlm => {
                Self::Linear(last_norm(file)?, projection(file, "mm.model.fc.weight", sizes.merged_width())?)
            }
            Family::Qwen => last_norm(file).and_then(|norm| Self::mlp(file, sizes, norm, ["mm.0", "mm.2"]))?,
            Family::Gemma => {
                let stored = file.matrix(GEMMA_PROJECTION, &[text_width, width], 0..width)?;
                let shape = Shape { k: width, n: text_width };
                let weight = file.remade(GEMMA_PROJECTION, DType::F32, shape, move |bytes| transpose(&stored, bytes));
                let norm = RmsNorm { weight: file.vector("mm.soft_emb_norm.weight", width)?, epsilon };
                Self::AvgPool(last_norm(file)?, norm, weight)
            }
            Family::Gemma4 => Self::Standardised {
                bias: file.optional_vector("v.std_bias", width)?.unwrap_or_else(|| vec![0.0; width]),
                scale: file.optional_vector("v.std_scale", width)?.unwrap_or_else(|| vec![1.0; width]),
                norm: RmsNorm { weight: vec![1.0; width], epsilon },
                weight: projection(file, GEMMA_PROJECTION, width)?,
            },
        })
    }

    pub fn deepstack(file: &mut ModelFile<'_>, sizes: &Sizes, layer: usize) -> Result<Option<Self>, LoadError> {
        let name = |part: &str| format!("v.deepstack.{layer}.{part}");
        if sizes.preprocessor.family != Family::Qwen || !file.has(&name("norm.weight")) {
            return Ok(None);
        }
        let norm = file.layer_norm(&name("norm"), sizes.merged_width(), sizes.epsilon)?;
        Self::mlp(file, sizes, norm, [&name("fc1"), &name("fc2")]).map(Some)
    }

    fn mlp(file: &mut ModelFile<'_>, sizes: &Sizes, norm: LayerNorm, names: [&str; 2]) -> Result<Self, LoadError> {
        let k = sizes.merged_width();
        let mut dense = |name: &str, n: usize| Dense::narrowed(file, name, Shape { k, n }, Shape { k, n });
        let (first, second) = (dense(names[0], k)?, dense(names[1], sizes.text_width)?);
        first.require_bias().and(second.require_bias())?;
        Ok(Self::Mlp(norm, first, second))
    }

    /// Writes a row for each token.
    pub fn forward(&self, pass: &mut EncoderPass<'_>, sizes: &Sizes, out: &mut [f32]) -> Result<(), Cancelled> {
        let (width, merged) = (sizes.width, sizes.merged_width());
        pass.in_batches(out.len() / sizes.text_width, |EncoderPass { lease, linear, buffers, .. }, batch| {
            let Buffers { residual, wide: [wide, ..], .. } = buffers;
            let patches = &residual[span(&batch, merged)];
            let out = &mut out[span(&batch, sizes.text_width)];
            match self {
                Self::Linear(norm, weight) => {
                    linear.apply(lease, Input::layer_norm(patches, norm, merged), &mut [(weight, out)]);
                }
                Self::Mlp(norm, first, second) => {
                    let hidden = &mut wide[..patches.len()];
                    linear.apply(lease, Input::layer_norm(patches, norm, merged), &mut [(&first.weight, hidden)]);
                    let input = Input::activated(Activation::ExactGelu, hidden, &first.bias);
                    linear.apply(lease, input, &mut [(&second.weight, out)]);
                    for_each_row(lease, out, sizes.text_width, |_, row| add(row, &second.bias));
                }
                Self::AvgPool(patch_norm, norm, weight) => {
                    let means = &mut wide[..batch.len() * width];
                    mean_layer_norm(lease, patches, patch_norm, means);
                    linear.apply(lease, Input::rms_norm(means, norm), &mut [(weight, out)]);
                }
                Self::Standardised { bias, scale, norm, weight } => {
                    let means = &mut wide[..batch.len() * width];
                    let factor = (width as f32).sqrt() / (merged / width) as f32;
                    for_each_row(lease, means, width, |token, sums| {
                        sums.fill(0.0);
                        patches[token * merged..][..merged].chunks_exact(width).for_each(|patch| add(sums, patch));
                        for ((sum, bias), scale) in sums.iter_mut().zip(bias).zip(scale) {
                            *sum = (*sum * factor - bias) * scale;
                        }
                    });
                    linear.apply(lease, Input::rms_norm(means, norm), &mut [(weight, out)]);
                }
            }
        })
    }
}

fn transpose(stored: &Matrix, bytes: &mut Vec<u8>) {
    let mut values = vec![0.0; stored.rows() * stored.columns()];
    values.chunks_exact_mut(stored.columns()).enumerate().for_each(|(row, out)| stored.read_row(row, out));
    for column in 0..stored.columns() {
        quantize(DType::F32, &Vec::from_iter(values[column..].iter().step_by(stored.columns()).copied()), bytes);
    }
}
