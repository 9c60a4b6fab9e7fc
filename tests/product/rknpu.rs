//! Models on Rockchip's NPU, which the double plays.

use std::fs;
use std::process::Command;
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use promptd_fixtures::double::Double;
use promptd_fixtures::rockchip::Rockchip;
use promptd_fixtures::scripted::Scripted;
use promptd_fixtures::seeded::{Seeded, VOCABULARY, WIDTH, ids};
use promptd_rknn::Way;
use promptd_test_support::broker::{Broker, Caller};
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::{Process, wait_for};
use serde_json::{Value, json};

/// Two chunks, the second of them padded.
const TOKENS: usize = 140;

/// The ways are all turned on, so that no test depends on the clock.
pub fn rknpu_table(double: &Double, offload: &str) -> String {
    let ways = Way::ALL.map(|way| format!("{way} = true")).join("\n");
    format!("{}\n{ways}", timed_table(double, offload))
}

fn timed_table(double: &Double, offload: &str) -> String {
    format!("[rknpu]\nlibrary = {:?}\noffload = {offload:?}", double.library())
}

fn seeded(model: &Seeded, device: &str, more: &str) -> Setup {
    let setup = Setup::default();
    model.builder.write(setup.path("model.gguf"));
    fs::write(setup.path("ids"), format!("{:?}", ids(TOKENS))).unwrap();
    setup.toml(&format!("[[model]]\nname = \"tiny\"\npath = \"model.gguf\"\ndevice = {device:?}\n{more}"))
}

fn eval_command(setup: &Setup) -> Command {
    let mut command = setup.command(&["eval", "tiny", "--batch", "256"]);
    command.arg("--ids").arg(setup.path("ids")).arg("--logits").arg(setup.path("logits"));
    command
}

/// The logits and the warnings.
fn eval(setup: &Setup, command: &mut Command) -> (Vec<f32>, String) {
    let output = command.output().unwrap();
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{warnings}");
    (bytemuck::pod_collect_to_vec(&fs::read(setup.path("logits")).unwrap()), warnings)
}

fn cpu_logits(model: &Seeded) -> Vec<f32> {
    let setup = seeded(model, "cpu", "");
    eval(&setup, &mut eval_command(&setup)).0
}

fn npu_logits(model: &Seeded, double: &Double) -> (Vec<f32>, String) {
    let setup = seeded(model, "rknpu", &rknpu_table(double, "always"));
    eval(&setup, &mut eval_command(&setup))
}

fn worst_error(found: &[f32], expected: &[f32]) -> f32 {
    row_errors(found, expected)[TOKENS - 1]
}

fn row_error((found, expected): (&[f32], &[f32])) -> f32 {
    let squares: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    (squares / expected.iter().map(|x| x * x).sum::<f32>()).sqrt()
}

/// Each row's error as a share of its length, the smallest first.
fn row_errors(found: &[f32], expected: &[f32]) -> Vec<f32> {
    assert_eq!((found.len(), expected.len()), (TOKENS * VOCABULARY, TOKENS * VOCABULARY));
    let mut errors: Vec<f32> = found.chunks(VOCABULARY).zip(expected.chunks(VOCABULARY)).map(row_error).collect();
    errors.sort_by(f32::total_cmp);
    errors
}

/// Each int8 product errs by about 1%, and these models' sharp attention magnifies that. A product that is really wrong
/// gives an error near 1.
const INT8_ERROR: f32 = 0.12;

/// Waits for every helper to end in order, and checks that none broke a rule or leaked.
#[track_caller]
fn assert_clean(double: &Double) {
    wait_for("orderly exits", || (double.journal("calls").len() == double.journal("loaded").len()).then_some(()));
    assert_eq!(double.journal("violation"), [""; 0]);
}

#[test]
fn every_architecture_gives_the_cpus_logits_through_the_npu() {
    for (name, model) in Seeded::all() {
        let double = Double::new("rknn", "");
        let (logits, warnings) = npu_logits(&model, &double);
        let errors = row_errors(&logits, &cpu_logits(&model));
        // Rounding tips a few tokens to another key or expert. The `rknn` crate's tests bound each matmul's own error.
        let (median, worst) = (errors[TOKENS / 2], errors[TOKENS - 1]);
        assert!(median > 0.0 && median < INT8_ERROR && worst < 0.5, "{name}: {median} {worst}");
        assert_eq!(warnings, "", "{name}");
        assert_clean(&double);
    }
}

