//! Maps of a buffer's descriptor, which is a dma-buf or a sealed memfd.
//!
//! The NPU or a helper can change their bytes at any time, so they hold only plain numbers, and each result is read once.
#![allow(unsafe_code, reason = "mapping")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use memmap2::MmapOptions;
pub use memmap2::{Mmap, MmapMut};
use nix::unistd::{Whence, lseek};

pub fn writable(descriptor: BorrowedFd<'_>, offset: u64, bytes: usize) -> io::Result<MmapMut> {
    // SAFETY: the range is inside a file that cannot shrink, and any bytes in it are valid.
    unsafe { within(descriptor, offset, bytes)?.map_mut(descriptor.as_raw_fd()) }
}

/// For results. A write by the CPU would leave dirty cache lines, which can land on a later result.
pub fn read_only(descriptor: BorrowedFd<'_>, offset: u64, bytes: usize) -> io::Result<Mmap> {
    // SAFETY: as in `writable`.
    unsafe { within(descriptor, offset, bytes)?.map(descriptor.as_raw_fd()) }
}

/// A dma-buf tells its size to `lseek`.
fn within(descriptor: BorrowedFd<'_>, offset: u64, bytes: usize) -> io::Result<MmapOptions> {
    let size = lseek(descriptor, 0, Whence::SeekEnd)?.cast_unsigned();
    if !offset.is_multiple_of(size_of::<u128>() as u64) || size.saturating_sub(offset) < bytes as u64 {
        return Err(io::Error::other(format!("{bytes} bytes at {offset} do not suit a descriptor of {size}")));
    }
    let mut options = MmapOptions::new();
    options.offset(offset).len(bytes).populate();
    Ok(options)
}
