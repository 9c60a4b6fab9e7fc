use std::fs;

use promptd_config_reader::Document;
use tempfile::TempDir;

use super::cgroup::MemoryLimit;
use super::memory::MIB;
use super::*;

const ALL: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
const BIG: [usize; 4] = [4, 5, 6, 7];
const COMPATIBLE: &str = "proc/device-tree/compatible";
const ONLINE: &str = "sys/devices/system/cpu/online";

/// A made-up sysroot with eight cores and 8,000 MiB, which also holds the configuration.
struct Tree(TempDir);

impl Tree {
    fn new() -> Self {
        Self(TempDir::new().unwrap()).with(ONLINE, "0-7\n").ram(8000, 7800).board("")
    }

    fn rk3588() -> Self {
        Self::new()
            .with(COMPATIBLE, "radxa,rock-5b\0rockchip,rk3588\0")
            .per_core("cpu_capacity", [414, 414, 414, 414, 1002, 1002, 1024, 1024])
    }

    fn with(self, file: &str, content: &str) -> Self {
        let path = self.0.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    fn board(self, keys: &str) -> Self {
        self.with("promptd.toml", &format!("[board]\nsysroot = \".\"\n{keys}"))
    }

    fn ram(self, total_mib: u64, available_mib: u64) -> Self {
        let [total, available] = [total_mib * 1024, available_mib * 1024];
        self.with("proc/meminfo", &format!("MemTotal:  {total} kB\nMemFree:  1 kB\nMemAvailable:  {available} kB\n"))
    }

    fn per_core(self, file: &str, values: [u32; 8]) -> Self {
        let path = |cpu| format!("sys/devices/system/cpu/cpu{cpu}/{file}");
        values.iter().enumerate().fold(self, |tree, (cpu, value)| tree.with(&path(cpu), &format!("{value}\n")))
    }

    fn read(&self, affinity: &[usize], reachable: &[usize]) -> Result<(Board, String), String> {
        let document = Document::open(&self.0.path().join("promptd.toml")).unwrap();
        let settings = document.read(|root| root.table("board", Settings::read)).unwrap().0.unwrap();
        let allowed = Allowed { affinity: affinity.to_vec(), reachable: reachable.to_vec() };
        let mut warnings = Vec::new();
        let board = Board::read(&settings, &allowed, &mut warnings).map_err(|error| error.to_string())?;
        Ok((board, warnings.join("\n")))
    }

    #[track_caller]
    fn probe(&self) -> Board {
        let (board, warnings) = self.read(&ALL, &ALL).unwrap();
        assert_eq!(warnings, "");
        board
    }
}

#[test]
fn the_profile_follows_the_soc() {
    for (file, content, profile) in [
        (COMPATIBLE, "xunlong,orangepi-5-plus\0rockchip,rk3588\0", "rk3588"),
        (COMPATIBLE, "rockchip,rk3588-orangepi-5-max\0rockchip,rk3588\0", "rk3588"),
        (COMPATIBLE, "radxa,rock-5a\0rockchip,rk3588s\0", "rk3588s"),
        (COMPATIBLE, "rockchip,rk3588s-orangepi-5\0rockchip,rk3588\0", "rk3588s"),
        ("sys/firmware/devicetree/base/compatible", "radxa,rock-4d\0rockchip,rk3576\0", "rk3576"),
        (COMPATIBLE, "axera,ax650x\0", "ax8850"),
        ("proc/ax_proc/chip_type", "AX650C_CHIP\n", "ax8850"),
        ("proc/ax_proc/board_id", "AX650N_M5stack_8G\n", "ax8850"),
        ("proc/ax_proc/chip_type", "AX630C_CHIP\n", "generic"),
        ("proc/ax_proc/pcie", "a card's driver", "generic"),
        (COMPATIBLE, "raspberrypi,5-model-b\0brcm,bcm2712\0", "generic"),
    ] {
        assert_eq!(Tree::new().with(file, content).probe().profile_name(), profile, "{content:?}");
    }
    assert_eq!(Tree::rk3588().with("proc/ax_proc/chip_type", "AX650N_CHIP").probe().profile_name(), "rk3588");
}

#[test]
fn a_profile_can_be_named_or_given_as_a_file() {
    assert_eq!(Tree::rk3588().board("profile = \"AX650N\"").probe().profile.reserve_mb, 256);
    let own = |text| Tree::new().board("profile = \"mine.toml\"").with("mine.toml", text);
    let board = own("\u{feff}version = 1\r\nbig_cpus = [2, 3]\r\nreserve_mb = 1000\r\n").probe();
    assert_eq!((board.profile_name(), board.cpus()), ("mine", &[2, 3][..]));
    assert_eq!(board.memory.unwrap().bytes(), 7000 * MIB);

    for (tree, expected) in [
        (own("version = 2"), "mine.toml:1: version is 2, but this release reads up to 1"),
        (own("reserve_mb = 1"), "mine.toml: the top level needs a version"),
        (own("version = 1\nbig_cpu = [1]"), "mine.toml:2: unknown key \"big_cpu\" in the top level; did you mean"),
        (Tree::new().board("profile = \"rk3855\""), "promptd.toml:3: profile cannot be \"rk3855\"; did you mean"),
        (Tree::new().board("profile = \"/no/such.toml\""), "promptd.toml:3: profile /no/such.toml does not exist"),
        (Tree::new().with("promptd.toml", "[board]\nsysroot = \"/no/such\""), ":2: sysroot /no/such is not a folder"),
    ] {
        let error = tree.read(&ALL, &ALL).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn all_four_big_cores_are_chosen_although_the_pairs_differ() {
    assert_eq!(Tree::rk3588().probe().cpus(), BIG);
    let capacities = |values| Tree::rk3588().per_core("cpu_capacity", values).probe();
    assert_eq!(capacities([530, 530, 530, 530, 1024, 1024, 1024, 1024]).cpus(), BIG);
    assert_eq!(capacities([1024, 1024, 980, 980, 400, 400, 400, 400]).cpus(), [0, 1, 2, 3], "the kernel knows best");
}

#[test]
fn without_capacities_the_profile_decides_and_then_the_clocks() {
    let clocks = |tree: Tree, mhz: [u32; 8]| tree.per_core("cpufreq/cpuinfo_max_freq", mhz.map(|mhz| mhz * 1000));
    let rk3576 = Tree::new().with(COMPATIBLE, "rockchip,rk3576\0").per_core("cpu_capacity", [1024; 8]);
    assert_eq!(clocks(rk3576, [2016, 2016, 2016, 2016, 2208, 2208, 2208, 2208]).probe().cpus(), BIG);
    assert_eq!(clocks(Tree::new(), [1800, 1800, 1800, 1800, 2256, 2256, 2400, 2400]).probe().cpus(), BIG);
    assert_eq!(clocks(Tree::new(), [1700; 8]).probe().cpus(), ALL);
}

#[test]
fn only_cores_that_are_online_and_allowed_are_used() {
    assert_eq!(Tree::rk3588().with(ONLINE, "0-4,7\n").probe().cpus(), [4, 7]);
    assert_eq!(Tree::rk3588().with(ONLINE, "0-3\n").probe().cpus(), [0, 1, 2, 3]);
    assert_eq!(Tree::rk3588().read(&[2, 3, 4, 5], &ALL).unwrap().0.cpus(), [4, 5]);
    for affinity in [[0, 1], [30, 31]] {
        let (board, warnings) = Tree::rk3588().read(&affinity, &affinity).unwrap();
        assert_eq!(board.cpus(), affinity);
        assert!(warnings.contains("none of the big cores"), "{warnings}");
    }
}

#[test]
fn configured_cpus_win_as_far_as_they_exist() {
    let read = |cpus| Tree::rk3588().board(&format!("cpus = {cpus}")).read(&[0, 1, 4], &ALL).unwrap();
    let (board, warnings) = read("[6, 1]");
    assert_eq!((board.cpus(), warnings.as_str()), (&[1, 6][..], ""));
    let (board, warnings) = read("[7, 8]");
    assert_eq!(board.cpus(), [7]);
    assert!(warnings.contains("promptd.toml:3: cpus names [8]"), "{warnings}");
    assert_eq!(read("[9]").0.cpus(), [4]);
}

#[test]
fn a_thread_count_takes_big_cores_first() {
    let board = Tree::rk3588().probe();
    assert_eq!(board.clone().with_threads(2).unwrap().cpus(), [4, 5]);
    assert_eq!(board.clone().with_threads(5).unwrap().cpus(), [4, 5, 6, 7, 0]);
    assert!(board.clone().with_threads(9).is_err() && board.with_threads(0).is_err());
}

#[test]
fn a_cpu_quota_keeps_the_fastest_cores() {
    let v2 = Tree::rk3588()
        .with("proc/self/cgroup", "0::/system.slice/promptd.service\n")
        .with("sys/fs/cgroup/system.slice/promptd.service/cpu.max", "max 100000\n");
    assert_eq!(v2.probe().cpus(), BIG);
    assert_eq!(v2.with("sys/fs/cgroup/system.slice/cpu.max", "150000 100000\n").probe().cpus(), [6, 7]);

    let v1 = |quota| {
        Tree::rk3588()
            .with("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/box\n")
            .with("sys/fs/cgroup/cpu/box/cpu.cfs_period_us", "100000\n")
            .with("sys/fs/cgroup/cpu/box/cpu.cfs_quota_us", quota)
    };
    assert_eq!(v1("-1\n").probe().cpus(), BIG);
    assert_eq!(v1("20000\n").probe().cpus(), [6]);
}

#[test]
fn the_tightest_limit_on_memory_counts() {
    let mib = |tree: Tree| tree.probe().memory.unwrap().bytes() / MIB;
    assert_eq!(mib(Tree::new()), 8000 - 512);
    assert_eq!(mib(Tree::new().board("reserve_mb = 9000")), 0);
    assert_eq!(mib(Tree::new().ram(8000, 3000)), 3000 - 128);

    let bytes = |mib: u64| format!("{}\n", mib * MIB);
    let v2 = || {
        Tree::new()
            .with("proc/self/cgroup", "0::/a/b\n")
            .with("sys/fs/cgroup/a/b/memory.max", "max\n")
            .with("sys/fs/cgroup/a/memory.max", &bytes(2000))
    };
    assert_eq!(mib(v2()), 2000 - 128);
    assert_eq!(mib(v2().with("sys/fs/cgroup/a/b/memory.high", &bytes(1500))), 1500 - 128);
    let stat = format!("anon_thp 7\nanon {}file {}", bytes(300), bytes(900));
    let ceiling = v2().with("sys/fs/cgroup/a/memory.stat", &stat).probe().memory;
    assert_eq!(ceiling, Some(Ceiling::Cgroup(MemoryLimit { limit: 2000 * MIB, used: 300 * MIB })));

    let v1 = |limit: &str| {
        Tree::new()
            .with("proc/self/cgroup", "4:memory:/docker/not-mounted-here\n0::/\n")
            .with("sys/fs/cgroup/memory/memory.limit_in_bytes", limit)
    };
    assert_eq!(mib(v1(&bytes(700))), 700 - 128);
    assert_eq!(mib(v1("9223372036854771712\n")), 8000 - 512);
}

#[test]
fn the_node_name_prefers_what_cloning_cannot_copy() {
    let name = |tree: &Tree| tree.probe().default_node_name().to_owned();
    let tree = Tree::new().with("etc/machine-id", "uninitialized\n").with("proc/cpuinfo", "Serial\t\t: 0000000000\n");
    assert_eq!(name(&tree), "promptd");
    let tree = tree.with("proc/sys/kernel/hostname", "Rock-5B\n");
    assert_eq!(name(&tree), "rock-5b");
    let tree = tree.with("etc/machine-id", "0123456789abcdef0123456789abcdef\n");
    assert_eq!(name(&tree), "93b73a62bb86b498");
    let tree = tree.with("proc/device-tree/serial-number", "AB12/#+cd\0");
    assert_eq!(name(&tree), "ab12cd");
    let tree = tree.with("proc/ax_proc/uid", "ax_uid: 0x00c0ffee00c0ffee\n");
    assert_eq!(name(&tree), "00c0ffee00c0ffee");
    let tree = tree.with("proc/cpuinfo", "processor\t: 0\n\nSerial\t\t: 1122334455667788\n");
    assert_eq!(name(&tree), "1122334455667788");
}

#[test]
fn nonsense_in_the_kernels_files_still_leaves_a_cpu() {
    let files = [
        ONLINE,
        COMPATIBLE,
        "proc/meminfo",
        "proc/self/cgroup",
        "sys/fs/cgroup/cpu.max",
        "sys/fs/cgroup/memory.max",
        "sys/devices/system/cpu/cpu4/cpu_capacity",
    ];
    let pieces = ["", "0", "7", "-", ",", " ", "\n", ":", "/..", "MemTotal:", "4294967295", "18446744073709551615"];
    let mut random = fastrand::Rng::with_seed(1);
    let mut tree = Tree::rk3588();
    for _ in 0..300 {
        let content: String = (0..random.usize(..5)).map(|_| random.choice(pieces).unwrap()).collect();
        tree = tree.with(random.choice(files).unwrap(), &content);
        let (board, _) = tree.read(&[1, 5], &ALL).unwrap();
        assert!(matches!(board.cpus(), [1] | [5] | [1, 5]), "{:?}", board.cpus());
    }
}

#[test]
fn the_real_machine_can_be_probed() {
    let (board, allowed) = (Board::probe(&Settings::AUTO).unwrap(), Allowed::of_this_process().unwrap());
    assert!(!board.cpus().is_empty() && board.cpus().iter().all(|cpu| allowed.reachable.contains(cpu)));
}
