//! Sends one model's ops to the NPU, and leaves to the CPU whatever it cannot be trusted with.

use std::sync::Arc;

use promptd_kernels::npu_attention::AttentionOp;
use promptd_kernels::{Input, Lease};
use promptd_model::DeviceUsage;
use promptd_model::linear::{Catalogue, MatmulBackend, Mlp, Offloaded, Weight};

use super::resident::Resident;
use super::supervisor::{Link, Scope, Terms};
use super::{Device, Tenant};
use crate::NAME;
use crate::ops::Fault;

pub struct Backend {
    device: Arc<Device>,
    seat: u64,
    tenant: Tenant,
    /// These two are as they stood when the batch began.
    link: Option<Arc<Link>>,
    terms: Terms,
    /// Made once, since a forward pass allocates nothing.
    name: Arc<str>,
}

impl Backend {
    pub fn new(device: Arc<Device>, seat: u64, tenant: Tenant) -> Self {
        Self { terms: Terms::waiting(tenant.target.mode), device, seat, tenant, link: None, name: NAME.into() }
    }

    /// Runs an op of so many `tokens` if the NPU is there for it, and reports any fault.
    fn offload(
        &mut self,
        tokens: usize,
        scope: Scope,
        usage: &mut DeviceUsage,
        op: impl FnOnce(&mut Resident) -> Result<Offloaded, Fault>,
    ) -> Offloaded {
        let Some(link) = self.link.as_ref().filter(|_| self.terms.batches.takes(tokens)) else {
            return Offloaded::Declined;
        };
        let result = self.terms.in_service.then(|| link.resident().as_mut().map(op)).flatten();
        let outcome = match result {
            Some(Ok(outcome)) => outcome,
            Some(Err(fault)) => {
                self.terms.in_service = link.fault(&fault, scope);
                self.terms.is_broken = true;
                Offloaded::Failed
            }
            None if self.terms.in_service || self.terms.is_broken => Offloaded::Failed,
            None => Offloaded::Declined,
        };
        match outcome {
            Offloaded::Done => usage.npu = Some(self.name.clone()),
            Offloaded::Failed => usage.fallback = true,
            Offloaded::Declined => {}
        }
        outcome
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.device.leave(self.seat);
    }
}

impl MatmulBackend for Backend {
    fn register(&mut self, weights: &Catalogue) {
        self.device.register(self.seat, &self.tenant, weights);
    }

    fn begin_batch(&mut self) {
        self.link = self.device.link();
        self.terms = self.link.as_ref().map_or(Terms::waiting(self.tenant.target.mode), |link| link.terms());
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
        let (mut done, mut lacks_room) = (0, false);
        self.offload(input.tokens(), Scope::Device, usage, |resident| {
            lacks_room = matmuls.iter().any(|(weight, _)| resident.pipeline.left_out(weight));
            // The caller goes by `done`, since some matmuls can be right where others are not.
            resident.matmul(lease, input, matmuls, &mut done).map(|()| Offloaded::Declined)
        });
        usage.fallback |= lacks_room;
        if done != 0 {
            usage.npu = Some(self.name.clone());
        }
        done
    }

    fn feed_forward(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        mlp: &Mlp<'_>,
        out: &mut [f32],
        usage: &mut DeviceUsage,
    ) -> Offloaded {
        self.offload(input.tokens(), Scope::Device, usage, |resident| resident.feed_forward(lease, input, mlp, out))
    }

    fn attend(
        &mut self,
        lease: &Lease<'_>,
        op: &dyn AttentionOp,
        out: &mut [f32],
        usage: &mut DeviceUsage,
    ) -> Offloaded {
        self.offload(op.tokens(), Scope::Attention, usage, |resident| resident.attend(lease, op, out))
    }
}
