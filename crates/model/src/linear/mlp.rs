//! A feed-forward block as one op: SwiGLU, GeGLU or a plain MLP.

use promptd_kernels::Input;
use promptd_kernels::vector::Activation;

use super::Weight;

pub struct Mlp<'a> {
    pub activation: Activation,
    pub hidden: HiddenLayer<'a>,
    pub down: &'a Weight,
}

#[derive(Clone, Copy)]
pub enum HiddenLayer<'a> {
    /// `activation(gate) * up`.
    Gated { gate: &'a Weight, up: &'a Weight },
    /// `activation(up + bias)`.
    Biased { up: &'a Weight, bias: &'a [f32] },
}

impl Mlp<'_> {
    /// Runs it as two groups of matmuls through `apply`. Only a gated layer needs the second of the `temporaries`.
    pub fn in_steps(
        &self,
        input: Input<'_>,
        [first, second]: [&mut [f32]; 2],
        out: &mut [f32],
        mut apply: impl FnMut(Input<'_>, &mut [(&Weight, &mut [f32])]),
    ) {
        let width = self.down.columns();
        let first = &mut first[..input.tokens() * width];
        let hidden = match self.hidden {
            HiddenLayer::Gated { gate, up } => {
                let second = &mut second[..first.len()];
                apply(input, &mut [(gate, first), (up, second)]);
                Input::gated(self.activation, first, second, width)
            }
            HiddenLayer::Biased { up, bias } => {
                apply(input, &mut [(up, first)]);
                Input::activated(self.activation, first, bias)
            }
        };
        apply(hidden, &mut [(self.down, out)]);
    }
}
