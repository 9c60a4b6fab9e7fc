//! The machine: its profile, the cores to compute on, and the memory to spend.
//!
//! `/proc` and `/sys` are read under the configured `sysroot`.

mod budget;
mod cgroup;
mod clocks;
mod identity;
mod memory;
mod profile;
mod settings;
mod sysroot;
#[cfg(test)]
mod tests;
mod thermal;
mod topology;

use std::io;

use promptd_config_reader::{ConfigError, Located};
use tracing::warn;

pub use self::budget::{Demand, Grant, Shortfall};
pub use self::clocks::Governor;
use self::memory::Ceiling;
pub use self::memory::REQUEST_BYTES;
pub use self::profile::{MAX_NPU_CORES, Profile};
pub use self::settings::{MAX_CPUS, ProfileSource, Settings, megabytes};
pub use self::sysroot::{Sysroot, field};
pub use self::thermal::{Thermometer, Zone};
use self::topology::{Allowed, Topology};

#[derive(Debug, thiserror::Error)]
pub enum BoardError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot tell which CPUs this process may use: {0}")]
    Affinity(io::Error),
    #[error("cannot run {threads} threads, since each needs a CPU of its own and this process may use {cpus}")]
    Threads { threads: usize, cpus: usize },
}

/// A snapshot, taken before any model is loaded.
#[derive(Clone, Debug)]
pub struct Board {
    profile: Profile,
    /// Every usable CPU. Inference takes the first `threads`.
    cpus: Vec<usize>,
    threads: usize,
    memory: Option<Ceiling>,
    node_name: String,
    sysroot: Sysroot,
}

impl Board {
    /// Whatever cannot be read or had is worked around, with a warning in the log.
    pub fn probe(config: &Settings) -> Result<Self, BoardError> {
        let allowed = Allowed::of_this_process().map_err(BoardError::Affinity)?;
        let mut warnings = Vec::new();
        let board = Self::read(config, &allowed, &mut warnings)?;
        for warning in &warnings {
            warn!("{warning}");
        }
        Ok(board)
    }

    fn read(config: &Settings, allowed: &Allowed, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        let sysroot = match &config.sysroot {
            Some(Located { value, origin }) if !value.is_dir() => {
                return Err(origin.problem(format!("sysroot {} is not a folder", value.display())).into());
            }
            Some(folder) => Sysroot::new(&folder.value),
            None => Sysroot::new("/"),
        };
        let profile = config.profile.as_ref().map_or_else(|| Profile::detect(&sysroot), Profile::load)?;

        let configured = config.cpus.as_ref().and_then(|cpus| configured_cpus(cpus, allowed, warnings));
        let mut cpus = configured.unwrap_or_else(|| best_cpus(&sysroot, &profile, &allowed.affinity, warnings));
        let threads = cpus.len();
        let spare: Vec<_> = allowed.affinity.iter().filter(|cpu| !cpus.contains(cpu)).collect();
        cpus.extend(spare);

        let memory = Ceiling::read(&sysroot, config.reserve_mb.unwrap_or(profile.reserve_mb));
        if memory.is_none() {
            warnings.push("cannot read /proc/meminfo, so models are loaded with no memory budget".into());
        }
        Ok(Self { profile, cpus, threads, memory, node_name: identity::node_name(&sysroot), sysroot })
    }

    pub fn profile_name(&self) -> &str {
        &self.profile.name
    }

    /// The CPUs to pin inference to, of which there is at least one.
    pub fn cpus(&self) -> &[usize] {
        &self.cpus[..self.threads]
    }

    /// Computes on fewer CPUs, or on more, in which case slower ones join.
    pub fn with_threads(self, threads: usize) -> Result<Self, BoardError> {
        match self.cpus.len() {
            cpus if (1..=cpus).contains(&threads) => Ok(Self { threads, ..self }),
            cpus => Err(BoardError::Threads { threads, cpus }),
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn sysroot(&self) -> &Sysroot {
        &self.sysroot
    }

    pub fn default_node_name(&self) -> &str {
        &self.node_name
    }

    /// Shares the memory among all the models that will be loaded together. The results are in the same order.
    pub fn budget(&self, demands: &[Demand<'_>]) -> Vec<Result<Grant, Shortfall>> {
        budget::plan(self.memory, demands)
    }

    /// The memory that is left once [`Board::budget`] has given `grants` for `demands`, which an NPU may pin.
    pub fn spare(&self, demands: &[Demand<'_>], grants: &[Result<Grant, Shortfall>]) -> u64 {
        self.memory.map_or(u64::MAX, |ceiling| budget::spare(ceiling, demands, grants))
    }

    /// What all models together may take.
    pub fn budget_bytes(&self) -> Option<u64> {
        self.memory.map(|ceiling| ceiling.bytes().saturating_sub(budget::OWN_BYTES))
    }

    /// The tightest limit on memory, in words.
    pub fn describe_memory(&self) -> Option<String> {
        self.memory.map(|ceiling| ceiling.to_string())
    }

    pub fn kernel(&self) -> Option<String> {
        self.sysroot.text("proc/sys/kernel/osrelease")
    }

    pub fn governors(&self) -> Vec<Governor> {
        clocks::governors(&self.sysroot, self.cpus())
    }

    pub fn thermometer(&self) -> Thermometer {
        Thermometer(self.sysroot.clone())
    }
}

/// One image may be flashed to several kinds of board, so a CPU that is not there is no reason to stay down.
fn configured_cpus(cpus: &Located<Vec<usize>>, allowed: &Allowed, warnings: &mut Vec<String>) -> Option<Vec<usize>> {
    let (usable, lacking): (Vec<usize>, Vec<usize>) =
        cpus.value.iter().partition(|cpu| allowed.reachable.contains(cpu));
    if !lacking.is_empty() {
        let outcome = if usable.is_empty() { "the key is ignored" } else { "they are left out" };
        let message = format!("cpus names {lacking:?}, which this process cannot use, so {outcome}");
        warnings.push(cpus.origin.problem(message).to_string());
    }
    Some(usable).filter(|usable| !usable.is_empty())
}

fn best_cpus(sysroot: &Sysroot, profile: &Profile, affinity: &[usize], warnings: &mut Vec<String>) -> Vec<usize> {
    let topology = Topology::read(sysroot, affinity);
    let big = topology.big_cores(&profile.big_cpus);
    let mut cpus: Vec<_> = big.iter().copied().filter(|cpu| affinity.contains(cpu)).collect();
    if cpus.is_empty() {
        let next_best = topology.within(affinity).big_cores(&[]);
        cpus = if next_best.is_empty() { affinity.to_vec() } else { next_best };
        warnings.push(format!("this process may use none of the big cores {big:?}, so it computes on {cpus:?}"));
    }
    // Threads beyond a quota would be stopped in turn, while the others wait for them.
    cpus.truncate(cgroup::cpu_quota(sysroot).unwrap_or(usize::MAX));
    cpus.sort_unstable();
    cpus
}
