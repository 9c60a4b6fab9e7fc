//! The patch embedding, plus learned position embeddings that are interpolated bilinearly.

use promptd_gguf::quant::{DType, quantize};
use promptd_image::{Family, Pixels};
use promptd_kernels::vector::{add, for_each_row};
use promptd_kernels::{Cancelled, Input, Matrix};

use super::pass::{Buffers, EncoderPass, span};
use super::sizes::Sizes;
use crate::linear::{Shape, Weight};
use crate::native::LoadError;
use crate::native::file::ModelFile;

pub struct PatchEmbedding {
    /// For each colour, what each byte stands for.
    levels: [[f32; 256]; 3],
    /// In floats and on the CPU: it is under 1% of the work, and rounding pixels would cost faint detail.
    kernel: Weight,
    bias: Vec<f32>,
    positions: Matrix,
}

impl PatchEmbedding {
    pub fn load(file: &mut ModelFile<'_>, sizes: &Sizes) -> Result<Self, LoadError> {
        let (mean, deviation) = (colours(file, "image_mean")?, colours(file, "image_std")?);
        if deviation.contains(&0.0) {
            return Err(file.bad_value("image_std", 0, "above 0"));
        }
        let level = |colour: usize, byte: usize| (byte as f32 / 255.0 - mean[colour]) / deviation[colour];

        let name = "v.patch_embd.weight";
        let dims = [sizes.patch, sizes.patch, 3, sizes.width];
        let mut values = file.values(name, &dims)?;
        if sizes.preprocessor.family == Family::Qwen {
            // Its temporal patch is two video frames, and an image stands for both.
            add(&mut values, &file.values("v.patch_embd.weight.1", &dims)?);
        }
        let shape = Shape { k: sizes.patch_len(), n: sizes.width };
        let places = sizes.side * sizes.side;
        Ok(Self {
            levels: std::array::from_fn(|colour| std::array::from_fn(|byte| level(colour, byte))),
            kernel: file.remade(name, DType::F32, shape, move |bytes| quantize(DType::F32, &values, bytes)),
            bias: file.vector("v.patch_embd.bias", sizes.width)?,
            positions: file.matrix("v.position_embd.weight", &[sizes.width, places], 0..places)?,
        })
    }

    pub fn forward(&self, pass: &mut EncoderPass<'_>, tile: &Pixels) -> Result<(), Cancelled> {
        let (sizes, patches) = (pass.sizes, pass.patches);
        pass.in_batches(patches.size.area(), |EncoderPass { lease, linear, buffers, .. }, batch| {
            let Buffers { residual, wide, .. } = buffers;
            let pixels = &mut wide[..batch.len() * sizes.patch_len()];
            let rows = span(&batch, sizes.width);
            for_each_row(lease, pixels, sizes.patch_len(), |patch, out| {
                self.read_patch(tile, patches.place(batch.start + patch), sizes.patch, out);
            });
            let rows = &mut residual[rows];
            linear.apply(lease, Input::plain(pixels, sizes.patch_len()), &mut [(&self.kernel, rows)]);
            lease.for_each_chunk(rows, sizes.width, |patch, out, scratch| {
                let (row, column) = patches.place(batch.start + patch);
                let position = &mut scratch[..sizes.width];
                add(out, &self.bias);
                for (row, down) in neighbours(row, patches.size.height, sizes.side) {
                    for (column, across) in neighbours(column, patches.size.width, sizes.side) {
                        self.positions.read_row(row * sizes.side + column, position);
                        out.iter_mut().zip(&*position).for_each(|(out, value)| *out += down * across * value);
                    }
                }
            });
        })
    }

    /// Colour by colour, and then line by line.
    fn read_patch(&self, tile: &Pixels, (row, column): (usize, usize), side: usize, out: &mut [f32]) {
        let pixels = tile.as_chunks::<3>().0;
        for (index, out) in out.chunks_exact_mut(side).enumerate() {
            let (colour, line) = (index / side, row * side + index % side);
            for (out, pixel) in out.iter_mut().zip(&pixels[line * tile.width() as usize + column * side..]) {
                *out = self.levels[colour][usize::from(pixel[colour])];
            }
        }
    }
}

/// Linear interpolation of the table's `side` places over `count`, corner to corner. Gives the one or two places that
/// make up number `at`, each with its share.
fn neighbours(at: usize, count: usize, side: usize) -> impl Iterator<Item = (usize, f32)> {
    let scaled = at * (side - 1);
    let steps = (count - 1).max(1);
    let (before, share) = (scaled / steps, (scaled % steps) as f32 / steps as f32);
    [(before, 1.0 - share), (before + 1, share)].into_iter().filter(|(_, share)| *share > 0.0)
}

fn colours(file: &ModelFile<'_>, key: &str) -> Result<[f32; 3], LoadError> {
    let values: Vec<f32> = file.list(key, 4)?;
    let colours = <[f32; 3]>::try_from(&values[..]).ok().filter(|colours| colours.iter().all(|it| it.is_finite()));
    colours.ok_or_else(|| file.bad_value(key, format!("{values:?}"), "three numbers"))
}
