//! The doctor's look at Rockchip's NPU: driver, permissions, library and, on request, a timed self-test.

mod model_test;
mod placement;
mod self_test;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{AccessFlags, Gid, Group, access};
use promptd_npu::doctor::{Findings, fact, mib};
use serde::Serialize;

pub use self::model_test::ModelTest;
pub use self::placement::Placement;
use self::self_test::SelfTest;
use crate::self_test::Workload;
use crate::{Driver, GOOD_DRIVER, Hardware, OffloadMode, Session, Settings, Target, Version};

const REPORT_IT: &str = "if no other problem here explains it, put this report in a bug report";
const GET_LIBRARY: &str = "copy rknpu2/runtime/Linux/librknn_api/aarch64/librknnrt.so (2.3.2) from \
    https://github.com/airockchip/rknn-toolkit2 to /usr/lib, or name it with library under [rknpu]";
const GET_DRIVER: &str = "boot your board's vendor kernel, in a release that has the rknpu driver 0.9.8";
const GET_MODULE: &str = "on a mainline kernel, the module at https://github.com/antonioacg/rknpu-rk3588 may do instead, \
    though it is untested with promptd";
const GET_CXX_RUNTIME: &str = "install the C++ runtime that the library needs, libstdc++.so.6 (GLIBCXX_3.4.22 or later) \
    and libgcc_s.so.1; on Debian, sudo apt install libstdc++6 libgcc-s1";

#[derive(Serialize)]
pub struct Report {
    /// `drm`, `dma-heap`, `rocket` or `none`.
    driver: &'static str,
    driver_version: Option<String>,
    node: Option<PathBuf>,
    card_node: Option<PathBuf>,
    iommu: bool,
    cma_total_bytes: Option<u64>,
    cma_free_bytes: Option<u64>,
    library: PathBuf,
    library_loads: bool,
    cores: Vec<u8>,
    /// The limit that a helper started from here gets.
    descriptors: u64,
    selftest: Option<SelfTest>,
}

/// `None` on a machine that has no such NPU, unless the configuration says that one `is_wanted`.
pub fn examine(target: Target, is_wanted: bool, test: bool, findings: &mut Findings) -> Option<Report> {
    let Target { settings, hardware, mode, choices, .. } = target;
    if hardware.driver == Driver::Absent && !hardware.is_expected && !is_wanted {
        return None;
    }

    let driver = check_driver(&hardware, findings);
    let (descriptors, library_loads) = check_library(&settings, findings);
    if mode == OffloadMode::Always && hardware.has_deep_idle(&settings.cpus) {
        let problem =
            "the CPUs may go into deep idle, and decoding on the NPU waits for them to wake after each matmul";
        findings.add("cpuidle", problem, "sudo systemctl enable --now promptd-cpuidle, which costs idle power");
    }
    let selftest =
        test.then(|| SelfTest::run(&settings, Workload::heaviest(hardware.max_k), choices.allowed(), findings));
    let from_library = || Version::find(selftest.as_ref()?.driver_version.as_ref()?);
    let version = hardware.driver_version().as_deref().and_then(Version::find).or_else(from_library);
    if let Some(old) = version.filter(|version| *version < GOOD_DRIVER) {
        findings.add("version", format!("the driver is {old}; before {GOOD_DRIVER} large models can fail"), GET_DRIVER);
    }
    Some(Report {
        driver,
        driver_version: version.map(|version| version.to_string()),
        node: hardware.node(),
        card_node: hardware.card_node(),
        iommu: hardware.has_iommu(),
        cma_total_bytes: hardware.cma().map(|cma| cma.total),
        cma_free_bytes: hardware.cma().map(|cma| cma.free),
        library: settings.library,
        library_loads,
        cores: settings.cores,
        descriptors,
        selftest,
    })
}

