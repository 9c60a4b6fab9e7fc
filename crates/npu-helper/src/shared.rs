//! Memory that the daemon and a helper both map.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// A page-aligned, zeroed area of a fixed size.
///
/// The protocol says whose turn it is to touch each part. A helper that ignores its turn can change bytes under the
/// daemon, so the daemon keeps only plain numbers here, and never a length or an index.
#[derive(Debug)]
pub struct Shared {
    file: File,
    map: MmapRaw,
}

impl Shared {
    pub fn create(size: usize) -> io::Result<Self> {
        let file = File::from(memfd_create(c"promptd-npu", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
        file.set_len(size as u64)?;
        // If the helper could shrink the file, the daemon's next read would raise SIGBUS.
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL))?;
        Self::open(file.into())
    }

    /// Maps an area whose descriptor came with a message.
    pub fn open(descriptor: OwnedFd) -> io::Result<Self> {
        let file = File::from(descriptor);
        Ok(Self { map: MmapRaw::map_raw(&file)?, file })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the map is valid for its length while `self` lives, and its file cannot shrink.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr(), self.map.len()) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and nothing else in this process borrows the map.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr(), self.map.len()) }
    }

    /// The address of `length` bytes at `offset`, if they lie inside. It lets several threads copy to and from
    /// different parts at once.
    pub fn address(&self, offset: usize, length: usize) -> Option<*mut u8> {
        (offset.checked_add(length)? <= self.map.len()).then(|| self.map.as_mut_ptr().wrapping_add(offset))
    }
}

impl AsFd for Shared {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
