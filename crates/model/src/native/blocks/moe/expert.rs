//! One routed expert: a gated feed-forward block whose weights are stacked with the others'.

use promptd_kernels::matmul::MAX_COLUMNS;
use promptd_kernels::vector::{Activation, add, for_each_row};
use promptd_kernels::{Input, Lease};

use crate::linear::{HiddenLayer, Linear, Mlp, Weight};
use crate::native::LoadError;
use crate::native::file::{ModelFile, Part};

/// gpt-oss's SwiGLU is `gate * sigmoid(SLOPE * gate) * (up + 1)`, with both inputs clamped at `LIMIT`.
const SLOPE: f32 = 1.702;
const LIMIT: f32 = 7.0;

pub struct Expert {
    gate: Weight,
    up: Weight,
    down: Weight,
    kind: Kind,
    /// The factor on its result.
    pub scale: f32,
}

enum Kind {
    Plain(Activation),
    /// With the biases of the gate, the up and the down projection.
    Clamped([Vec<f32>; 3]),
}

impl Expert {
    pub fn load_all(
        file: &mut ModelFile<'_>,
        layer: usize,
        count: usize,
        activation: Activation,
    ) -> Result<Vec<Self>, LoadError> {
        let name = |part: &str| format!("blk.{layer}.ffn_{part}");
        let width = file.needs.width;
        let hidden = file.layer_size("expert_feed_forward_length", layer, None, MAX_COLUMNS)?;
        file.needs.temporaries(&[hidden, hidden]);
        let separate = ["gate_exps.weight", "up_exps.weight"].map(|part| (name(part), hidden));
        let [gate, up] = file.parts(&name("gate_up_exps.weight"), separate);
        let down = Part::whole(name("down_exps.weight"), width);
        let scales = file.optional_vector(&name("down_exps.scale"), count)?.unwrap_or_else(|| vec![1.0; count]);
        let experts = scales.into_iter().enumerate().map(|(number, scale)| {
            let gate = file.stacked_part(&gate, width, number, count)?;
            let up = file.stacked_part(&up, width, number, count)?;
            file.needs.weights.share_input(&[&gate, &up]);
            let down = file.stacked_part(&down, hidden, number, count)?;
            Ok(Self { gate, up, down, kind: Kind::Plain(activation), scale })
        });
        experts.collect()
    }

    pub fn load_all_clamped(file: &mut ModelFile<'_>, layer: usize, count: usize) -> Result<Vec<Self>, LoadError> {
        let mut experts = Self::load_all(file, layer, count, Activation::Silu)?;
        let (hidden, width) = (experts[0].gate.rows(), file.needs.width);
        let mut biases = |part: &str, len| file.values(&format!("blk.{layer}.ffn_{part}_exps.bias"), &[len, count]);
        let all = [biases("gate", hidden)?, biases("up", hidden)?, biases("down", width)?];
        for (number, expert) in experts.iter_mut().enumerate() {
            let own = |all: &Vec<f32>| all[number * all.len() / count..][..all.len() / count].to_vec();
            expert.kind = Kind::Clamped(all.each_ref().map(own));
        }
        Ok(experts)
    }

    /// The `temporaries` have room for the hidden layer.
    pub fn forward(
        &self,
        lease: &Lease<'_>,
        linear: &mut Linear,
        input: Input<'_>,
        temporaries: [&mut [f32]; 2],
        out: &mut [f32],
    ) {
        let [gate_bias, up_bias, down_bias] = match &self.kind {
            &Kind::Plain(activation) => {
                let hidden = HiddenLayer::Gated { gate: &self.gate, up: &self.up };
                let mlp = Mlp { activation, hidden, down: &self.down };
                return linear.feed_forward(lease, input, &mlp, temporaries, out);
            }
            Kind::Clamped(biases) => biases,
        };
        let hidden = self.gate.rows();
        let [gate, up] = temporaries.map(|buffer| &mut buffer[..input.tokens() * hidden]);
        linear.apply(lease, input, &mut [(&self.gate, gate), (&self.up, up)]);
        // SiLU has a slope of 1, so the gate takes on `SLOPE` and the other factor gives it back.
        for_each_row(lease, gate, hidden, |_, row| {
            let clamped = |value: f32| value.clamp(f32::NEG_INFINITY, LIMIT) * SLOPE;
            row.iter_mut().zip(gate_bias).for_each(|(value, bias)| *value = clamped(*value + bias));
        });
        for_each_row(lease, up, hidden, |_, row| {
            let clamped = |value: f32| (value.clamp(-LIMIT, LIMIT) + 1.0) / SLOPE;
            row.iter_mut().zip(up_bias).for_each(|(value, bias)| *value = clamped(*value + bias));
        });
        linear.apply(lease, Input::gated(Activation::Silu, gate, up, hidden), &mut [(&self.down, out)]);
        for_each_row(lease, out, down_bias.len(), |_, row| add(row, down_bias));
    }
}
