//! How much memory the process may fill.

use std::fmt;

use super::cgroup::{self, MemoryLimit};
use super::sysroot::{Sysroot, field};

pub const MIB: u64 = 1 << 20;
/// Set aside for the requests that wait, run or are being read.
pub const REQUEST_BYTES: u64 = 128 * MIB;

/// The tightest of the limits on memory, in bytes, once the share for requests is set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ceiling {
    /// Requests can use what other programs leave of the reserve. If that is too little, `Available` is tighter.
    Ram { total: u64, reserve: u64 },
    /// Other programs hold most of the reserve, or more. Cached files count as available, mapped weights included.
    Available { available: u64, total: u64 },
    /// The reserve does not apply: whoever set the limit has left the rest to other programs.
    Cgroup(MemoryLimit),
}

impl Ceiling {
    /// `None` if no limit can be read.
    pub fn read(sysroot: &Sysroot, reserve_mb: u64) -> Option<Self> {
        let meminfo = sysroot.text("proc/meminfo").unwrap_or_default();
        let bytes = |name| field(&meminfo, name)?.parse::<u64>().ok()?.checked_mul(1024);
        let total = bytes("MemTotal");
        let ceilings = [
            total.map(|total| Self::Ram { total, reserve: reserve_mb.saturating_mul(MIB) }),
            bytes("MemAvailable").zip(total).map(|(available, total)| Self::Available { available, total }),
            cgroup::memory_limit(sysroot).map(Self::Cgroup),
        ];
        ceilings.into_iter().flatten().min_by_key(|ceiling| ceiling.bytes())
    }

    pub fn bytes(self) -> u64 {
        match self {
            Self::Ram { total, reserve } => total.saturating_sub(reserve),
            Self::Available { available, .. } => available.saturating_sub(REQUEST_BYTES),
            Self::Cgroup(limit) => limit.room().saturating_sub(REQUEST_BYTES),
        }
    }
}

impl fmt::Display for Ceiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = format_args!("less {} MiB for requests", REQUEST_BYTES / MIB);
        match *self {
            Self::Ram { total, reserve } => {
                write!(f, "{} MiB of RAM, less {} MiB of reserve_mb", total / MIB, reserve / MIB)
            }
            Self::Available { available, total } => {
                write!(f, "{} MiB available of {} MiB of RAM, {requests}", available / MIB, total / MIB)
            }
            Self::Cgroup(MemoryLimit { limit, used }) => {
                write!(f, "a cgroup limit of {} MiB, less {} MiB in use, {requests}", limit / MIB, used / MIB)
            }
        }
    }
}
