//! What the kernel tells of Rockchip's NPU.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use nix::libc;
use promptd_board::Board;
use promptd_board::MAX_NPU_CORES;
use promptd_board::{Sysroot, field};

/// Questions that the vendor's driver answers for anyone who may open it. A neighbouring number resets the NPU.
#[derive(Clone, Copy)]
enum Question {
    Version = 1,
    Iommu = 18,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Driver {
    /// The vendor's driver as it is usually built, with its render node.
    Drm(PathBuf),
    /// The vendor's driver built for DMA heaps, which takes all its memory from CMA.
    Heap,
    /// The mainline driver, which the vendor's library cannot use.
    Rocket,
    Absent,
}

/// The kernel's pool of contiguous memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cma {
    pub total: u64,
    pub free: u64,
}

impl Cma {
    /// The free figure leaves out cached pages that would move away, and the total takes in what a display holds.
    pub fn usable(self) -> u64 {
        self.free.max(self.total / 4 * 3)
    }
}

#[derive(Clone, Debug)]
pub struct Hardware {
    pub driver: Driver,
    /// The DRM driver's other node, which is the one that the library is reported to open.
    card: Option<PathBuf>,
    /// Whether the board's profile says that the chip has one.
    pub is_expected: bool,
    pub cores: u8,
    /// The longest row that one context takes.
    pub max_k: usize,
    sysroot: Sysroot,
}

impl Hardware {
    /// Reads only names, and never calls the driver.
    pub fn find(board: &Board) -> Self {
        let sysroot = board.sysroot();
        let profile = board.profile();
        let is_rknpu = |name: &String| {
            let driver = sysroot.path(format!("sys/class/drm/{name}/device/driver")).read_link();
            driver.is_ok_and(|driver| driver.ends_with("RKNPU"))
        };
        let drm_node = |kind: &str| {
            let name =
                sysroot.names("sys/class/drm").into_iter().filter(|name| name.starts_with(kind)).find(is_rknpu)?;
            Some(PathBuf::from("dev/dri").join(name))
        };
        let driver = match drm_node("renderD") {
            Some(node) => Driver::Drm(node),
            None if sysroot.path("dev/rknpu").exists() && misleading_link(sysroot).is_none() => Driver::Heap,
            None if sysroot.path("sys/module/rocket").exists() => Driver::Rocket,
            None if profile.rknpu_cores.is_some() && sysroot.path("dev/accel/accel0").exists() => Driver::Rocket,
            None => Driver::Absent,
        };
        Self {
            driver,
            card: drm_node("card"),
            is_expected: profile.rknpu_cores.is_some(),
            cores: profile.rknpu_cores.unwrap_or(MAX_NPU_CORES),
            max_k: profile.rknpu_max_k,
            sysroot: sysroot.clone(),
        }
    }

    /// Where the vendor's driver should have its node, if that driver is there.
    pub fn node(&self) -> Option<PathBuf> {
        match &self.driver {
            Driver::Drm(node) => Some(self.sysroot.path(node)),
            Driver::Heap => Some(self.sysroot.path("dev/rknpu")),
            Driver::Rocket | Driver::Absent => None,
        }
    }

    pub fn card_node(&self) -> Option<PathBuf> {
        self.card.as_ref().map(|node| self.sysroot.path(node))
    }

    /// `/dev/rknpu`, if it is a link to a DRM node. The library would send that the ioctls of the other kind of driver.
    pub fn misleading_link(&self) -> Option<PathBuf> {
        misleading_link(&self.sysroot)
    }

    /// Whether any of these CPUs may enter the idle state that the vendor's benchmarks turn off.
    pub fn has_deep_idle(&self, cpus: &[usize]) -> bool {
        let is_on =
            |cpu| self.sysroot.number(format!("sys/devices/system/cpu/cpu{cpu}/cpuidle/state1/disable")) == Some(0u8);
        cpus.iter().any(is_on)
    }

    /// A container can see the driver and yet not have its node.
    pub fn present_node(&self) -> Option<PathBuf> {
        self.node().filter(|node| node.exists())
    }

    /// A driver that cannot be asked is assumed to have one.
    pub fn has_iommu(&self) -> bool {
        self.driver != Driver::Heap && self.ask(Question::Iommu) != Some(0)
    }

    /// A text that has the version in it. Only root may read the files.
    pub fn driver_version(&self) -> Option<String> {
        let asked =
            self.ask(Question::Version).map(|code| format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100));
        let files = ["sys/kernel/debug/rknpu/version", "proc/rknpu/version"];
        asked.or_else(|| files.into_iter().find_map(|file| self.sysroot.text(file)))
    }

    pub fn cma(&self) -> Option<Cma> {
        let meminfo = self.sysroot.text("proc/meminfo")?;
        let bytes = |name| field(&meminfo, name)?.parse::<u64>().ok()?.checked_mul(1024);
        let total = bytes("CmaTotal").filter(|&total| total > 0)?;
        Some(Cma { total, free: bytes("CmaFree").unwrap_or(0).min(total) })
    }

    #[allow(unsafe_code, reason = "the driver's own ioctl")]
    fn ask(&self, question: Question) -> Option<u32> {
        let request: u32 = if self.driver == Driver::Heap { 0xC008_7200 } else { 0xC008_6440 };
        let node = self.node().filter(|node| node.metadata().is_ok_and(|node| node.file_type().is_char_device()))?;
        let file = File::options().read(true).write(true).open(node).ok()?;
        let mut action = [question as u32, 0];
        // SAFETY: the request reads and writes the eight bytes that its number declares, and `action` has them.
        let status = unsafe { libc::ioctl(file.as_raw_fd(), request as _, &raw mut action) };
        (status == 0).then_some(action[1])
    }
}

fn misleading_link(sysroot: &Sysroot) -> Option<PathBuf> {
    let link = sysroot.path("dev/rknpu");
    link.read_link().ok()?.iter().any(|part| part == "dri").then_some(link)
}
