//! LFM2's gated short convolution: a causal depthwise conv1d between two multiplicative gates. Its recurrent state is
//! its last few inputs.

use promptd_kernels::vector::{RmsNorm, for_each_row};
use promptd_kernels::{Input, Lease};

use super::Block;
use crate::linear::Weight;
use crate::native::LoadError;
use crate::native::file::{MAX_TAPS, ModelFile, Part};
use crate::native::pass::{Needs, Pass, Workspace};
use crate::native::state::{RecurrentShape, Run};

pub struct ShortConv {
    norm: RmsNorm,
    /// The gate before the convolution, the gate after it, and its input.
    inputs: [Weight; 3],
    /// A row of all channels for each token that the convolution sees, the oldest first.
    taps: Vec<f32>,
    output: Weight,
    /// That of the recurrent layers before this one.
    offset: RecurrentShape,
    shape: RecurrentShape,
}

impl ShortConv {
    /// Whether a layer of a hybrid is one, which it shows by having no KV heads.
    pub fn is_at(file: &ModelFile<'_>, layer: usize) -> Result<bool, LoadError> {
        Ok(file.layer_value::<usize>("attention.head_count_kv", layer)? == Some(0))
    }

    pub fn load(file: &mut ModelFile<'_>, layer: usize) -> Result<Self, LoadError> {
        const TAPS: &str = "shortconv.l_cache";
        let name = |part: &str| format!("blk.{layer}.shortconv.{part}.weight");
        let width = file.needs.width;
        let taps = file.size(TAPS, MAX_TAPS)?;
        if taps == 1 {
            return Err(file.bad_value(TAPS, taps, "at least 2"));
        }
        let [before, after, input] = Part::equal(&name("in_proj"), width);
        let inputs = [file.part(&before, width)?, file.part(&after, width)?, file.part(&input, width)?];
        file.needs.weights.share_input(&inputs.each_ref());
        file.needs.temporaries(&[width, width, Needs::with_room_to_replay(width)]);
        let shape = RecurrentShape { state: (taps - 1) * width, row: width };
        Ok(Self {
            norm: file.block_norm(layer, "attn_norm")?,
            inputs,
            taps: file.taps(&name("conv"), taps, width)?,
            output: file.weight(&name("out_proj"), width, width)?,
            offset: file.needs.recurrent(shape),
            shape,
        })
    }

    /// Writes a row for each token of the run to the start of `out`.
    fn convolve(&self, lease: &Lease<'_>, Run { before, state, rows, stride, .. }: Run<'_>, out: &mut [f32]) {
        let width = self.shape.row;
        let (past, tokens) = (state.len() / width, rows.len().div_ceil(stride));
        if let Some(before) = before {
            state.copy_from_slice(before);
        }
        let earlier = &*state;
        for_each_row(lease, &mut out[..tokens * width], width, |token, out| {
            out.fill(0.0);
            for (at, taps) in (token..).zip(self.taps.chunks_exact(width)) {
                let row = if at < past { &earlier[at * width..] } else { &rows[(at - past) * stride..] };
                out.iter_mut().zip(row).zip(taps).for_each(|((sum, value), tap)| *sum += value * tap);
            }
        });
        state.copy_within(tokens.min(past) * width.., 0);
        for (to, row) in state.rchunks_exact_mut(width).zip(rows.chunks(stride).rev()) {
            to.copy_from_slice(&row[..width]);
        }
    }
}

impl Block for ShortConv {
    fn forward(&self, pass: &mut Pass<'_>) {
        let (width, len) = (pass.width(), pass.stream_len());
        let lease = &pass.lease;
        let Workspace { residual, temporaries: [gated, after, results, ..], linear, .. } = pass.space;
        let [first, second, third] = &self.inputs;
        let mut matmuls = [(first, &mut gated[..len]), (second, &mut after[..len]), (third, &mut results[..len])];
        linear.apply(lease, Input::rms_norm(&residual[..len], &self.norm), &mut matmuls);
        multiply(lease, &mut gated[..len], results, width);
        for member in pass.members.iter_mut().filter(|member| !member.slots.is_empty()) {
            let (rows, results) = (&gated[member.span(width)], &mut results[member.span(width).start..]);
            member.state.checkpoints.advance(self.offset, self.shape, rows, |run| {
                let out = &mut results[run.token * width..];
                self.convolve(lease, run, out);
            });
        }
        multiply(lease, &mut results[..len], after, width);

        pass.state_written(&[(2, width)]);
        let len = pass.stream_len();
        if len > 0 {
            let Workspace { update, temporaries: [_, _, results, ..], linear, .. } = pass.space;
            linear.apply(&pass.lease, Input::plain(&results[..len], width), &mut [(&self.output, &mut update[..len])]);
        }
    }
}

fn multiply(lease: &Lease<'_>, rows: &mut [f32], factors: &[f32], width: usize) {
    for_each_row(lease, rows, width, |token, row| {
        row.iter_mut().zip(&factors[token * width..]).for_each(|(value, factor)| *value *= factor);
    });
}
