//! Tells a damaged file from another that its owner put in its place, once a hash has shown it to be one or the other.
//!
//! Inodes and dates alone cannot, since copying or restoring the store changes them too. So the record also keeps
//! samples of the content: damage leaves most of them as they were, and other weights leave next to none.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use promptd_util::disk::Stamp;
use serde::{Deserialize, Serialize};

use super::checksum::hex;

const SAMPLES: u64 = 32;
/// Short, so that damage which is spread over the whole file still misses most of them.
const SAMPLE_BYTES: usize = 4;

/// A file as it was pulled. It is part of a stored [`Record`](super::record::Record).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Provenance {
    inode: u64,
    mtime_ns: i64,
    /// In hex, from the middles of equal parts of the file.
    samples: String,
}

/// How a file that fails its hash compares with the one that was pulled.
#[derive(Clone, Copy)]
struct Evidence {
    is_same_inode: bool,
    has_same_size_and_date: bool,
    is_store_copied: bool,
    is_alike: bool,
}

impl Evidence {
    fn is_damage(self) -> bool {
        match (self.is_same_inode, self.has_same_size_and_date) {
            // Nobody has written it.
            (true, true) => true,
            // This file alone was swapped, as `mv` does it.
            (false, false) if !self.is_store_copied => false,
            _ => self.is_alike,
        }
    }
}

impl Provenance {
    pub fn of(file: &File) -> io::Result<Self> {
        let stamp = Stamp::of(file)?;
        Ok(Self { inode: stamp.inode, mtime_ns: stamp.mtime, samples: samples(file, stamp.size).concat() })
    }

    /// Whether `file`, which fails its hash, is the one of `size` bytes that was pulled.
    pub fn is_damaged(&self, file: &File, size: u64, is_store_copied: bool) -> io::Result<bool> {
        let now = Stamp::of(file)?;
        let found = samples(file, size);
        let recorded = self.samples.as_bytes().chunks(2 * SAMPLE_BYTES);
        let same = found.iter().zip(recorded).filter(|(found, recorded)| found.as_bytes() == *recorded).count();
        let evidence = Evidence {
            is_same_inode: now.inode == self.inode,
            has_same_size_and_date: now.size == size && now.mtime == self.mtime_ns,
            is_store_copied,
            is_alike: 2 * same >= found.len(),
        };
        Ok(evidence.is_damage())
    }
}

/// Those of a file of `size` bytes, up to the first that cannot be read.
fn samples(file: &File, size: u64) -> Vec<String> {
    let part = size / SAMPLES;
    let sample = |index| {
        let mut bytes = [0; SAMPLE_BYTES];
        file.read_exact_at(&mut bytes, index * part + part / 2).ok().map(|()| hex(&bytes))
    };
    (0..SAMPLES).map_while(sample).collect()
}
