//! Per-layer embeddings (PLE): each layer gets a few more values for each token, from a table that is too large to keep
//! in RAM.

use std::f32::consts::FRAC_1_SQRT_2;

use promptd_gguf::Tensor;
use promptd_gguf::quant::dequantize;
use promptd_kernels::Input;
use promptd_kernels::attention::MAX_HEAD_WIDTH;
use promptd_kernels::vector::{Activation, RmsNorm, add_rms_norm, for_each_row};

use super::Block;
use crate::linear::Weight;
use crate::native::LoadError;
use crate::native::file::{ModelFile, Part};
use crate::native::layer::Layer;
use crate::native::member::Member;
use crate::native::pass::{Pass, Workspace};

const WIDTH_KEY: &str = "embedding_length_per_layer_input";

/// A row for each token, with a part for each layer. Only the rows of tokens that occur are ever read.
struct Table {
    tensor: Tensor,
    /// Of a layer's part.
    width: usize,
}

impl Table {
    fn load(file: &mut ModelFile<'_>) -> Result<Self, LoadError> {
        let width = file.size(WIDTH_KEY, MAX_HEAD_WIDTH)?;
        let tensor = file.cold_table("per_layer_token_embd.weight", width * file.layers())?;
        if !width.is_multiple_of(tensor.dtype.block_len()) {
            return Err(file.bad_value(WIDTH_KEY, width, format!("a multiple of {}", tensor.dtype.block_len())));
        }
        Ok(Self { tensor, width })
    }

    /// The tokens for images and sound can lie past the table's end, and take its first row.
    fn row(&self, token: u32) -> std::ops::Range<usize> {
        let [columns, rows, ..] = self.tensor.dims;
        let row = if (token as usize) < rows { token as usize } else { 0 };
        let len = self.tensor.dtype.bytes(columns);
        row * len..(row + 1) * len
    }

    fn read(&self, token: u32, layer: usize, out: &mut [f32]) {
        let len = self.tensor.dtype.bytes(self.width);
        dequantize(self.tensor.dtype, &self.tensor.data[self.row(token)][layer * len..][..len], out);
    }
}

/// Goes before the first layer, since each layer's input is also made from the embeddings.
pub struct KeepEmbeddings(Table);

impl KeepEmbeddings {
    pub fn load(file: &mut ModelFile<'_>) -> Result<Self, LoadError> {
        file.needs.embedded_width = file.needs.width;
        Table::load(file).map(Self)
    }
}

impl Layer for KeepEmbeddings {
    fn forward(&self, pass: &mut Pass<'_>) {
        // The disk fetches the rows while the first layer attends.
        for token in 0..pass.tokens() {
            self.0.tensor.data.will_need(self.0.row(Member::id_at(&pass.members, token)));
        }
        let len = pass.stream_len();
        pass.space.embedded[..len].copy_from_slice(&pass.space.residual[..len]);
    }
}

pub struct PerLayerInput {
    table: Table,
    layer: usize,
    /// Takes a token's embedding to the other half of its input.
    mix: Weight,
    mix_norm: RmsNorm,
    gate: Weight,
    output: Weight,
}

impl PerLayerInput {
    /// Whether the model has them at all.
    pub fn is_used(file: &ModelFile<'_>) -> Result<bool, LoadError> {
        Ok(file.get::<usize>(WIDTH_KEY)?.is_some_and(|width| width > 0))
    }

    pub fn load(file: &mut ModelFile<'_>, layer: usize) -> Result<Self, LoadError> {
        let table = Table::load(file)?;
        let width = file.needs.width;
        let rows = layer * table.width..(layer + 1) * table.width;
        let mix = Part { tensor: "per_layer_model_proj.weight".into(), rows, of: file.layers() * table.width };
        // The mix is divided by the root of the width before its norm, which only the epsilon notices.
        let mut mix_norm = file.norm("per_layer_proj_norm.weight", table.width)?;
        mix_norm.epsilon *= width as f32;
        mix_norm.weight.iter_mut().for_each(|weight| *weight *= FRAC_1_SQRT_2);
        file.needs.temporaries(&[table.width; 3]);
        Ok(Self {
            mix: file.part(&mix, width)?,
            gate: file.weight(&format!("blk.{layer}.inp_gate.weight"), table.width, width)?,
            output: file.weight(&format!("blk.{layer}.proj.weight"), width, table.width)?,
            mix_norm,
            table,
            layer,
        })
    }
}

impl Block for PerLayerInput {
    fn forward(&self, pass: &mut Pass<'_>) {
        let tokens = pass.tokens();
        let members = &pass.members[..];
        let width = pass.width();
        let len = pass.stream_len();
        let lease = &pass.lease;
        let Workspace { residual, embedded, update, temporaries: [inputs, mixed, gates, ..], linear, .. } = pass.space;
        let [inputs, mixed, gates] = [inputs, mixed, gates].map(|buffer| &mut buffer[..tokens * self.table.width]);
        let scale = (self.table.width as f32).sqrt() * FRAC_1_SQRT_2;
        for_each_row(lease, inputs, self.table.width, |token, row| {
            self.table.read(Member::id_at(members, token), self.layer, row);
            row.iter_mut().for_each(|value| *value *= scale);
        });
        linear.apply(lease, Input::plain(&embedded[..len], width), &mut [(&self.mix, mixed)]);
        add_rms_norm(lease, inputs, mixed, &self.mix_norm);
        linear.apply(lease, Input::plain(&residual[..len], width), &mut [(&self.gate, gates)]);
        let input = Input::gated(Activation::Gelu, gates, inputs, self.table.width);
        linear.apply(lease, input, &mut [(&self.output, &mut update[..len])]);
    }
}
