//! The gated feed-forward block.

use crate::cpu::Input;
use crate::cpu::vector::{Activation, Norm};
use crate::decoder::native::LoadError;
use crate::decoder::native::file::ModelFile;
use crate::decoder::native::pass::{Pass, Workspace};
use crate::linear::Weight;

pub struct FeedForward {
    norm: Norm,
    gate: Weight,
    up: Weight,
    down: Weight,
}

impl FeedForward {
    pub fn load(file: &mut ModelFile<'_>, layer: usize, hidden: usize) -> Result<Self, LoadError> {
        let (name, width) = (|part: &str| format!("blk.{layer}.ffn_{part}.weight"), file.needs.width);
        file.needs.temporaries(&[hidden, hidden]);
        Ok(Self {
            norm: file.norm(&name("norm"), width)?,
            gate: file.weight(&name("gate"), hidden, width)?,
            up: file.weight(&name("up"), hidden, width)?,
            down: file.weight(&name("down"), width, hidden)?,
        })
    }

    pub fn forward(&self, pass: &mut Pass<'_>) {
        let (len, hidden_len) = (pass.stream_len(), pass.tokens() * self.gate.rows());
        let Workspace { residual, update, temporaries: [gate, up, ..], linear, .. } = pass.space;
        let (gate, up) = (&mut gate[..hidden_len], &mut up[..hidden_len]);
        let input = Input::normalised(&residual[..len], &self.norm);
        linear.apply(&pass.lease, input, &mut [(&self.gate, gate), (&self.up, up)]);
        let input = Input::gated(Activation::Silu, gate, up, self.gate.rows());
        linear.apply(&pass.lease, input, &mut [(&self.down, &mut update[..len])]);
    }
}
