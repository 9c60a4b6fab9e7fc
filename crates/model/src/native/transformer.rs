//! The stack that every architecture is: embeddings, layers, and an output head.

use promptd_kernels::vector::{RmsNorm, add, for_each_row, soft_cap};
use promptd_kernels::{Cancelled, Input, Matrix};

use super::LoadError;
use super::file::ModelFile;
use super::layer::Layer;
use super::pass::Pass;
use crate::Tile;
use crate::linear::Weight;

pub struct Transformer {
    embeddings: Matrix,
    pub embedding_scale: f32,
    pub layers: Vec<Box<dyn Layer>>,
    output_norm: RmsNorm,
    output: Weight,
    /// The final logit soft-capping, if any.
    pub logit_softcap: Option<f32>,
}

impl Transformer {
    /// `layer` loads the layer of each number.
    pub fn load<L: Layer + 'static>(
        file: &mut ModelFile<'_>,
        mut layer: impl FnMut(&mut ModelFile<'_>, usize) -> Result<L, LoadError>,
    ) -> Result<Self, LoadError> {
        let width = file.needs.width;
        let embeddings = file.embeddings("token_embd.weight", width)?;
        let layers = (0..file.layers()).map(|number| Ok(Box::new(layer(file, number)?) as Box<dyn Layer>));
        let layers = layers.collect::<Result<_, LoadError>>()?;
        let output = if file.has("output.weight") { "output.weight" } else { "token_embd.weight" };
        let output = file.weight(output, embeddings.rows(), width)?;
        file.needs.weights.set_head(&output);
        Ok(Self {
            output,
            output_norm: file.norm("output_norm.weight", width)?,
            embeddings,
            embedding_scale: 1.0,
            layers,
            logit_softcap: None,
        })
    }

    pub fn vocabulary(&self) -> usize {
        self.output.rows()
    }

    /// Fills `logits` with a row for each of the pass's tokens that get logits. Of a single row, it may compute only
    /// what is `among` some ids.
    pub fn forward(&self, pass: &mut Pass<'_>, logits: &mut [f32], among: Option<&[u32]>) -> Result<(), Cancelled> {
        let ids = pass.ids;
        let tiles = pass.tiles;
        let first = pass.slots.start;
        let len = pass.stream_len();
        for_each_row(&pass.lease, &mut pass.space.residual[..len], self.embeddings.columns(), |token, row| {
            if let Some(embedding) = Tile::row(tiles, first + token, 0) {
                return row.copy_from_slice(embedding);
            }
            self.embeddings.read_row(ids[token] as usize, row);
            row.iter_mut().for_each(|value| *value *= self.embedding_scale);
        });
        for (number, layer) in self.layers.iter().enumerate() {
            pass.lease.yield_point()?;
            layer.forward(pass);
            if pass.tokens() == 0 {
                return Ok(());
            }
            add_deepstack(pass, number);
        }
        let input = Input::rms_norm(&pass.space.residual[..pass.stream_len()], &self.output_norm);
        match among {
            Some(ids) => pass.space.linear.apply_rows(&pass.lease, input, &self.output, ids, logits),
            None => pass.space.linear.apply(&pass.lease, input, &mut [(&self.output, logits)]),
        }
        if let Some(cap) = self.logit_softcap {
            soft_cap(&pass.lease, logits, cap);
        }
        Ok(())
    }
}

/// DeepStack: Qwen3-VL adds features from some of its encoder's inner layers to the results of its own first layers.
fn add_deepstack(pass: &mut Pass<'_>, layer: usize) {
    let tiles = pass.tiles;
    let first = pass.slots.start;
    let len = pass.stream_len();
    let width = pass.width();
    if tiles.first().is_some_and(|tile| layer + 1 < tile.embedded.depth()) {
        for_each_row(&pass.lease, &mut pass.space.residual[..len], width, |token, row| {
            if let Some(features) = Tile::row(tiles, first + token, layer + 1) {
                add(row, features);
            }
        });
    }
}
