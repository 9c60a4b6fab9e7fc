//! An operand: the library's memory, and the two ways in which the daemon reaches it.
#![allow(unsafe_code, reason = "copies to and from the library's memory")]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::Mutex;

use memmap2::MmapRaw;

use super::library::{Memory, lock};
use super::protocol::Failure;
use super::{abi, mapping};

pub struct Buffer {
    pub domain: u8,
    pub memory: Memory,
    /// What the daemon has mapped instead, if it has no map of `memory` itself.
    bounce: Option<MmapRaw>,
    /// Why the NPU cannot see what the daemon last wrote.
    unsynced: Mutex<Option<Failure>>,
}

impl Buffer {
    /// A piece of a weight, which never changes.
    pub fn filled(domain: u8, memory: Memory, staged: &[u8]) -> Result<Self, Failure> {
        let source =
            staged.get(..memory.size()).ok_or_else(|| Failure::Refused("a piece that is not staged".into()))?;
        // SAFETY: both areas hold this many bytes, and they are different mappings.
        unsafe { ptr::copy_nonoverlapping(source.as_ptr(), memory.address(), source.len()) };
        memory.sync(abi::SYNC_TO_DEVICE)?;
        Ok(Self { domain, memory, bounce: None, unsynced: Mutex::default() })
    }

    pub fn new(domain: u8, memory: Memory, bounce: Option<OwnedFd>) -> Result<Self, Failure> {
        let bounce = bounce.map(|descriptor| mapping::writable(descriptor.as_fd(), 0, memory.size())).transpose();
        let bounce = bounce.map_err(|error| Failure::Refused(format!("a bounce buffer: {error}")))?;
        Ok(Self { domain, memory, bounce: bounce.map(MmapRaw::from), unsynced: Mutex::default() })
    }

    /// The descriptor and offset for the daemon to map. If reading through them raises SIGBUS, it does so here first.
    pub fn export(&self) -> Result<(BorrowedFd<'_>, u64), Failure> {
        let (descriptor, offset) = self.memory.descriptor().ok_or(Failure::Export("they have no descriptor".into()))?;
        let map = mapping::read_only(descriptor, offset, self.memory.size());
        let map = map.map_err(|error| Failure::Export(error.to_string()))?;
        std::hint::black_box((map.first().copied(), map.last().copied()));
        Ok((descriptor, offset))
    }

    /// Lets the NPU see what the daemon has written, and returns the bytes copied. If that fails, so does every run that
    /// would read them.
    pub fn hand_to_device(&self) -> u64 {
        let copied = self.copy(|bounce, device| (bounce, device));
        *lock(&self.unsynced) = self.memory.sync(abi::SYNC_TO_DEVICE).err();
        copied
    }

    /// For a run.
    pub fn synced(&self) -> Result<&Memory, Failure> {
        lock(&self.unsynced).clone().map_or(Ok(&self.memory), Err)
    }

    /// Lets the daemon see what the NPU has written. Returns the bytes copied.
    pub fn take_from_device(&self) -> Result<u64, Failure> {
        self.memory.sync(abi::SYNC_FROM_DEVICE)?;
        Ok(self.copy(|bounce, device| (device, bounce)))
    }

    /// `order` gives the source, and then the target.
    fn copy(&self, order: fn(*mut u8, *mut u8) -> (*mut u8, *mut u8)) -> u64 {
        let Some(bounce) = &self.bounce else { return 0 };
        let (source, target) = order(bounce.as_mut_ptr(), self.memory.address());
        // SAFETY: both areas hold this many bytes, they are different mappings, and no reference points into either.
        unsafe { ptr::copy_nonoverlapping(source, target, bounce.len()) };
        bounce.len() as u64
    }
}
