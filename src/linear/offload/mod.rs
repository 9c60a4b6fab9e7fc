//! Sends products to Rockchip's NPU, and leaves to the CPU whatever it cannot be trusted with.
//!
//! A thread of its own brings the NPU up while the CPU serves, and again after the breaker has opened.

mod batches;
mod place;
mod resident;
mod supervisor;
mod target;
#[cfg(test)]
mod tests;
mod timing;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use supervisor::Link;
pub use target::Target;

use super::{Catalogue, Weight};
use crate::cpu::{Input, Lease, Pool};
use crate::npu::Monitor;
use crate::npu::rknn::NAME;

/// Where the work since the last look ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The NPU, if a result of it was used.
    pub npu: Option<&'static str>,
    /// The CPU did work that the NPU would have taken, but for a fault or a limit.
    pub fallback: bool,
}

/// One model's use of the NPU. Dropping it shuts the helper down.
pub struct Offload {
    link: Arc<Link>,
    supervisor: Option<JoinHandle<()>>,
    /// As they stood when the batch began.
    terms: supervisor::Terms,
    tally: Tally,
}

impl Offload {
    /// Returns at once. Weights are packed on `pool`, after any other work.
    pub fn start(model: &str, target: Target, catalogue: Catalogue, pool: Arc<Pool>) -> Self {
        let link = Arc::new(Link::new(model, target.mode));
        let supervised = link.clone();
        let supervisor = thread::Builder::new()
            .name(NAME.into())
            .spawn(move || supervisor::run(&supervised, &target, &catalogue, &pool))
            .inspect_err(|error| link.give_up(&format!("cannot start a thread: {error}")))
            .ok();
        Self { terms: link.terms(), link, supervisor, tally: Tally::default() }
    }

    pub fn monitor(&self) -> Monitor {
        self.link.monitor.clone()
    }

    pub(super) fn begin_batch(&mut self) {
        self.terms = self.link.terms();
    }

    pub(super) fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }

    pub(super) fn takes(&self, tokens: usize) -> bool {
        self.terms.batches.takes(tokens)
    }

    /// Returns a bit for each product that is done and checked. The outputs of the others may hold anything.
    pub(super) fn apply(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        products: &mut [(&Weight, &mut [f32])],
    ) -> u64 {
        if !self.takes(input.tokens()) {
            return 0;
        }
        let mut slot = self.terms.in_service.then(|| self.link.resident());
        let Some(resident) = slot.as_mut().and_then(|slot| slot.as_mut()) else {
            self.tally.fallback |= self.terms.in_service || self.terms.is_broken;
            return 0;
        };

        let mut done = 0;
        let result = resident.multiply(lease, input, products, &mut done);
        self.tally.fallback |= result.is_err() || products.iter().any(|(weight, _)| resident.left_out(weight));
        if done != 0 {
            self.tally.npu = Some(NAME);
        }
        drop(slot);
        if let Err(fault) = result {
            self.terms.in_service = self.link.fault(&fault);
            self.terms.is_broken = true;
        }
        done
    }
}

impl Drop for Offload {
    fn drop(&mut self) {
        self.link.stop();
        if let Some(supervisor) = self.supervisor.take() {
            // It catches its own panics.
            let _ = supervisor.join();
        }
    }
}
