//! Which CPUs inference runs on: the big cores of a big.LITTLE chip.
//!
//! Each matmul is split over the threads, so one little core among them holds up all the big ones.

use std::cmp::Reverse;
use std::io;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use super::sysroot::Sysroot;
use crate::MAX_CPUS;

/// A big core has at least this share of the best capacity. A chip's big clusters can differ by a few per cent, and
/// its little cores have about half.
const BIG_CAPACITY_PERCENT: u64 = 67;
/// The same for the top clock, where the supported chips' little cores have 80% at most and a slower big cluster over
/// 90%.
const BIG_CLOCK_PERCENT: u64 = 85;

#[derive(Clone, Copy, Debug)]
struct Core {
    id: usize,
    capacity: Option<u32>,
    max_khz: Option<u32>,
}

/// The cores that are online.
#[derive(Debug)]
pub struct Topology(Vec<Core>);

impl Topology {
    pub fn read(sysroot: &Sysroot, affinity: &[usize]) -> Self {
        let core = |id| Core {
            id,
            capacity: sysroot.number(format!("sys/devices/system/cpu/cpu{id}/cpu_capacity")),
            max_khz: sysroot.number(format!("sys/devices/system/cpu/cpu{id}/cpufreq/cpuinfo_max_freq")),
        };
        let online = sysroot.text("sys/devices/system/cpu/online").and_then(|list| parse_list(&list));
        Self(online.unwrap_or_else(|| affinity.to_vec()).into_iter().map(core).collect())
    }

    /// Fastest first. Where nothing tells the cores apart, they are all big.
    pub fn big_cores(&self, profile: &[usize]) -> Vec<usize> {
        let mut big = (self.near_best(|core| core.capacity, BIG_CAPACITY_PERCENT))
            .or_else(|| self.some(|core| profile.contains(&core.id)))
            .or_else(|| self.near_best(|core| core.max_khz, BIG_CLOCK_PERCENT))
            .unwrap_or_else(|| self.0.clone());
        big.sort_by_key(|core| (Reverse((core.capacity, core.max_khz)), core.id));
        big.iter().map(|core| core.id).collect()
    }

    pub fn within(&self, cpus: &[usize]) -> Self {
        Self(self.0.iter().filter(|core| cpus.contains(&core.id)).copied().collect())
    }

    fn near_best(&self, measure: impl Fn(&Core) -> Option<u32>, percent: u64) -> Option<Vec<Core>> {
        let best = self.0.iter().map(&measure).collect::<Option<Vec<_>>>()?.into_iter().max()?;
        self.some(|core| measure(core).is_some_and(|value| u64::from(value) * 100 >= u64::from(best) * percent))
    }

    /// The cores that pass, unless that is all or none of them and so tells nothing.
    fn some(&self, is_big: impl Fn(&Core) -> bool) -> Option<Vec<Core>> {
        let big: Vec<_> = self.0.iter().copied().filter(is_big).collect();
        (1..self.0.len()).contains(&big.len()).then_some(big)
    }
}

/// What the real kernel lets this process run on, whatever the sysroot says.
#[derive(Debug)]
pub struct Allowed {
    /// The CPUs that it was started on.
    pub affinity: Vec<usize>,
    /// The CPUs that it could move to, which include those set aside by `isolcpus`.
    pub reachable: Vec<usize>,
}

impl Allowed {
    pub fn of_this_process() -> io::Result<Self> {
        let affinity = affinity_of(Pid::this())?;
        // The kernel cuts a request for every CPU down to those that it permits.
        let ask_for_all = || {
            let mut all = CpuSet::new();
            (0..MAX_CPUS).try_for_each(|cpu| all.set(cpu))?;
            sched_setaffinity(Pid::from_raw(0), &all)?;
            affinity_of(Pid::from_raw(0))
        };
        let reachable = std::thread::Builder::new().spawn(ask_for_all)?.join().ok().and_then(Result::ok);
        Ok(Self { reachable: reachable.unwrap_or_else(|| affinity.clone()), affinity })
    }
}

fn affinity_of(thread: Pid) -> nix::Result<Vec<usize>> {
    let set = sched_getaffinity(thread)?;
    Ok((0..MAX_CPUS).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect())
}

/// The kernel's list form, as in `0-3,6`.
fn parse_list(text: &str) -> Option<Vec<usize>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let ranges = text.split(',').take(MAX_CPUS).map(range).collect::<Option<Vec<_>>>()?;
    Some((0..MAX_CPUS).filter(|cpu| ranges.iter().any(|range| range.contains(cpu))).collect())
}
