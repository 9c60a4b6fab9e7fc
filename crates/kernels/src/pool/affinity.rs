//! CPU affinity of the calling thread.

use std::sync::Once;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Restores the thread's earlier affinity when dropped. Otherwise all models' work between leases would share one
/// core, and so would the threads and helpers that they start.
pub struct Pinned(CpuSet);

impl Pinned {
    pub fn to(cpu: usize) -> Option<Self> {
        let earlier = sched_getaffinity(THIS_THREAD).ok()?;
        pin(cpu);
        Some(Self(earlier))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // It fails only if all of those CPUs have gone since.
        let _ = sched_setaffinity(THIS_THREAD, &self.0);
    }
}

/// Running unpinned is slower but still right, so a refusal is only logged, and only once.
pub fn pin(cpu: usize) {
    static WARNING: Once = Once::new();
    let mut set = CpuSet::new();
    if let Err(error) = set.set(cpu).and_then(|()| sched_setaffinity(THIS_THREAD, &set)) {
        WARNING.call_once(|| tracing::warn!("cannot pin a thread to CPU {cpu}: {error}"));
    }
}
