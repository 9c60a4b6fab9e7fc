//! The daemon on made-up boards: its cores and its memory budget.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::daemon::{Setup, long_winded};
use promptd_test_support::process::wait_for;
use serde_json::json;

fn write(setup: &Setup, file: &str, content: impl ToString) {
    let path = setup.path("root").join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content.to_string()).unwrap();
}

fn board(ram_mib: u64) -> Setup {
    let setup = Setup::default().toml("[board]\nsysroot = \"root\"\nreserve_mb = 100");
    write(&setup, "proc/meminfo", format!("MemTotal: {0} kB\nMemAvailable: {0} kB\n", ram_mib * 1024));
    setup
}

fn set_capacities(setup: &Setup, capacities: &[(usize, u32)]) {
    let online: Vec<_> = capacities.iter().map(|(cpu, _)| cpu.to_string()).collect();
    write(setup, "sys/devices/system/cpu/online", online.join(","));
    for (cpu, capacity) in capacities {
        write(setup, &format!("sys/devices/system/cpu/cpu{cpu}/cpu_capacity"), capacity);
    }
}

fn affinity(thread: Pid) -> Vec<usize> {
    let set = sched_getaffinity(thread).unwrap();
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu).unwrap()).collect()
}

/// Its weights are tiny, and its keys and values take 128 bytes a token, so 1 GiB when the context is full.
fn long_model() -> Scripted {
    Scripted::spells("Hi.").context(1 << 23)
}

#[test]
fn inference_is_pinned_to_the_big_cores_and_only_those() {
    // Of this machine's CPUs the last is big, but slower than a made-up one that the process cannot have.
    let real = affinity(Pid::this());
    let (&big, little) = real.split_last().unwrap();
    let capacities: Vec<_> = little.iter().map(|&cpu| (cpu, 414)).chain([(big, 1002), (1000, 1024)]).collect();
    let setup = board(8000).model("chat", &long_winded());
    set_capacities(&setup, &capacities);
    let daemon = setup.start();
    assert_eq!(setup.status()["cpus"], json!([big]));

    let pinned = || -> Vec<_> {
        let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
        let threads = threads.map(|task| Pid::from_raw(task.unwrap().file_name().to_str().unwrap().parse().unwrap()));
        threads.map(affinity).filter(|cpus| cpus.len() == 1).collect()
    };
    let asker = setup.occupy();
    let at_work = wait_for("a pinned thread", || Some(pinned()).filter(|pinned| !pinned.is_empty()));
    assert!(at_work.iter().all(|cpus| *cpus == [big]), "{at_work:?}");
    drop(asker);
    wait_for("the model's thread to leave its core", || (little.is_empty() || pinned().is_empty()).then_some(()));
}

#[test]
fn a_board_whose_big_cores_this_machine_lacks_still_serves() {
    let setup = board(8000).model("chat", &Scripted::spells("Hi."));
    write(&setup, "proc/device-tree/compatible", "radxa,rock-5b\0rockchip,rk3588\0");
    write(&setup, "proc/cpuinfo", "Serial\t\t: 1122334455667788\n");
    set_capacities(&setup, &[(1000, 414), (1001, 1024)]);
    let daemon = setup.start();
    let status = setup.status();
    assert_eq!([&status["board"], &status["node"]], ["rk3588", "1122334455667788"]);
    assert_eq!(status["cpus"], json!(affinity(Pid::this())));
    assert!(daemon.log().contains("none of the big cores"));
    assert_eq!(setup.succeed(&["ask", "?"]), "Hi.\n");
}

#[test]
fn a_cgroup_limit_shrinks_a_context_that_was_asked_for_and_status_says_so() {
    let setup = board(8000).model("chat", &long_model()).toml("context = 8388608");
    write(&setup, "proc/self/cgroup", "0::/system.slice/promptd.service\n");
    write(&setup, "sys/fs/cgroup/system.slice/memory.max", 704 << 20);
    let _daemon = setup.start();
    let model = &setup.status()["models"][0];
    assert_eq!(model["state"], "degraded");
    assert!(model["reason"].as_str().unwrap().contains("the budget has 512 MiB (a cgroup limit of 704 MiB"), "{model}");
    assert!((3 << 20..4 << 20).contains(&model["context"].as_u64().unwrap()), "{model}");
    assert_eq!(setup.succeed(&["ask", "?"]), "Hi.\n");
}

#[test]
fn a_model_too_large_for_the_board_is_refused_with_the_numbers() {
    let setup = board(228).model("large", &Scripted::spells("No.").slow(32)).model("small", &Scripted::spells("Hi."));
    let weights = fs::metadata(setup.path("large.gguf")).unwrap().len().div_ceil(1 << 20);
    let _daemon = setup.spawn();
    assert!(setup.fail(&["status", "--wait-ready", "60"]).contains("not ready"));
    let models = &setup.status()["models"];
    assert_eq!([&models[0]["state"], &models[1]["state"]], ["failed", "ready"]);
    for error in [setup.fail(&["ask", "?"]), setup.fail(&["run", "large", "?"])] {
        assert!(error.contains("large.gguf: it does not fit in memory"), "{error}");
        assert!(error.contains(&format!("{weights} MiB of weights")), "{error}");
        assert!(
            error.contains("the budget has 36 MiB (228 MiB available of 228 MiB of RAM, less 128 MiB for requests"),
            "{error}"
        );
    }
}

#[test]
fn pull_with_no_model_suggests_those_that_fit() {
    let [small, middling, large] = [1024, 3700, 15_700].map(|mib| board(mib).succeed(&["pull"]));
    assert!(small.contains("SmolLM2-360M") && !small.contains("SmolLM3"), "{small}");
    assert!(middling.contains("SmolLM3") && !middling.contains("gpt-oss") && large.contains("gpt-oss"), "{middling}");
    assert_eq!(board(1024).run(&["pull", "--use"]).status.code(), Some(2));
}
