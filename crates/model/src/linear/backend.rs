//! What an accelerator offers to the linear op.

use std::sync::Arc;

use promptd_kernels::{Input, Lease};

use super::{Catalogue, Weight};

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
