//! Turns the SIGBUS of a mapped file that was cut short, or that the disk cannot read, into a flag.
//!
//! The handler puts zeros in the place of the map, so the pass runs to its end. Its result is then thrown
//! away.
#![allow(unsafe_code, reason = "a signal handler, which changes a mapping")]

use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// A handler can take no lock, so the maps are in a table of fixed size. Any more go unguarded.
static SLOTS: [Slot; 1024] = [const { Slot::free() }; 1024];

struct Slot {
    /// Zero while the slot is free.
    start: AtomicUsize,
    /// Zero until the slot is ready.
    len: AtomicUsize,
    has_faulted: AtomicBool,
}

impl Slot {
    const fn free() -> Self {
        Self { start: AtomicUsize::new(0), len: AtomicUsize::new(0), has_faulted: AtomicBool::new(false) }
    }
}

/// It must be dropped before its map.
pub struct Guard(Option<&'static Slot>);

impl Guard {
    /// `map` must be a whole map of a file.
    pub fn new(map: &[u8]) -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let action = SigAction::new(SigHandler::SigAction(on_fault), SaFlags::SA_ONSTACK, SigSet::empty());
            // SAFETY: the handler uses only atomics and system calls. It cannot fail for this signal.
            let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
        });
        let slot =
            SLOTS.iter().find(|slot| slot.start.compare_exchange(0, map.as_ptr().addr(), SeqCst, SeqCst).is_ok());
        Self(slot.inspect(|slot| slot.len.store(map.len(), SeqCst)))
    }

    pub fn has_faulted(&self) -> bool {
        self.0.is_some_and(|slot| slot.has_faulted.load(SeqCst))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.len.store(0, SeqCst);
            slot.has_faulted.store(false, SeqCst);
            slot.start.store(0, SeqCst);
        }
    }
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid record. For a signal that another process sent, the address is some number.
    let address = unsafe { (*info).si_addr() }.addr();
    let slot = SLOTS.iter().find(|slot| address.wrapping_sub(slot.start.load(SeqCst)) < slot.len.load(SeqCst));
    let is_mended = slot.is_some_and(|slot| {
        slot.has_faulted.store(true, SeqCst);
        let (start, len) = (slot.start.load(SeqCst), slot.len.load(SeqCst));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: it replaces exactly a read-only map that the faulting thread keeps alive, by another.
        unsafe { libc::mmap(start as *mut c_void, len, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
    });
    if !is_mended {
        // SAFETY: both are safe in a handler, and end the process as the signal would have.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::Bytes;

    #[test]
    fn a_map_that_is_cut_short_reads_as_zeros_and_says_so() {
        let maps = [(); 2].map(|()| {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(&[7; 1 << 18]).unwrap();
            (Bytes::map(file.path()).unwrap(), file.into_file())
        });
        let (map, file) = &maps[0];
        let modified = file.metadata().unwrap().modified().unwrap();
        file.set_len(10).unwrap();
        assert_eq!(std::hint::black_box(map[1 << 17]), 0);
        // Now nothing but the fault tells, as after an error of the disk.
        file.set_len(1 << 18).and_then(|()| file.set_modified(modified)).unwrap();
        assert_eq!((map.is_intact(), maps[1].0.is_intact(), maps[1].0[1 << 17]), (false, true, 7));
    }
}
