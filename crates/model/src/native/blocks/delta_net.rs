//! The Gated DeltaNet block: linear attention with a recurrent state of fixed size.

use promptd_kernels::Input;
use promptd_kernels::attention::{MAX_HEAD_WIDTH, MAX_HEADS};
use promptd_kernels::delta::{DeltaRule, Rows, STRIP};
use promptd_kernels::vector::{Activation, RmsNorm, for_each_row, rms_norm};

use super::Block;
use crate::linear::Weight;
use crate::native::LoadError;
use crate::native::file::{MAX_TAPS, ModelFile};
use crate::native::pass::{Needs, Pass, Workspace};
use crate::native::state::{RecurrentShape, Run};

pub struct GatedDeltaNet {
    norm: RmsNorm,
    /// The three parts of a token's row for the rule: the channels, the rates and the steps.
    inputs: [Weight; 3],
    gate: Weight,
    rule: DeltaRule,
    head_norm: RmsNorm,
    output: Weight,
    /// That of the recurrent layers before this one.
    offset: RecurrentShape,
    shape: RecurrentShape,
}

impl GatedDeltaNet {
    pub fn load(file: &mut ModelFile<'_>, layer: usize) -> Result<Self, LoadError> {
        let name = |part: &str| format!("blk.{layer}.{part}");
        let width = file.needs.width;
        // The keys are named for the state-space models that had them first.
        let heads = file.size("ssm.time_step_rank", MAX_HEADS)?;
        let key_heads = file.size("ssm.group_count", heads)?;
        let key_width = file.size("ssm.state_size", MAX_HEAD_WIDTH)?;
        let inner = file.size("ssm.inner_size", heads * MAX_HEAD_WIDTH)?;
        if !inner.is_multiple_of(heads * STRIP) {
            return Err(file.bad_value("ssm.inner_size", inner, format!("a multiple of {}", heads * STRIP)));
        }
        let channels = 2 * key_heads * key_width + inner;
        let taps = file.size("ssm.conv_kernel", MAX_TAPS)?;

        let separate = [(name("attn_qkv.weight"), channels), (name("attn_gate.weight"), inner)];
        let [mixed, gate] = file.parts(&name("attn_qkv_gate.weight"), separate);
        let separate = [(name("ssm_beta.weight"), heads), (name("ssm_alpha.weight"), heads)];
        let [rates, steps] = file.parts(&name("ssm_beta_alpha.weight"), separate);
        let inputs = [file.part(&mixed, width)?, file.part(&rates, width)?, file.part(&steps, width)?];
        let gate = file.part(&gate, width)?;
        file.needs.weights.share_input(&Vec::from_iter(inputs.iter().chain([&gate])));

        let head_norm = file.norm(&name("ssm_norm.weight"), inner / heads)?;
        let rule = DeltaRule {
            key_heads,
            heads,
            key_width,
            value_width: inner / heads,
            taps: file.taps(&name("ssm_conv1d.weight"), taps, channels)?,
            step_bias: file.vector(&name("ssm_dt.bias"), heads)?,
            log_decay: file.vector(&name("ssm_a"), heads)?,
            epsilon: head_norm.epsilon,
        };
        let shape = RecurrentShape { state: rule.state_len(), row: rule.row_len() };
        let offset = file.needs.recurrent(shape);
        file.needs.temporaries(&[channels, shape.row, inner, heads, Needs::with_room_to_replay(inner)]);
        let output = file.weight(&name("ssm_out.weight"), width, inner)?;
        Ok(Self { norm: file.block_norm(layer, "attn_norm")?, inputs, gate, rule, head_norm, output, offset, shape })
    }

    /// Leaves the gates in the third temporary, and the rule's results in the last.
    fn update_state(&self, pass: &mut Pass<'_>) {
        let tokens = pass.tokens();
        let len = pass.stream_len();
        let inner = self.gate.rows();
        let lease = &pass.lease;
        let Workspace { residual, temporaries: [channels, rows, gates, steps, results], linear, .. } = pass.space;
        let [mixed, rate, step] = &self.inputs;
        // Until the rule runs, the buffer for its results is free to hold the rates.
        let mut matmuls = [(mixed, &mut *channels), (&self.gate, gates), (rate, &mut *results), (step, &mut *steps)]
            .map(|(weight, out)| (weight, &mut out[..tokens * weight.rows()]));
        linear.apply(lease, Input::rms_norm(&residual[..len], &self.norm), &mut matmuls);

        let rows = &mut rows[..tokens * self.shape.row];
        let parts = [(&*channels, mixed.rows()), (&*results, rate.rows()), (&*steps, step.rows())];
        for_each_row(lease, rows, self.shape.row, |token, mut row| {
            for (values, width) in parts {
                row.split_off_mut(..width).unwrap_or_default().copy_from_slice(&values[token * width..][..width]);
            }
        });
        for member in pass.members.iter_mut().filter(|member| !member.slots.is_empty()) {
            let (rows, results) = (&rows[member.span(self.shape.row)], &mut results[member.span(inner).start..]);
            member.state.checkpoints.advance(
                self.offset,
                self.shape,
                rows,
                |Run { before, state, rows, stride, token }| {
                    let out = &mut results[token * inner..];
                    self.rule.run(lease, before, state, Rows { values: rows, stride }, channels, out);
                },
            );
        }
    }
}

impl Block for GatedDeltaNet {
    fn forward(&self, pass: &mut Pass<'_>) {
        let inner = self.gate.rows();
        self.update_state(pass);
        pass.state_written(&[(2, inner), (4, inner)]);
        let kept = pass.tokens() * inner;
        let len = pass.stream_len();
        if kept > 0 {
            let Workspace { update, temporaries: [_, _, gates, _, results], linear, .. } = pass.space;
            rms_norm(&pass.lease, &mut results[..kept], &self.head_norm);
            let input = Input::gated(Activation::Silu, &gates[..kept], &results[..kept], inner);
            linear.apply(&pass.lease, input, &mut [(&self.output, &mut update[..len])]);
        }
    }
}
