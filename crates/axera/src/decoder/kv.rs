//! The KV cache, which is on the NPU and so belongs to one sequence at a time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use promptd_model::{DecodeError, KvState};
use promptd_util::lock;

use super::{Fault, FaultLatch};
use crate::device::Resident;

/// The loaded graphs, and how full their caches are.
pub struct DeviceState {
    pub resident: Resident,
    pub n_past: usize,
    /// The [`KvHandle`] whose tokens those are.
    owner: Option<u64>,
    fault_latch: FaultLatch,
}

impl DeviceState {
    pub fn new(resident: Resident, fault_latch: FaultLatch) -> Self {
        Self { resident, n_past: 0, owner: None, fault_latch }
    }

    /// Empties the caches if they hold another sequence.
    pub fn claim(&mut self, handle: &KvHandle) {
        if self.owner.replace(handle.id) != Some(handle.id) {
            self.rollback(0);
        }
    }

    pub fn fail(&mut self, cause: impl ToString, is_corrupt: bool) -> DecodeError {
        self.n_past = 0;
        let first = self.fault_latch.get_or_init(|| Fault { cause: cause.to_string(), is_corrupt });
        DecodeError::Device(first.cause.clone())
    }

    fn rollback(&mut self, keep: usize) -> usize {
        if keep < self.n_past {
            match self.resident.rollback(keep) {
                Ok(n_past) => self.n_past = n_past,
                Err(error) => drop(self.fail(error, false)),
            }
        }
        self.n_past
    }
}

/// One sequence's claim on the caches. It does not keep the NPU taken.
pub struct KvHandle {
    id: u64,
    device: Weak<Mutex<DeviceState>>,
}

impl KvHandle {
    pub fn new(device: &Arc<Mutex<DeviceState>>) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Self { id: IDS.fetch_add(1, Ordering::Relaxed), device: Arc::downgrade(device) }
    }

    /// A sequence that does not own the caches has no slots.
    fn slots_after(&self, work: impl FnOnce(&mut DeviceState) -> usize) -> usize {
        let Some(device) = self.device.upgrade() else { return 0 };
        let mut device = lock(&device);
        if device.owner == Some(self.id) { work(&mut device) } else { 0 }
    }
}

impl KvState for KvHandle {
    fn n_past(&self) -> usize {
        self.slots_after(|device| device.n_past)
    }

    fn rollback(&mut self, keep: usize) -> usize {
        self.slots_after(|device| device.rollback(keep))
    }
}