fn check_driver(hardware: &Hardware, findings: &mut Findings) -> &'static str {
    for (node, group) in [(hardware.node(), "render"), (hardware.card_node(), "video")] {
        if let Some(node) = node {
            check_access(&node, group, findings);
        }
    }
    if let Some(link) = hardware.misleading_link() {
        let problem = format!("{} is a link to a DRM node, which makes the library fail or crash", link.display());
        findings.add("node", problem, "remove the link, and any udev rule that makes it");
    }
    let (name, problem) = match hardware.driver {
        Driver::Drm(_) => return "drm",
        Driver::Heap => return "dma-heap",
        Driver::Rocket => ("rocket", "the kernel has the mainline rocket driver, which Rockchip's library cannot use"),
        Driver::Absent => ("none", "the kernel has no rknpu driver, or the device tree leaves the NPU off"),
    };
    findings.add("driver", problem, format!("{GET_DRIVER}; {GET_MODULE}"));
    name
}

fn check_access(node: &Path, usual_group: &str, findings: &mut Findings) {
    use std::os::unix::fs::MetadataExt;
    let Err(errno) = access(node, AccessFlags::R_OK | AccessFlags::W_OK) else { return };
    let fix = match node.metadata() {
        Err(_) => "let udev make the node or, in a container, pass it in".to_owned(),
        Ok(file) => match Group::from_gid(Gid::from_raw(file.gid())) {
            Ok(Some(group)) if file.gid() != 0 && file.mode() & 0o060 == 0o060 => {
                format!("sudo usermod -aG {} USER, for the user that runs promptd", group.name)
            }
            _ => format!(
                "give it to the group {usual_group} with mode 0660 in a udev rule, and add promptd's user to it"
            ),
        },
    };
    findings.add("permission", format!("this user cannot open {}: {}", node.display(), errno.desc()), fix);
}

/// Loads the library in a helper but makes no call to it, so it needs no lock and the daemon may be running.
fn check_library(settings: &Settings, findings: &mut Findings) -> (u64, bool) {
    match Session::start(settings, None) {
        Ok(mut session) => {
            let problem = session.load(settings).err().map(|error| error.to_string());
            if let Some(problem) = &problem {
                findings.add("library", problem, library_fix(problem));
            }
            (session.helper().descriptors(), problem.is_none())
        }
        Err(error) => {
            findings.add("helper", error.to_string(), "set helper to the helper of this release, or remove that key");
            (getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard), false)
        }
    }
}

/// The loader's message names the file that is missing or too old.
fn library_fix(problem: &str) -> &'static str {
    if ["libstdc++.so", "libgcc_s.so"].iter().any(|name| problem.contains(name)) {
        GET_CXX_RUNTIME
    } else {
        GET_LIBRARY
    }
}

impl Report {
    /// `None` if there was no self-test.
    pub fn passed(&self) -> Option<bool> {
        self.selftest.as_ref().map(|test| test.passed)
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "\nRockchip NPU")?;
        let version = self.driver_version.as_deref().unwrap_or("unknown");
        match &self.node {
            Some(node) => {
                fact(out, "driver", format_args!("{}, version {version}, at {}", self.driver, node.display()))?
            }
            None => fact(out, "driver", self.driver)?,
        }
        if let Some(card) = &self.card_node {
            fact(out, "card node", card.display())?;
        }
        fact(
            out,
            "IOMMU",
            if self.iommu { "on or assumed, so CMA does not matter" } else { "off, so CMA is the limit" },
        )?;
        if let Some((total, free)) = self.cma_total_bytes.zip(self.cma_free_bytes) {
            fact(out, "CMA", format_args!("{} MiB, of which {} MiB free", mib(total), mib(free)))?;
        }
        let loads = if self.library_loads { "loads" } else { "does not load" };
        fact(out, "library", format_args!("{} {loads}", self.library.display()))?;
        fact(out, "cores", format_args!("{:?}", self.cores))?;
        if let Some(test) = &self.selftest {
            test.print(out)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_cxx_runtime_is_told_from_a_missing_library() {
        let cases = [
            ("librknnrt.so: cannot open shared object file: No such file or directory", GET_LIBRARY),
            ("libstdc++.so.6: cannot open shared object file: No such file or directory", GET_CXX_RUNTIME),
            ("libgcc_s.so.1: cannot open shared object file: No such file or directory", GET_CXX_RUNTIME),
            ("/lib/libstdc++.so.6: version `GLIBCXX_3.4.22' not found (required by librknnrt.so)", GET_CXX_RUNTIME),
        ];
        for (message, fix) in cases {
            assert_eq!(library_fix(message), fix, "{message}");
        }
    }
}
