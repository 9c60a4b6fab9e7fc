//! The memory map under a model, and shared views into it.
//!
//! Mapping a file is unsafe because another process can change it underneath: rewritten bytes alter the weights in
//! mid-reply, and reading past a new, shorter end raises SIGBUS. So whoever computes from a map asks
//! afterwards whether it [is intact](Bytes::is_intact). A map of a renamed or deleted file stays valid.

use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use memmap2::{Advice, Mmap};
use promptd_util::disk::Stamp;

use super::guard::Guard;
use super::origin::Origin;

/// Read-only bytes that keep their map alive. Cloning and slicing copy nothing.
#[derive(Clone)]
pub struct Bytes {
    backing: Arc<Backing>,
    range: Range<usize>,
}

enum Backing {
    /// The guard comes first, and so is dropped first.
    Mapped {
        guard: Guard,
        map: Mmap,
        origin: Origin,
    },
    Owned(Vec<u8>),
}

impl Bytes {
    #[allow(unsafe_code, reason = "mapped weights load at once and can be evicted; a copy on the heap does neither")]
    pub fn map(path: &Path) -> io::Result<Self> {
        let origin = Origin::open(path)?;
        // SAFETY: sound as long as nobody changes the file in place, which the store and the importer never do. What
        // was computed from a file that someone else changed is thrown away.
        let map = unsafe { Mmap::map(origin.file()) }?;
        Ok(Self { range: 0..map.len(), backing: Arc::new(Backing::Mapped { guard: Guard::new(&map), map, origin }) })
    }

    /// Whether all that was read so far came from the file as it was when it was mapped.
    pub fn is_intact(&self) -> bool {
        match &*self.backing {
            Backing::Mapped { guard, origin, .. } => !guard.has_faulted() && origin.is_unchanged(),
            Backing::Owned(_) => true,
        }
    }

    /// That of the file when it was mapped.
    pub(super) fn stamp(&self) -> Option<Stamp> {
        match &*self.backing {
            Backing::Mapped { origin, .. } => Some(origin.first),
            Backing::Owned(_) => None,
        }
    }

    /// A part of these bytes. Like indexing, it panics if `range` is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let start = self.range.start + range.start;
        Self { backing: Arc::clone(&self.backing), range: start..start + self[range].len() }
    }

    /// Tells the kernel that reading one of these pages from the disk is no reason to read the next.
    pub fn forgo_readahead(&self) {
        self.advise(Advice::Random, 0..self.len());
    }

    /// Starts reading a part of these bytes from the disk, and does not wait for it.
    pub fn will_need(&self, range: Range<usize>) {
        self.advise(Advice::WillNeed, range);
    }

    fn advise(&self, advice: Advice, range: Range<usize>) {
        if let Backing::Mapped { map, .. } = &*self.backing {
            // Advice that is not taken costs only time.
            let _ = map.advise_range(advice, self.range.start + range.start, self[range].len());
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &*self.backing {
            Backing::Mapped { map, .. } => &map[self.range.clone()],
            Backing::Owned(bytes) => &bytes[self.range.clone()],
        }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), backing: Arc::new(Backing::Owned(bytes)) }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}
