//! The stack that every architecture is: embeddings, layers, and an output head.

use std::ops::Range;

use promptd_kernels::vector::{RmsNorm, add, for_each_row, rms_norm, soft_cap};
use promptd_kernels::{Input, Matrix};

use super::LoadError;
use super::file::ModelFile;
use super::layer::Layer;
use super::member::Member;
use super::pass::Pass;
use crate::linear::Weight;

pub struct Transformer {
    embeddings: Matrix,
    pub embedding_scale: f32,
    pub layers: Vec<Box<dyn Layer>>,
    output_norm: RmsNorm,
    output: Weight,
    /// The final logit soft-capping, if any.
    pub logit_softcap: Option<f32>,
    /// Whether a pass leaves its hidden states for a prediction layer.
    pub keeps_hidden: bool,
}

impl Transformer {
    /// `layer` loads the layer of each number.
    pub fn load<L: Layer + 'static>(
        file: &mut ModelFile<'_>,
        layer: impl FnMut(&mut ModelFile<'_>, usize) -> Result<L, LoadError>,
    ) -> Result<Self, LoadError> {
        Self::load_layers(file, 0..file.layers(), None, layer)
    }

    /// Only the layers of some `numbers`, perhaps with an `output_norm` of their own.
    pub fn load_layers<L: Layer + 'static>(
        file: &mut ModelFile<'_>,
        numbers: Range<usize>,
        output_norm: Option<&str>,
        mut layer: impl FnMut(&mut ModelFile<'_>, usize) -> Result<L, LoadError>,
    ) -> Result<Self, LoadError> {
        let width = file.needs.width;
        let embeddings = file.embeddings("token_embd.weight", width)?;
        let layers = numbers.map(|number| Ok(Box::new(layer(file, number)?) as Box<dyn Layer>));
        let layers = layers.collect::<Result<_, LoadError>>()?;
        let output = if file.has("output.weight") { "output.weight" } else { "token_embd.weight" };
        let output = file.weight(output, embeddings.rows(), width)?;
        file.needs.weights.set_head(&output);
        Ok(Self {
            output,
            output_norm: file.norm(output_norm.unwrap_or("output_norm.weight"), width)?,
            embeddings,
            embedding_scale: 1.0,
            layers,
            logit_softcap: None,
            keeps_hidden: false,
        })
    }

    pub fn divide_logits(&mut self, divisor: f32) {
        self.output_norm.weight.iter_mut().for_each(|weight| *weight /= divisor);
    }

    pub fn vocabulary(&self) -> usize {
        self.output.rows()
    }

    /// Gives logits to those of the pass's tokens that get any.
    pub fn forward(&self, pass: &mut Pass<'_>) {
        let len = pass.stream_len();
        let members = &pass.members[..];
        for_each_row(&pass.lease, &mut pass.space.residual[..len], self.embeddings.columns(), |token, row| {
            if let Some(embedding) = Member::tile_row_at(members, token, 0) {
                return row.copy_from_slice(embedding);
            }
            self.embeddings.read_row(Member::id_at(members, token) as usize, row);
            row.iter_mut().for_each(|value| *value *= self.embedding_scale);
        });
        for (number, layer) in self.layers.iter().enumerate() {
            if pass.begin_layer(number) {
                layer.forward(pass);
                add_deepstack(pass, number);
            }
        }
        if self.keeps_hidden {
            let width = pass.width();
            for member in pass.members.iter_mut().filter(|member| !member.slots.is_empty()) {
                let rows = &pass.space.residual[member.span(width)];
                rms_norm(&pass.lease, member.state.hidden.set(member.slots.start, width, rows), &self.output_norm);
            }
        }
        let len = pass.stream_len();
        pass.write_logits(self.vocabulary(), |lease, space, among, logits| {
            let input = Input::rms_norm(&space.residual[..len], &self.output_norm);
            match among {
                Some(ids) => space.linear.apply_rows(lease, input, &self.output, ids, logits),
                None => space.linear.apply(lease, input, &mut [(&self.output, logits)]),
            }
            if let Some(cap) = self.logit_softcap {
                soft_cap(lease, logits, cap);
            }
        });
    }
}

/// DeepStack: Qwen3-VL adds features from some of its encoder's inner layers to the results of its own first layers.
fn add_deepstack(pass: &mut Pass<'_>, layer: usize) {
    let len = pass.stream_len();
    let width = pass.width();
    let members = &pass.members[..];
    if members.iter().filter_map(|member| member.tiles.first()).any(|tile| layer + 1 < tile.embedded.depth()) {
        for_each_row(&pass.lease, &mut pass.space.residual[..len], width, |token, row| {
            if let Some(features) = Member::tile_row_at(members, token, layer + 1) {
                add(row, features);
            }
        });
    }
}