#[test]
fn gemma3_stays_right_through_the_npu_far_past_its_window_and_past_the_range_of_a_half() {
    for kv_cache in ["f16", "q8_0"] {
        let double = Double::new("rknn", "");
        let more = format!("context = 8201\nkv_cache = {kv_cache:?}\n{}", rknpu_table(&double, "always"));
        let setup = seeded(&Seeded::gemma3_loud(), "rknpu", &more);
        fs::write(setup.path("ids"), format!("{:?}", ids(8201))).unwrap();
        let (logits, warnings) = eval(&setup, &mut eval_command(&setup));
        assert_eq!(warnings, "");
        // Each line is a position, and llama.cpp's first logits there.
        for line in include_str!("../logits/gemma3-long.txt").lines() {
            let numbers: Vec<f32> = line.split(' ').map(|number| number.parse().unwrap()).collect();
            let error = row_error((&logits[numbers[0] as usize * VOCABULARY..], &numbers[1..]));
            assert!(error < INT8_ERROR, "{kv_cache} at {}: {error}", numbers[0]);
        }
        assert_clean(&double);
    }
}

/// The `rknn` crate's tests do the same for the calls of attention.
#[test]
fn whichever_vendor_call_fails_the_logits_are_right_and_no_rule_is_broken() {
    let model = Seeded::transformer("llama", 1, 16);
    let without_attention = |double: &Double| {
        let setup =
            seeded(&model, "rknpu", &rknpu_table(double, "always").replace("attention = true", "attention = false"));
        eval(&setup, &mut eval_command(&setup))
    };
    let (expected, healthy) = (cpu_logits(&model), Double::new("rknn", ""));
    without_attention(&healthy);
    let calls: usize = healthy.journal("calls")[0].parse().unwrap();
    println!("{calls} calls");
    assert!(calls > 500);

    let sweep = |first: usize| {
        for call in (first..=calls).step_by(2) {
            let double = Double::new("rknn", &format!("fail={call}"));
            let (logits, warnings) = without_attention(&double);
            let error = worst_error(&logits, &expected);
            assert!(error < INT8_ERROR, "call {call}: {error} {warnings}");
            assert!(!double.journal("injected").is_empty(), "call {call} was never made");
            assert_eq!(double.journal("violation"), [""; 0], "call {call}");
            assert_clean(&double);
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| sweep(1));
        sweep(2);
    });
}

#[test]
fn one_wrong_element_in_the_very_last_run_is_caught() {
    let (model, healthy) = (Seeded::llama(), Double::new("rknn", ""));
    npu_logits(&model, &healthy);
    let double = Double::new("rknn", &format!("wrong={}", healthy.journal("runs")[0]));
    let (logits, warnings) = npu_logits(&model, &double);
    assert!(warnings.contains("wrong numbers for blk.1.ffn_down.weight"), "{warnings}");
    assert!(worst_error(&logits, &cpu_logits(&model)) < INT8_ERROR);
}

#[test]
fn a_library_that_cannot_change_a_contexts_weight_gives_the_same_logits_and_a_warning() {
    let (model, double) = (Seeded::llama(), Double::new("rknn", "keeps_b"));
    let (logits, warnings) = npu_logits(&model, &double);
    assert!(warnings.contains("the NPU runs with a new context for each run"), "{warnings}");
    assert!(logits == npu_logits(&model, &Double::new("rknn", "")).0);
    assert_clean(&double);
}

#[test]
fn each_way_that_fails_its_trial_is_named_and_the_rest_stays_on_the_npu() {
    let model = Seeded::llama();
    let expected = cpu_logits(&model);
    let cases = [
        ("", ""),
        ("no_export", "without shared_buffers, since its trial failed: the RKNN library's buffers cannot be shared"),
        ("no_f16", "without attention, since its trial failed: rknn_matmul_create failed with -5"),
        ("wrong_f16=3", "without attention, since its trial failed: the NPU returned wrong numbers"),
    ];
    for (script, warning) in cases {
        let double = Double::new("rknn", script);
        let setup = seeded(&model, "rknpu", &timed_table(&double, "always"));
        let (logits, warnings) = eval(&setup, &mut eval_command(&setup));
        assert!(warnings.contains(warning) && warnings.lines().count() == warning.lines().count(), "{warnings}");
        assert!(logits != expected && worst_error(&logits, &expected) < INT8_ERROR, "{script}");
        assert_clean(&double);
    }
}

