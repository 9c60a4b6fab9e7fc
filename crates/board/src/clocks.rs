//! The governors of the clocks that inference depends on.

use std::path::PathBuf;

use super::sysroot::Sysroot;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Governor {
    pub of: String,
    /// The file that sets it, from the real root.
    pub file: PathBuf,
    pub name: String,
}

/// Those of the NPU, of the memory, and of these CPUs.
pub(super) fn governors(sysroot: &Sysroot, cpus: &[usize]) -> Vec<Governor> {
    let devices = sysroot.names("sys/class/devfreq").into_iter().filter_map(|name| {
        let of = if name.ends_with(".npu") { "the NPU" } else { (name == "dmc").then_some("the memory")? };
        Some((of.to_owned(), format!("sys/class/devfreq/{name}/governor")))
    });
    // A policy is named for the first CPU of its cluster.
    let policy = |cpu| format!("sys/devices/system/cpu/cpufreq/policy{cpu}/scaling_governor");
    let clusters = cpus.iter().map(|cpu| (format!("the cluster of CPU {cpu}"), policy(cpu)));
    let read = |(of, file): (String, String)| {
        Some(Governor { of, name: sysroot.text(&file)?, file: PathBuf::from("/").join(file) })
    };
    devices.chain(clusters).filter_map(read).collect()
}
