//! The input of a matmul, with the step before it fused in.
//!
//! RMSNorm, LayerNorm or a SwiGLU/GeGLU gate is applied to a row in the cache of the thread that quantises it. It is
//! never written over its source, so a matmul can always be done again on another device.

use super::Lease;
use super::simd::{Simd, dispatch};
use super::vector::{Activation, LayerNorm, RmsNorm, for_each_row, inverse_rms, zip_into};

/// One row for each token of a batch.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    values: &'a [f32],
    width: usize,
    step: Step<'a>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    None,
    RmsNorm(&'a RmsNorm),
    LayerNorm(&'a LayerNorm),
    Gate { activation: Activation, up: &'a [f32] },
    Activate { activation: Activation, bias: &'a [f32] },
}

impl<'a> Input<'a> {
    pub fn plain(values: &'a [f32], width: usize) -> Self {
        Self { values, width, step: Step::None }
    }

    pub fn rms_norm(values: &'a [f32], norm: &'a RmsNorm) -> Self {
        Self { values, width: norm.weight.len(), step: Step::RmsNorm(norm) }
    }

    /// `width` is a multiple of the norm's.
    pub fn layer_norm(values: &'a [f32], norm: &'a LayerNorm, width: usize) -> Self {
        Self { values, width, step: Step::LayerNorm(norm) }
    }

    /// `activation(values + bias)`.
    pub fn activated(activation: Activation, values: &'a [f32], bias: &'a [f32]) -> Self {
        Self { values, width: bias.len(), step: Step::Activate { activation, bias } }
    }

    /// `activation(gate) * up`.
    pub fn gated(activation: Activation, gate: &'a [f32], up: &'a [f32], width: usize) -> Self {
        Self { values: gate, width, step: Step::Gate { activation, up } }
    }

    pub fn tokens(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// Writes out all the rows, for a step that cannot be fused in.
    pub fn write(&self, lease: &Lease<'_>, out: &mut [f32]) {
        let isa = lease.isa();
        for_each_row(lease, &mut out[..self.values.len()], self.width, |token, out| {
            dispatch!(isa, |s| self.row(s, token, out));
        });
    }

    /// Writes the row of `token` to the start of `out`.
    #[inline(always)]
    pub fn row<S: Simd>(&self, s: S, token: usize, out: &mut [f32]) {
        let range = token * self.width..(token + 1) * self.width;
        let values = &self.values[range.clone()];
        let out = &mut out[..self.width];
        match self.step {
            Step::None => out.copy_from_slice(values),
            Step::RmsNorm(norm) => {
                let factor = inverse_rms(s, values, norm.epsilon);
                for ((out, value), weight) in out.iter_mut().zip(values).zip(&norm.weight) {
                    *out = value * factor * weight;
                }
            }
            Step::LayerNorm(norm) => norm.apply(s, values, out),
            Step::Activate { activation, bias } => zip_into(
                s,
                values,
                bias,
                out,
                #[inline(always)]
                |value, bias| activation.apply(s, s.add(value, bias)),
            ),
            // The usual ones get loops of their own, with no branch on the activation inside.
            Step::Gate { activation: Activation::Silu, up } => gate(s, Activation::Silu, values, &up[range], out),
            Step::Gate { activation: Activation::Gelu, up } => gate(s, Activation::Gelu, values, &up[range], out),
            Step::Gate { activation, up } => gate(s, activation, values, &up[range], out),
        }
    }
}

#[inline(always)]
fn gate<S: Simd>(s: S, activation: Activation, gate: &[f32], up: &[f32], out: &mut [f32]) {
    zip_into(
        s,
        gate,
        up,
        out,
        #[inline(always)]
        |gate, up| s.mul(activation.apply(s, gate), up),
    );
}