#[test]
fn other_iommu_domains_are_used_only_if_the_configuration_says_so() {
    for (key, is_used) in [("", false), ("iommu_domains = 2", true)] {
        let double = Double::new("rknn", "domain0=0");
        let setup = seeded(&Seeded::llama(), "rknpu", &format!("{}\n{key}", rknpu_table(&double, "always")));
        let (_, warnings) = eval(&setup, &mut eval_command(&setup));
        assert_eq!(warnings.contains("out of IOMMU address space"), !is_used, "{warnings}");
        assert_eq!(double.journal("domain").is_empty(), !is_used);
    }
}

#[test]
fn a_weight_of_three_dimensions_never_reaches_the_npu() {
    let (model, double) = (Seeded::llama().weight("blk.1.ffn_up.weight", &[WIDTH, 96, 2]), Double::new("rknn", ""));
    let setup = seeded(&model, "rknpu", &rknpu_table(&double, "always"));
    assert!(setup.fail(&["run", "tiny", "Hi"]).contains("blk.1.ffn_up.weight"));
    assert_eq!(double.journal("loaded"), [""; 0]);
}

#[test]
fn a_limit_of_1024_descriptors_is_raised_if_it_can_be_and_else_budgeted() {
    let model = Seeded::transformer("llama", 80, 16);
    for (limits, expected) in [("-Sn 1024", ""), ("-n 1024", "out of file descriptors (the limit is 1024)")] {
        let double = Double::new("rknn", "");
        let setup = seeded(&model, "rknpu", &rknpu_table(&double, "always"));
        let (inner, mut shell) = (eval_command(&setup), Command::new("sh"));
        shell
            .args(["-c", &format!("ulimit {limits} && exec \"$@\""), "sh"])
            .arg(inner.get_program())
            .args(inner.get_args());
        let (_, warnings) = eval(&setup, &mut shell);
        assert!(warnings.contains(expected) && warnings.is_empty() == expected.is_empty(), "{limits}: {warnings}");
        assert!(!warnings.contains("errno") && double.journal("runs")[0].parse::<usize>().unwrap() > 500);
        assert_clean(&double);
    }
}

#[test]
fn the_helper_key_names_the_program_to_start() {
    for (helper, warning) in
        [(env!("CARGO_BIN_EXE_promptd"), ""), ("/nowhere/helper", "start the helper /nowhere/helper")]
    {
        let double = Double::new("rknn", "");
        let setup = Setup::default().toml(&format!("helper = {helper:?}")).model("chat", &Scripted::spells("Yes."));
        let output = setup.toml("device = \"rknpu\"").toml(&rknpu_table(&double, "always")).run(&["run", "chat", "Hi"]);
        let warnings = String::from_utf8(output.stderr).unwrap();
        assert!(output.stdout == b"Yes.\n" && warnings.contains(warning), "{warnings}");
        assert_eq!(double.journal("loaded").len(), usize::from(warning.is_empty()));
    }
}

/// A daemon with one model on the NPU.
struct Served {
    daemon: Process,
    caller: Caller,
    setup: Setup,
    double: Double,
    _broker: Broker,
}

impl Served {
    fn start(script: &str) -> Self {
        let (double, broker) = (Double::new("rknn", script), Broker::running());
        let setup = Setup::default().model("chat", &Scripted::spells("Yes.")).toml("device = \"rknpu\"");
        let setup = setup.toml(&rknpu_table(&double, "prefill")).mqtt(&broker);
        Self { daemon: setup.start(), caller: broker.caller(), setup, double, _broker: broker }
    }

    /// Returns the reason.
    #[track_caller]
    fn wait_until(&self, state: &str, device: &str) -> String {
        wait_until(&self.setup, 0, state, device)
    }

