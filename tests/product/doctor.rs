//! `promptd doctor`, on made-up boards.

use promptd_fixtures::double::Double;
use promptd_fixtures::rockchip::Rockchip;
use promptd_fixtures::scripted::Scripted;
use promptd_rknn::Way;
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::wait_for;
use serde_json::Value;

fn setup(board: &Rockchip, double: &Double, model: &Scripted) -> Setup {
    Setup::default()
        .toml(&board.table())
        .toml(&format!("[rknpu]\nlibrary = {:?}", double.library()))
        .model("chat", model)
}

fn report(setup: &Setup) -> Value {
    serde_json::from_str(&setup.succeed(&["doctor", "--json"])).unwrap()
}

/// Each as `SUBJECT: PROBLEM -> FIX`.
fn findings(report: &Value) -> Vec<String> {
    let line = |finding: &Value| {
        let [subject, problem, fix] = ["subject", "problem", "fix"].map(|field| finding[field].as_str().unwrap());
        format!("{subject}: {problem} -> {fix}")
    };
    report["findings"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_sound_board_has_no_findings_and_the_npu_is_left_alone() {
    let (board, double) = (Rockchip::new(8000).with_npu(), Double::new("rknn", ""));
    let board = board.with("proc/rknpu/version", "RKNPU driver: v0.9.8\n");
    let text = setup(&board, &double, &Scripted::spells("Yes.")).succeed(&["doctor"]);
    for expected in [
        "profile      rk3588",
        "drm, version 0.9.8, at ",
        "dev/dri/card1",
        "256.0 MiB, of which 100.0 MiB free",
        "7 weights, blk.0.attn_q.weight to blk.0.ffn_down.weight, as int8",
        "output.weight: not a listed shape",
        "No problems found.",
    ] {
        assert!(text.contains(expected), "{expected:?} is not in\n{text}");
    }
    assert_eq!(double.journal("calls"), ["0"]);
}

#[test]
fn each_thing_wrong_comes_with_its_fix() {
    let board = || Rockchip::new(8000);
    let cases = [
        (board(), "", "driver: the kernel has no rknpu driver", "vendor kernel"),
        (board().with("dev/accel/accel0", ""), "", "driver: the kernel has the mainline rocket", "vendor kernel"),
        (board().with("dev/accel/accel0", ""), "", "driver: ", "rknpu-rk3588 may do instead, though it is untested"),
        (
            board().with_driver("renderD129", "RKNPU").with("dev/dri/renderD129", "").with_driver("card1", "RKNPU"),
            "",
            "permission: this user cannot open",
            "dev/dri/card1: No such file or directory -> let udev make the node or, in a container, pass it in",
        ),
        (board().with_npu().with_link("dev/rknpu", "dri/card1"), "", "node: ", "remove the link"),
        (board().with_driver("renderD130", "RKNPU"), "", "permission: this user cannot open", "udev"),
        (board().with_npu().with("sys/kernel/debug/rknpu/version", "RKNPU driver: v0.8.2"), "", "version: ", "0.9.8"),
        (board().with_npu(), "without=rknn_mem_sync", "library: ", "github.com/airockchip/rknn-toolkit2"),
        (
            board().with_npu().with("sys/class/devfreq/fdab0000.npu/governor", "rknpu_ondemand\n"),
            "",
            "governor: the governor of the NPU is rknpu_ondemand",
            "echo performance | sudo tee /sys/class/devfreq/fdab0000.npu/governor",
        ),
    ];
    for (board, script, problem, fix) in cases {
        let double = Double::new("rknn", script);
        let found = findings(&report(&setup(&board, &double, &Scripted::spells("Yes."))));
        assert!(found.len() == 1 && found[0].starts_with(problem) && found[0].contains(fix), "{problem}: {found:?}");
    }
}

#[test]
fn a_model_that_would_not_load_is_a_finding_and_a_plain_machine_has_no_npu_part() {
    let board = Rockchip::new(8000).with("proc/device-tree/compatible", "");
    let setup = Setup::default().toml(&board.table()).toml("[[model]]\nname = \"chat\"\npath = \"missing.gguf\"");
    let report = report(&setup);
    assert!(report["rknpu"].is_null() && findings(&report)[0].contains("missing.gguf"), "{report}");
    assert!(setup.fail(&["doctor", "--selftest"]).contains("no NPU to test"));
}

#[test]
fn a_3150_mib_model_on_a_16_gb_board_gets_a_sound_plan_with_an_iommu_and_without() {
    const MIB: u64 = 1 << 20;
    // Its layers are 3,150 MiB as int8. The file is a hole.
    let (model, double) = (Scripted::spells("Yes.").slow(996).context(512), Double::new("rknn", ""));
    let plan = |board: Rockchip| {
        let report = report(&setup(&board, &double, &model));
        let plan = &report["models"][0]["rknpu"];
        let domains: Vec<u64> = serde_json::from_value(plan["domain_bytes"].clone()).unwrap();
        let placed = plan["places"].as_array().unwrap().iter().filter(|place| place["domain"].is_u64());
        assert!(domains.iter().sum::<u64>() < plan["ram_limit_bytes"].as_u64().unwrap());
        (domains, placed.map(|place| place["bytes"].as_u64().unwrap()).sum::<u64>() / MIB, findings(&report))
    };

    let (domains, placed, found) = plan(Rockchip::new(15_700).with_npu());
    assert!(domains.len() == 1 && domains[0] <= 3584 * MIB, "{domains:?}");
    assert_eq!((placed, found), (3128, Vec::new()));

    let (domains, placed, found) = plan(Rockchip::new(15_700).with("dev/rknpu", ""));
    assert!(domains.len() == 1 && domains[0] <= 192 * MIB && placed > 128, "{domains:?} {placed}");
    assert!(found.len() == 1 && found[0].starts_with("cma: ") && found[0].contains("boot with cma="), "{found:?}");
}

#[test]
fn deep_idle_is_a_finding_only_where_the_npu_is_told_to_decode() {
    for (disable, offload, expected) in [("0", "always", 1), ("1", "always", 0), ("0", "prefill", 0)] {
        let (board, double) = (Rockchip::new(8000).with_npu().with_deep_idle_switch(disable), Double::new("rknn", ""));
        let table = format!("[rknpu]\nlibrary = {:?}\noffload = {offload:?}", double.library());
        let setup = Setup::default().toml(&board.table()).toml(&table).model("chat", &Scripted::spells("Yes."));
        let found = findings(&report(&setup));
        assert!(found.len() == expected && found.iter().all(|line| line.contains("promptd-cpuidle")), "{found:?}");
    }
}

#[test]
fn the_self_test_lists_the_ways_that_it_tried_and_outlives_a_crash_over_the_versions() {
    let (board, double) = (Rockchip::new(8000).with_npu(), Double::new("rknn", "captures_a abort_query"));
    let text = setup(&board, &double, &Scripted::spells("Yes.")).succeed(&["doctor", "--selftest"]);
    for expected in [
        "self-test: passed",
        "only changed operands bound, K up to 4096 and all cores at once: core 0 got 127 of 128 rows wrong",
        "all operands bound, K up to 4096 and all cores at once: exact",
        "the same in the library's own buffers: exact",
    ] {
        assert!(text.contains(expected), "{expected:?} is not in\n{text}");
    }
    assert_eq!(double.journal("query").len(), 1);
}

#[test]
fn the_self_test_times_each_core_and_fails_if_one_is_wrong() {
    let (board, double) = (Rockchip::new(8000).with_npu(), Double::new("rknn", ""));
    let setup = setup(&board, &double, &Scripted::spells("Yes."));
    let text = setup.succeed(&["doctor", "--selftest"]);
    assert!(text.contains("self-test: passed") && text.contains("2.3.2 (double)"), "{text}");
    assert_eq!(text.lines().filter(|line| line.starts_with("  core ") && line.ends_with("exact")).count(), 3);

    double.rewrite("wrong_core=1 driver=0.9.6");
    let output = setup.run(&["doctor", "--selftest", "--json"]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let (cores, found) = (&report["rknpu"]["selftest"]["cores"], findings(&report));
    assert_eq!(output.status.code(), Some(1));
    assert!(cores[0]["timings"][2]["ms"].as_f64().unwrap() > 0.0 && cores[2]["error"].is_null(), "{cores}");
    assert!(found[0].starts_with("selftest: core 1: 1 of 320") && found[1].starts_with("version: "), "{found:?}");
    assert_eq!(double.journal("violation"), [""; 0]);
}

#[test]
fn the_self_test_reports_each_ways_trial_and_the_models_logits_against_the_cpus() {
    let (board, double) = (Rockchip::new(8000).with_npu(), Double::new("rknn", "no_f16"));
    let setup = setup(&board, &double, &Scripted::spells("Yes.").inverted());
    let text = setup.succeed(&["doctor", "--selftest"]);
    for expected in ["on the Rockchip NPU: passed", "the same top token in 32 of 32", "attention failed its trial"] {
        assert!(text.contains(expected), "{expected:?} is not in\n{text}");
    }

    double.rewrite("");
    let report: Value = serde_json::from_str(&setup.succeed(&["doctor", "--selftest", "--json"])).unwrap();
    let test = &report["models"][0]["selftest"];
    let ways = test["ways"].as_array().unwrap();
    assert_eq!(Vec::from_iter(ways.iter().map(|way| way["way"].as_str().unwrap())), Way::ALL.map(Way::key));
    let is_timed =
        |way: &Value| ["plain_ms", "faster_ms", "predicted_ms"].iter().all(|ms| way[ms].as_f64() > Some(0.0));
    assert!(ways[1..].iter().all(is_timed) && test["logits"]["divergence"].as_f64().unwrap() < 1e-3, "{test}");
    assert_eq!(double.journal("violation"), [""; 0]);
}

#[test]
fn beside_the_daemon_the_self_test_leaves_the_npu_alone_and_says_what_to_do() {
    let (board, double) = (Rockchip::new(8000).with_npu(), Double::new("rknn", ""));
    let setup = setup(&board, &double, &Scripted::spells("Yes."));
    let _daemon = setup.start();
    wait_for("the daemon's helper", || (!double.journal("loaded").is_empty()).then_some(()));
    let output = setup.run(&["doctor", "--selftest"]);
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stdout).unwrap().contains("sudo systemctl stop promptd"));
}
