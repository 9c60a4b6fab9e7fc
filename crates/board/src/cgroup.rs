//! The limits that control groups of either version put on this process. Every ancestor's limit applies too.

use std::path::{Component, Path, PathBuf};

use super::sysroot::{Sysroot, field};

const MOUNT: &str = "sys/fs/cgroup";
/// Version 1 spells "no limit" as a number just under 2^63.
const UNLIMITED: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryLimit {
    pub limit: u64,
    /// What the group's processes hold already and the kernel cannot reclaim.
    pub used: u64,
}

impl MemoryLimit {
    pub fn room(self) -> u64 {
        self.limit.saturating_sub(self.used)
    }
}

/// The limit that leaves the least room.
pub fn memory_limit(sysroot: &Sysroot) -> Option<MemoryLimit> {
    let limit = |group: PathBuf, files: &[&str], held: [&str; 2]| {
        let limit = files.iter().filter_map(|file| sysroot.number(group.join(file))).min()?;
        let stat = sysroot.text(group.join("memory.stat")).unwrap_or_default();
        let used = held.iter().filter_map(|name| field(&stat, name)?.parse().ok()).fold(0, u64::saturating_add);
        (limit < UNLIMITED).then_some(MemoryLimit { limit, used })
    };
    // Above `memory.high` the kernel evicts the mapped weights, and every token then waits for the disk.
    let v2 = groups(sysroot, "").into_iter().map(|at| limit(at, &["memory.max", "memory.high"], ["anon", "shmem"]));
    let v1 = groups(sysroot, "memory");
    let v1 = v1.into_iter().map(|at| limit(at, &["memory.limit_in_bytes"], ["total_rss", "total_shmem"]));
    v2.chain(v1).flatten().min_by_key(|limit| limit.room())
}

/// How many CPUs' worth of time the process may use, rounded up.
pub fn cpu_quota(sysroot: &Sysroot) -> Option<usize> {
    let v2 = groups(sysroot, "").into_iter().filter_map(|group| {
        let text = sysroot.text(group.join("cpu.max"))?;
        let (quota, period) = text.split_once(' ')?;
        Some((quota.parse().ok()?, period.parse().ok()?))
    });
    let v1 = groups(sysroot, "cpu").into_iter().filter_map(|group| {
        Some((sysroot.number(group.join("cpu.cfs_quota_us"))?, sysroot.number(group.join("cpu.cfs_period_us"))?))
    });
    let cpus = |(quota, period): (usize, usize)| (quota > 0 && period > 0).then(|| quota.div_ceil(period));
    v2.chain(v1).filter_map(cpus).min()
}

/// The folders of this process's group and its ancestors. Version 2 has an empty `controller`.
///
/// A container may have its own group mounted as the root. The deeper folders are then absent, and the root counts.
fn groups(sysroot: &Sysroot, controller: &str) -> Vec<PathBuf> {
    let membership = sysroot.text("proc/self/cgroup").unwrap_or_default();
    let own = membership.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then(|| Path::new(path.trim_start_matches('/')))
    });
    // A group outside the namespace is shown with "..", and cannot be reached.
    let own = own.filter(|path| path.components().all(|part| matches!(part, Component::Normal(_))));
    own.unwrap_or(Path::new("")).ancestors().map(|group| Path::new(MOUNT).join(controller).join(group)).collect()
}
