//! What an accelerator offers to the linear op.

use std::sync::Arc;

use promptd_kernels::npu_attention::AttentionOp;
use promptd_kernels::{Input, Lease};

use super::{Catalogue, Mlp, Weight};

/// The most matmuls in one call of [`MatmulBackend::matmul`].
pub const MAX_MATMULS: usize = u64::BITS as usize;

/// One model's handle on a device that multiplies matrices. Whatever it leaves undone, the CPU does.
pub trait MatmulBackend: Send {
    /// Offers a model's weights for placement on the device.
    fn register(&mut self, weights: &Catalogue);

    /// A device comes into service only here, between batches.
    fn begin_batch(&mut self);

    /// Whether it wants batches of this many tokens.
    fn takes(&self, tokens: usize) -> bool;

    /// Multiplies `input` by each weight, and notes in `usage` what it did. Returns a bit for each matmul that is done
    /// and checked. The outputs of the others may hold anything.
    fn matmul(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        matmuls: &mut [(&Weight, &mut [f32])],
        usage: &mut DeviceUsage,
    ) -> u64;

    /// Runs a whole feed-forward block, whose hidden layer then never has to be written out.
    fn feed_forward(
        &mut self,
        _lease: &Lease<'_>,
        _input: &Input<'_>,
        _mlp: &Mlp<'_>,
        _out: &mut [f32],
        _usage: &mut DeviceUsage,
    ) -> Offloaded {
        Offloaded::Declined
    }

    /// Writes a row of all heads for each token.
    fn attend(
        &mut self,
        _lease: &Lease<'_>,
        _op: &dyn AttentionOp,
        _out: &mut [f32],
        _usage: &mut DeviceUsage,
    ) -> Offloaded {
        Offloaded::Declined
    }
}

/// What became of an op that a device may take as a whole. Unless it is done, its output may hold anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offloaded {
    /// And checked.
    Done,
    Declined,
    /// The CPU has to do all of it.
    Failed,
}

/// Where some work ran.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceUsage {
    /// The NPU, if one did any of the work.
    pub npu: Option<Arc<str>>,
    /// Whether a fault, a failed allocation or a limit moved work to the CPU.
    pub fallback: bool,
}

impl DeviceUsage {
    pub fn merge(&mut self, more: Self) {
        self.npu = self.npu.take().or(more.npu);
        self.fallback |= more.fallback;
    }
}
