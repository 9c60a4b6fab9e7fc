//! The patch embedding, plus learned position embeddings.

use promptd_gguf::quant::{DType, quantize};
use promptd_image::{Family, Pixels};
use promptd_kernels::vector::{LayerNorm, add, add_layer_norm, for_each_row};
use promptd_kernels::{Cancelled, Input, Matrix};

use super::sizes::{Patches, Sizes};
use crate::linear::{Shape, Weight};
use crate::native::LoadError;
use crate::native::encoder::{Buffers, EncoderPass, narrowed, span};
use crate::native::file::{ModelFile, Part};

const KERNEL: &str = "v.patch_embd.weight";
const POSITIONS: &str = "v.position_embd.weight";
/// PyTorch's default, which no key holds.
const PATCH_NORM_EPSILON: f32 = 1e-5;

pub struct PatchEmbedding {
    /// For each colour, what each byte stands for.
    levels: [[f32; 256]; 3],
    kernel: Weight,
    /// It may be empty.
    bias: Vec<f32>,
    positions: Positions,
    /// In place of a tower: of the pixels, of their embedding, and of that with its position.
    norms: Option<[LayerNorm; 3]>,
}

enum Positions {
    /// A square table, which is interpolated bilinearly.
    Grid(Matrix),
    /// An embedding for each column, and then one for each row.
    Axes(Matrix),
}

impl PatchEmbedding {
    pub fn load(file: &mut ModelFile<'_>, sizes: &Sizes) -> Result<Self, LoadError> {
        let Sizes { width, side, .. } = *sizes;
        let (mut mean, mut deviation) = (colours(file, "image_mean")?, colours(file, "image_std")?);
        if deviation.contains(&0.0) {
            return Err(file.bad_value("image_std", 0, "above 0"));
        }
        let is_gemma4 = sizes.preprocessor.family == Family::Gemma4;
        if is_gemma4 && sizes.layers > 0 {
            // Its tower then takes each value x to 2x - 1.
            deviation = deviation.map(|deviation| deviation / 2.0);
            add(&mut mean, &deviation);
        }
        let level = |colour: usize, byte: usize| (byte as f32 / 255.0 - mean[colour]) / deviation[colour];

        let shape = Shape { k: sizes.patch_len(), n: width };
        let (kernel, norms) = if sizes.layers > 0 {
            (tower_kernel(file, sizes, shape)?, None)
        } else {
            let mut norm =
                |number: u8, len| file.layer_norm(&format!("v.patch_norm.{number}"), len, PATCH_NORM_EPSILON);
            let norms = [norm(1, shape.k)?, norm(2, width)?, norm(3, width)?];
            (narrowed(file, &Part::whole(KERNEL.into(), width), shape.k, shape)?, Some(norms))
        };
        let positions = if is_gemma4 {
            Positions::Axes(file.matrix(POSITIONS, &[width, side, 2], 0..2 * side)?)
        } else {
            Positions::Grid(file.matrix(POSITIONS, &[width, side * side], 0..side * side)?)
        };
        Ok(Self {
            levels: std::array::from_fn(|colour| std::array::from_fn(|byte| level(colour, byte))),
            kernel,
            bias: if is_gemma4 && sizes.layers > 0 { Vec::new() } else { file.vector("v.patch_embd.bias", width)? },
            positions,
            norms,
        })
    }

    pub fn forward(
        &self,
        pass: &mut EncoderPass<'_>,
        sizes: &Sizes,
        patches: Patches,
        tile: &Pixels,
    ) -> Result<(), Cancelled> {
        pass.in_batches(pass.rows(), |EncoderPass { lease, linear, buffers, .. }, batch| {
            let Buffers { residual, wide: [pixels, ..], .. } = buffers;
            let pixels = &mut pixels[..batch.len() * sizes.patch_len()];
            for_each_row(lease, pixels, sizes.patch_len(), |patch, out| {
                self.read_patch(tile, patches.place(batch.start + patch), sizes.patch, out);
            });
            let rows = &mut residual[span(&batch, sizes.width)];
            if let Some([of_pixels, of_embedding, _]) = &self.norms {
                linear.apply(
                    lease,
                    Input::layer_norm(pixels, of_pixels, sizes.patch_len()),
                    &mut [(&self.kernel, rows)],
                );
                add_layer_norm(lease, rows, &[], &self.bias, of_embedding);
            } else {
                linear.apply(lease, Input::plain(pixels, sizes.patch_len()), &mut [(&self.kernel, rows)]);
                for_each_row(lease, rows, sizes.width, |_, row| add(row, &self.bias));
            }
            lease.for_each_chunk(rows, sizes.width, |patch, out, scratch| {
                self.positions.add(sizes.side, patches, batch.start + patch, out, &mut scratch[..sizes.width]);
            });
            if let Some([.., norm]) = &self.norms {
                add_layer_norm(lease, rows, &[], &[], norm);
            }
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

impl Positions {
    /// Adds the embedding of a patch's place to `out`. Each axis has `side` places.
    fn add(&self, side: usize, patches: Patches, patch: usize, out: &mut [f32], spare: &mut [f32]) {
        let (row, column) = patches.place(patch);
        let mut add = |table: &Matrix, place: usize, share: f32| {
            table.read_row(place, spare);
            out.iter_mut().zip(&*spare).for_each(|(out, value)| *out += share * value);
        };
        match self {
            Self::Axes(table) => [column, side + row].into_iter().for_each(|place| add(table, place, 1.0)),
            Self::Grid(table) => {
                for (row, down) in neighbours(row, patches.size.height, side) {
                    for (column, across) in neighbours(column, patches.size.width, side) {
                        add(table, row * side + column, down * across);
                    }
                }
            }
        }
    }
}

/// In floats and on the CPU: it is under 1% of a tower's work, and rounding pixels would cost faint detail.
fn tower_kernel(file: &mut ModelFile<'_>, sizes: &Sizes, shape: Shape) -> Result<Weight, LoadError> {
    let dims = [sizes.patch, sizes.patch, 3, sizes.width];
    let mut values = file.values(KERNEL, &dims)?;
    if sizes.preprocessor.family == Family::Qwen {
        // Its temporal patch is two video frames, and an image stands for both.
        add(&mut values, &file.values("v.patch_embd.weight.1", &dims)?);
    }
    Ok(file.remade(KERNEL, DType::F32, shape, move |bytes| quantize(DType::F32, &values, bytes)))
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
