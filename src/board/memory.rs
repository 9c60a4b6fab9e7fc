//! How much memory the process may fill.

use std::fmt;

use super::cgroup::{self, MemoryLimit};
use super::sysroot::{Sysroot, field};

pub const MIB: u64 = 1 << 20;

/// The tightest of the limits on memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ceiling {
    Ram {
        total: u64,
        reserve: u64,
    },
    /// Other programs hold more than the reserve already. Cached files count as available, mapped weights included.
    Available {
        available: u64,
        total: u64,
    },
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
            Self::Available { available, .. } => available,
            Self::Cgroup(limit) => limit.room(),
        }
    }
}

impl fmt::Display for Ceiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Ram { total, reserve } => {
                write!(f, "{} MiB of RAM, less {} MiB of reserve_mb", total / MIB, reserve / MIB)
            }
            Self::Available { available, total } => {
                write!(f, "{} MiB available of {} MiB of RAM", available / MIB, total / MIB)
            }
            Self::Cgroup(MemoryLimit { limit, used }) => {
                write!(f, "a cgroup limit of {} MiB, less {} MiB in use", limit / MIB, used / MIB)
            }
        }
    }
}
