//! Sends one model's matmuls to the NPU, and leaves to the CPU whatever it cannot be trusted with.

use std::sync::Arc;

use promptd_kernels::{Input, Lease};
use promptd_model::DeviceUsage;
use promptd_model::linear::{Catalogue, MatmulBackend, Weight};

use super::Device;
use super::supervisor::Terms;
use crate::NAME;

pub struct Backend {
    device: Arc<Device>,
    /// As they stood when the batch began.
    terms: Terms,
    /// Made once, since a forward pass allocates nothing.
    name: Arc<str>,
}

impl Backend {
    pub fn new(device: Arc<Device>) -> Self {
        Self { terms: device.link.terms(), device, name: NAME.into() }
    }
}

impl MatmulBackend for Backend {
    fn register(&mut self, weights: &Catalogue) {
        self.device.register(weights);
    }

    fn begin_batch(&mut self) {
        self.terms = self.device.link.terms();
    }

    fn takes(&self, tokens: usize) -> bool {
        self.terms.batches.takes(tokens)
    }

    fn matmul(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        matmuls: &mut [(&Weight, &mut [f32])],
        usage: &mut DeviceUsage,
    ) -> u64 {
        if !self.takes(input.tokens()) {
            return 0;
        }
        let link = &self.device.link;
        let mut slot = self.terms.in_service.then(|| link.resident());
        let Some(resident) = slot.as_mut().and_then(|slot| slot.as_mut()) else {
            usage.fallback |= self.terms.in_service || self.terms.is_broken;
            return 0;
        };

        let mut done = 0;
        let result = resident.matmul(lease, input, matmuls, &mut done);
        usage.fallback |= result.is_err() || matmuls.iter().any(|(weight, _)| resident.left_out(weight));
        if done != 0 {
            usage.npu = Some(self.name.clone());
        }
        drop(slot);
        if let Err(fault) = result {
            self.terms.in_service = link.fault(&fault);
            self.terms.is_broken = true;
        }
        done
    }
}
