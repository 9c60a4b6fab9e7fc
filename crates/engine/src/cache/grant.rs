//! The memory that running sequences have been promised, which the prefix cache must leave them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The sum of those that still exist. Pages that sequences share count for each.
#[derive(Default)]
pub struct Grants(Arc<AtomicU64>);

/// Dropping it gives the memory back.
pub struct Grant {
    /// How far its sequence may grow.
    pub slots: usize,
    bytes: u64,
    total: Arc<AtomicU64>,
}

impl Grants {
    pub fn add(&self, slots: usize, bytes: u64) -> Grant {
        self.0.fetch_add(bytes, Relaxed);
        Grant { slots, bytes, total: self.0.clone() }
    }

    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}
