//! A made-up `sysroot` of an RK3588 board.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

pub struct Rockchip(TempDir);

impl Rockchip {
    /// With this many MiB of RAM, 256 of them CMA, and no NPU driver.
    pub fn new(mib: u64) -> Self {
        let meminfo = format!("MemTotal: {} kB\nCmaTotal: 262144 kB\nCmaFree: 102400 kB\n", mib * 1024);
        Self(TempDir::new().expect("cannot create a folder"))
            .with("proc/device-tree/compatible", "radxa,rock-5b\0rockchip,rk3588\0")
            .with("proc/meminfo", &meminfo)
    }

    pub fn with(self, file: &str, content: &str) -> Self {
        fs::write(self.prepare(file), content).expect("cannot write a file");
        self
    }

    /// The vendor's driver, beside the display's.
    pub fn with_npu(self) -> Self {
        self.with_driver("renderD128", "rockchip-drm").with_driver("renderD129", "RKNPU").with("dev/dri/renderD129", "")
    }

    pub fn with_driver(self, node: &str, driver: &str) -> Self {
        let link = self.prepare(&format!("sys/class/drm/{node}/device/driver"));
        std::os::unix::fs::symlink(format!("../../../bus/platform/drivers/{driver}"), link).expect("cannot link");
        self
    }

    /// The configuration that selects it. It names a CPU, since this machine may have none of the big ones.
    pub fn table(&self) -> String {
        format!("[board]\nsysroot = {:?}\ncpus = [{}]", self.0.path(), first_cpu())
    }

    fn prepare(&self, file: &str) -> PathBuf {
        let path = self.0.path().join(file);
        fs::create_dir_all(path.parent().expect("a file has a folder")).expect("cannot create a folder");
        path
    }
}

fn first_cpu() -> usize {
    let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::this()).expect("cannot read the affinity");
    (0..).find(|&cpu| allowed.is_set(cpu) == Ok(true)).expect("a process has a CPU")
}
