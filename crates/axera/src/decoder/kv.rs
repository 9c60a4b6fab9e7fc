//! The KV caches, which are on the NPU. There are a few, and each belongs to one sequence at a time.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use promptd_model::{DecodeError, KvState};
use promptd_util::lock;

use super::positions::Positions;
use super::{Fault, FaultLatch};
use crate::device::{Error, Resident};

/// The loaded graphs, and how full their caches are.
pub struct DeviceState {
    pub resident: Resident,
    pub caches: Vec<Cache>,
    /// Counts passes and reservations.
    clock: u64,
    fault_latch: FaultLatch,
}

#[derive(Clone, Default)]
pub struct Cache {
    pub n_past: usize,
    pub positions: Positions,
    /// The [`KvHandle`] whose tokens those are.
    owner: Option<u64>,
    last_used: u64,
}

impl DeviceState {
    pub fn new(resident: Resident, fault_latch: FaultLatch) -> Self {
        Self { caches: vec![Cache::default(); resident.caches], resident, clock: 0, fault_latch }
    }

    pub fn cache_of(&self, handle: &KvHandle) -> Option<usize> {
        self.caches.iter().position(|cache| cache.owner == Some(handle.id))
    }

    /// The handle's cache. If it has none, it gets a free one or else the least recently used, emptied.
    pub fn claim(&mut self, handle: &KvHandle) -> usize {
        let index = self.cache_of(handle).unwrap_or_else(|| {
            let order = |&index: &usize| (self.caches[index].owner.is_some(), self.caches[index].last_used);
            let index = (0..self.caches.len()).min_by_key(order).unwrap_or(0);
            self.rollback(index, 0);
            index
        });
        self.clock += 1;
        self.caches[index].owner = Some(handle.id);
        self.caches[index].last_used = self.clock;
        index
    }

    pub fn fail(&mut self, cause: impl ToString, is_corrupt: bool) -> DecodeError {
        self.caches.iter_mut().for_each(|cache| cache.n_past = 0);
        let first = self.fault_latch.get_or_init(|| Fault { cause: cause.to_string(), is_corrupt });
        DecodeError::Device(first.cause.clone())
    }

    fn rollback(&mut self, index: usize, keep: usize) -> usize {
        if keep < self.caches[index].n_past {
            let left = self.resident.rollback(index, keep);
            self.note(index, left);
        }
        self.caches[index].n_past
    }

    fn fork(&mut self, from: usize, to: usize, keep: usize) -> usize {
        if self.fault_latch.get().is_none() {
            self.caches[to].positions = self.caches[from].positions.clone();
            let copied = self.resident.fork(from, to, keep);
            self.note(to, copied);
        }
        self.caches[to].n_past
    }

    fn note(&mut self, index: usize, n_past: Result<usize, Error>) {
        match n_past {
            Ok(n_past) => self.caches[index].n_past = n_past,
            Err(error) => drop(self.fail(error, false)),
        }
    }
}

/// One sequence's claim on a cache. It does not keep the NPU taken.
pub struct KvHandle {
    id: u64,
    device: Weak<Mutex<DeviceState>>,
}

impl KvHandle {
    pub fn new(device: &Arc<Mutex<DeviceState>>) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Self { id: IDS.fetch_add(1, Ordering::Relaxed), device: Arc::downgrade(device) }
    }

    /// Gives the default if the model has been unloaded, or if `work` has no answer.
    fn with<T: Default>(&self, work: impl FnOnce(&mut DeviceState) -> Option<T>) -> T {
        self.device.upgrade().and_then(|device| work(&mut lock(&device))).unwrap_or_default()
    }
}

impl KvState for KvHandle {
    fn n_past(&self) -> usize {
        self.with(|device| Some(device.caches[device.cache_of(self)?].n_past))
    }

    fn rollback(&mut self, keep: usize) -> usize {
        self.with(|device| Some(device.rollback(device.cache_of(self)?, keep)))
    }

    fn reserve(&mut self) -> bool {
        self.with(|device| {
            if device.cache_of(self).is_none() && device.caches.iter().any(|cache| cache.owner.is_none()) {
                device.claim(self);
            }
            Some(device.cache_of(self).is_some())
        })
    }

    fn copy_from(&mut self, source: &dyn KvState, keep: usize) -> usize {
        self.rollback(0);
        self.with(|device| Some(device.fork(device.cache_of(source.downcast_ref())?, device.cache_of(self)?, keep)))
    }
}

impl Drop for KvHandle {
    fn drop(&mut self) {
        self.with(|device| device.cache_of(self).map(|index| device.caches[index].owner = None));
    }
}
