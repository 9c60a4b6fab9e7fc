//! The gated feed-forward block: SwiGLU or GeGLU.

use promptd_kernels::Input;
use promptd_kernels::matmul::MAX_COLUMNS;
use promptd_kernels::vector::{Activation, RmsNorm, gaussian_topk};

use super::Block;
use crate::linear::{HiddenLayer, Mlp, Weight};
use crate::native::LoadError;
use crate::native::file::{ModelFile, Part};
use crate::native::pass::{Pass, Workspace};

pub struct FeedForward {
    norm: RmsNorm,
    gate: Weight,
    up: Weight,
    down: Weight,
    activation: Activation,
    /// A gate counts only for what it has above the mean and this many deviations.
    pub sparsity: Option<f32>,
}

impl FeedForward {
    /// `norm` names the norm on its input.
    pub fn load(file: &mut ModelFile<'_>, layer: usize, norm: &str, activation: Activation) -> Result<Self, LoadError> {
        let name = |part: &str| format!("blk.{layer}.ffn_{part}.weight");
        let hidden = Self::hidden(file, layer)?;
        let parts = ["gate", "up"].map(|part| Part::whole(name(part), hidden));
        let norm = file.block_norm(layer, norm)?;
        Self::of_parts(file, norm, parts, &name("down"), activation)
    }

    /// The width of the hidden layer.
    pub fn hidden(file: &ModelFile<'_>, layer: usize) -> Result<usize, LoadError> {
        file.layer_size("feed_forward_length", layer, None, MAX_COLUMNS)
    }

    pub fn of_parts(
        file: &mut ModelFile<'_>,
        norm: RmsNorm,
        [gate, up]: [Part; 2],
        down: &str,
        activation: Activation,
    ) -> Result<Self, LoadError> {
        let (width, hidden) = (file.needs.width, gate.rows.len());
        file.needs.temporaries(&[hidden, hidden]);
        let (gate, up) = (file.part(&gate, width)?, file.part(&up, width)?);
        file.needs.weights.share_input(&[&gate, &up]);
        Ok(Self { norm, gate, up, down: file.weight(down, width, hidden)?, activation, sparsity: None })
    }

    /// The norm on its input.
    pub fn norm(&self) -> &RmsNorm {
        &self.norm
    }
}

impl Block for FeedForward {
    fn forward(&self, pass: &mut Pass<'_>) {
        let len = pass.stream_len();
        let hidden_len = pass.tokens() * self.gate.rows();
        let Workspace { residual, update, temporaries: [gate, up, ..], linear, .. } = pass.space;
        let (gate, up) = (&mut gate[..hidden_len], &mut up[..hidden_len]);
        let input = Input::rms_norm(&residual[..len], &self.norm);
        let Some(deviations) = self.sparsity else {
            let hidden = HiddenLayer::Gated { gate: &self.gate, up: &self.up };
            let mlp = Mlp { activation: self.activation, hidden, down: &self.down };
            return linear.feed_forward(&pass.lease, input, &mlp, [gate, up], &mut update[..len]);
        };
        // Sparsity needs whole rows of the gate, so this cannot be one op.
        linear.apply(&pass.lease, input, &mut [(&self.gate, gate), (&self.up, up)]);
        gaussian_topk(&pass.lease, gate, self.gate.rows(), deviations);
        let input = Input::gated(self.activation, gate, up, self.gate.rows());
        linear.apply(&pass.lease, input, &mut [(&self.down, &mut update[..len])]);
    }
}
