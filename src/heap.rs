//! Keeps glibc's allocator giving large buffers back to the system.
//!
//! It maps each large buffer on its own, so that pages cost nothing until they are used and are returned when it is
//! freed. But by default, freeing one raises its idea of large to that size, up to 32 MiB. After a reload, a model's
//! buffers would then come from the heap, be cleared in full, and stay resident.

use nix::libc::{M_MMAP_THRESHOLD, c_int, mallopt};

const LARGE_BYTES: c_int = 1 << 20;

/// Call it before any thread starts.
#[allow(unsafe_code, reason = "process set-up, for which no safe binding exists")]
pub fn fix_threshold() {
    // SAFETY: it takes two integers, and no other thread is allocating. It fails only for a value out of range.
    unsafe { mallopt(M_MMAP_THRESHOLD, LARGE_BYTES) };
}