    /// The reply's `device` and `fallback`. Each prompt is new, so that it is not all in the cache.
    #[track_caller]
    fn ask(&mut self) -> Value {
        let reply = self.caller.ask(json!({"prompt": format!("Is {} even?", fastrand::u64(..))}));
        assert_eq!(reply["text"], "Yes.", "{reply}");
        json!([reply["device"], reply["fallback"]])
    }

    fn helper(&self) -> Pid {
        Pid::from_raw(self.double.journal("loaded").last().unwrap().parse().unwrap())
    }
}

#[track_caller]
pub fn wait_until(setup: &Setup, model: usize, state: &str, device: &str) -> String {
    wait_for(&format!("{state} on {device}"), || {
        let model = &setup.status()["models"][model];
        (model["state"] == state && model["device"] == device).then(|| model["reason"].as_str().unwrap().to_owned())
    })
}

/// An orphan stays a zombie where nothing reaps them, as in some containers.
fn has_ended(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn a_healthy_npu_is_named_in_status_replies_and_the_log_and_is_released_in_order() {
    let mut served = Served::start("");
    assert_eq!(served.wait_until("ready", "rknpu"), "");
    assert_eq!(served.ask(), json!(["rknpu", false]));
    served.daemon.wait_for_log("7 of 7 weights (1 MiB) are on NPU cores [0, 1, 2], which take batches of 2 or more");
    served.daemon.signal(Signal::SIGTERM);
    assert!(served.daemon.wait().success());
    assert_clean(&served.double);
}

#[test]
fn the_cpu_serves_while_weights_are_being_placed_and_sigterm_does_not_wait_for_them() {
    let mut served = Served::start("allocate_ms=10000");
    assert!(served.wait_until("ready", "cpu").contains("being placed"));
    assert_eq!(served.ask(), json!(["cpu", false]));
    let helper = wait_for("the helper", || (!served.double.journal("loaded").is_empty()).then(|| served.helper()));
    served.daemon.signal(Signal::SIGTERM);
    assert!(served.daemon.wait().success());
    wait_for("the helper to end", || has_ended(helper).then_some(()));
}

#[test]
fn an_npu_with_no_memory_leaves_the_model_degraded_until_it_has_some() {
    let mut served = Served::start("ram=0");
    assert!(served.wait_until("degraded", "cpu").contains("out of memory"));
    assert_eq!(served.ask(), json!(["cpu", true]));
    served.double.rewrite("");
    served.wait_until("ready", "rknpu");
    assert_eq!(served.ask(), json!(["rknpu", false]));
}

#[test]
fn when_every_bind_fails_nothing_runs_and_sigterm_still_works() {
    let mut served = Served::start("fail_bind=1..");
    assert!(served.wait_until("degraded", "cpu").contains("rknn_matmul_set_io_mem failed with -4"));
    assert_eq!(served.ask(), json!(["cpu", true]));
    served.daemon.signal(Signal::SIGTERM);
    assert!(served.daemon.wait().success());
    assert_clean(&served.double);
    assert!(served.double.journal("runs").iter().all(|runs| runs == "0"));
}

#[test]
fn with_one_good_core_that_core_serves_and_status_says_why() {
    let mut served = Served::start("cores=1 driver=0.8.2");
    let reason = served.wait_until("degraded", "rknpu");
    assert!(reason.contains("self-test failed on core 1, core 2") && reason.contains("0.8.2"), "{reason}");
    assert_eq!(served.ask(), json!(["rknpu", false]));
}

#[test]
fn a_helper_that_dies_at_idle_is_noticed_and_replaced() {
    let mut served = Served::start("");
    served.wait_until("ready", "rknpu");
    let first = served.helper();
    kill(first, Signal::SIGKILL).unwrap();
    served.daemon.wait_for_log("running on the CPU: the helper ended (signal: 9");
    wait_for("a new helper", || (served.helper() != first).then_some(()));
    served.wait_until("ready", "rknpu");
    assert_eq!(served.ask(), json!(["rknpu", false]));
}

#[test]
fn a_frozen_helper_costs_one_request_a_wait_and_is_replaced() {
    let mut served = Served::start("");
    served.wait_until("ready", "rknpu");
    let frozen = served.helper();
    kill(frozen, Signal::SIGSTOP).unwrap();
    assert_eq!(served.ask(), json!(["cpu", true]));
    served.daemon.wait_for_log("did not answer");
    served.wait_until("ready", "rknpu");
    assert!(has_ended(frozen));
}

#[test]
fn no_helper_outlives_a_killed_daemon_even_in_a_hung_call_and_the_next_daemon_gets_the_npu() {
    let mut served = Served::start("hang=79..");
    served.wait_until("ready", "rknpu");
    let helper = served.helper();
    served.double.rewrite("");
    served.caller.request(json!({"prompt": "Are you there?"}));
    wait_for("the hang", || (!served.double.journal("injected").is_empty()).then_some(()));
    served.daemon.signal(Signal::SIGKILL);
    served.daemon.wait();

    served.daemon = served.setup.start();
    served.wait_until("ready", "rknpu");
    assert!(has_ended(helper));
}

#[test]
fn a_command_says_so_when_the_daemon_owns_the_npu() {
    let served = Served::start("");
    served.wait_until("ready", "rknpu");
    let bench = || served.setup.run(&["bench", "chat", "-p", "8", "-n", "0", "--json"]);
    let device = |stdout: &[u8]| serde_json::from_slice::<Value>(stdout).unwrap()["device"].clone();
    let beside = bench();
    assert!(String::from_utf8_lossy(&beside.stderr).contains("the daemon or another promptd process owns the NPU"));
    assert_eq!((device(&beside.stdout), served.double.journal("loaded").len()), (json!("cpu"), 1));

    served.daemon.signal(Signal::SIGTERM);
    assert_clean(&served.double);
    assert_eq!(device(&bench().stdout), "rknpu");
}

#[test]
fn the_npu_goes_to_the_first_model_that_names_it_or_else_to_the_first_on_auto() {
    let cases = [
        (true, ["cpu", "auto", "auto"], [("ready", "cpu"), ("ready", "rknpu"), ("ready", "cpu")]),
        (true, ["auto", "rknpu", "rknpu"], [("ready", "cpu"), ("ready", "rknpu"), ("degraded", "cpu")]),
        (false, ["auto", "auto", "auto"], [("ready", "cpu"); 3]),
    ];
    for (is_detected, devices, expected) in cases {
        let (double, board) = (Double::new("rknn", ""), Rockchip::new(16_000));
        let board = if is_detected { board.with_npu() } else { board };
        let mut setup = Setup::default().toml(&board.table()).toml(&rknpu_table(&double, "always"));
        for (name, device) in ["a", "b", "c"].into_iter().zip(devices) {
            setup = setup.model(name, &Scripted::spells("Yes.")).toml(&format!("device = {device:?}"));
        }
        // A command places each model as the daemon is about to.
        for (name, (_, device)) in ["a", "b", "c"].into_iter().zip(expected) {
            let report = setup.succeed(&["bench", name, "-p", "8", "-n", "0", "--json"]);
            assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["device"], device, "{devices:?} {name}");
        }
        let _daemon = setup.start();
        for (index, (state, device)) in expected.into_iter().enumerate() {
            let reason = wait_until(&setup, index, state, device);
            assert_eq!(reason.contains("rknpu serves the model b"), state == "degraded", "{reason}");
        }
    }
}

#[test]
fn the_npu_pins_only_the_memory_that_the_models_leave() {
    // 24 MiB as int8, and as a file a hole of twice that or more.
    let (model, double) = (Scripted::spells("Yes.").slow(8).context(64), Double::new("rknn", ""));
    let setup = |board: &Rockchip| {
        Setup::default().toml(&board.table()).toml(&rknpu_table(&double, "prefill")).model("chat", &model)
    };
    let ample = Rockchip::new(16_000).with_npu();
    let report: Value = serde_json::from_str(&setup(&ample).succeed(&["doctor", "--json"])).unwrap();
    let spare = report["models"][0]["rknpu"]["ram_limit_bytes"].as_u64().unwrap() >> 20;

    let tight = Rockchip::new(16_000 - spare + 44).with_npu();
    let output = setup(&tight).run(&["run", "chat", "Hi"]);
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(output.stdout == b"Yes.\n" && warnings.contains("the budget leaves 44 MiB for the NPU"), "{warnings}");
    let peak: u64 = double.journal("peak").last().unwrap().parse().unwrap();
    assert!((10 << 20..28 << 20).contains(&peak), "{peak}");
}
