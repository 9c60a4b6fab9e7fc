//! Multi-token prediction (MTP): a last block that guesses one token further than its model.
//!
//! It takes a token and the hidden state from which the model chose that token, and shares the model's embeddings and
//! output head. So it runs as a model of one layer, with a KV cache of its own.

use promptd_kernels::Input;
use promptd_kernels::vector::{RmsNorm, rms_norm};

use super::LoadError;
use super::arch::LayerLoader;
use super::file::ModelFile;
use super::layer::{Layer, Residual};
use super::member::Member;
use super::pass::{Pass, Workspace};
use super::transformer::Transformer;
use crate::linear::Weight;

struct PredictionLayer {
    embedding_norm: RmsNorm,
    hidden_norm: RmsNorm,
    /// Takes an embedding followed by a hidden state.
    projection: Weight,
    blocks: Residual,
}

/// `blocks` loads those of the layer of that number.
pub fn load(file: &mut ModelFile<'_>, blocks: LayerLoader) -> Result<Transformer, LoadError> {
    let number = file.layers();
    let width = file.needs.width;
    let name = |part: &str| format!("blk.{number}.nextn.{part}.weight");
    let own_norm = Some(name("shared_head_norm")).filter(|name| file.has(name));
    Transformer::load_layers(file, number..number + 1, own_norm.as_deref(), |file, _| {
        file.needs.temporaries(&[2 * width]);
        Ok(PredictionLayer {
            embedding_norm: file.norm(&name("enorm"), width)?,
            hidden_norm: file.norm(&name("hnorm"), width)?,
            projection: file.weight(&name("eh_proj"), width, 2 * width)?,
            blocks: blocks(file, number)?,
        })
    })
}

impl Layer for PredictionLayer {
    fn forward(&self, pass: &mut Pass<'_>) {
        let width = pass.width();
        let len = pass.stream_len();
        let Workspace { residual, temporaries: [joined, ..], linear, .. } = pass.space;
        let (residual, joined) = (&mut residual[..len], &mut joined[..2 * len]);
        for (row, (joined, embedding)) in joined.chunks_mut(2 * width).zip(residual.chunks(width)).enumerate() {
            let (member, slot) = Member::at(&pass.members, row);
            let (first, second) = joined.split_at_mut(width);
            first.copy_from_slice(embedding);
            match member.state.hidden.row(slot) {
                Some(hidden) => second.copy_from_slice(hidden),
                None => second.fill(0.0),
            }
            rms_norm(&pass.lease, first, &self.embedding_norm);
            rms_norm(&pass.lease, second, &self.hidden_norm);
        }
        linear.apply(&pass.lease, Input::plain(joined, 2 * width), &mut [(&self.projection, residual)]);
        self.blocks.forward(pass);
    }
}
