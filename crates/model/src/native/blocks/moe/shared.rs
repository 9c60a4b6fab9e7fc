//! A shared expert: a dense block for all tokens, beside the routed ones.

use promptd_kernels::Input;
use promptd_kernels::vector::{RmsNorm, add_rms_norm, for_each_row, rms_norm, sigmoid};

use super::Moe;
use crate::linear::Weight;
use crate::native::blocks::{Block, FeedForward};
use crate::native::pass::{Pass, Workspace};

pub struct MoeWithSharedExpert {
    shared: FeedForward,
    routed: Moe,
    sum: Sum,
}

/// How the two results are added.
enum Sum {
    /// Each goes through its RMSNorm, the shared expert's first.
    Normed([RmsNorm; 2]),
    /// The shared expert's is scaled by the sigmoid of this weight's one output.
    Gated(Weight),
}

impl MoeWithSharedExpert {
    pub fn normed(shared: FeedForward, routed: Moe, norms: [RmsNorm; 2]) -> Self {
        Self { shared, routed, sum: Sum::Normed(norms) }
    }

    pub fn gated(shared: FeedForward, routed: Moe, gate: Weight) -> Self {
        Self { shared, routed, sum: Sum::Gated(gate) }
    }
}

impl Block for MoeWithSharedExpert {
    fn forward(&self, pass: &mut Pass<'_>) {
        let (tokens, width) = (pass.tokens(), pass.width());
        let len = pass.stream_len();
        self.routed.forward(pass);
        // The dense block needs only the first two temporaries.
        pass.space.temporaries[2][..len].copy_from_slice(&pass.space.update[..len]);
        self.shared.forward(pass);
        let lease = &pass.lease;
        let Workspace { residual, update, temporaries: [gates, _, routed, ..], linear, .. } = pass.space;
        let update = &mut update[..len];
        match &self.sum {
            Sum::Normed([shared_norm, routed_norm]) => {
                rms_norm(lease, update, shared_norm);
                add_rms_norm(lease, update, routed, routed_norm);
            }
            Sum::Gated(weight) => {
                let input = Input::rms_norm(&residual[..len], self.shared.norm());
                linear.apply(lease, input, &mut [(weight, &mut gates[..tokens])]);
                for_each_row(lease, update, width, |token, row| {
                    let gate = sigmoid(gates[token]);
                    row.iter_mut().zip(&routed[token * width..]).for_each(|(sum, routed)| *sum = gate * *sum + routed);
                });
            }
        }
    }
}
