//! Starting and self-testing, against the double.

use std::time::Duration;

use promptd_fixtures::double::Double;
use promptd_npu::{LockError, Program};

use super::harness::{Harness, StartError};
use super::self_test::{Tested, Workload};
use super::session::Manner;
use super::*;

impl Settings {
    pub fn for_double(double: &Double) -> Self {
        let library = double.library();
        let lock = double.library().with_file_name("lock");
        Self {
            program: Program::test_binary("tests::helper"),
            library,
            cores: vec![0, 1, 2],
            domains: 1,
            lock,
            cpus: Vec::new(),
        }
    }
}

#[test]
#[ignore = "it is the helper process of the other tests"]
fn helper() {
    Program::serve_if_test_helper();
}

const LIGHT: Workload = Workload { rows: 16, k: 64 };

fn test_with(settings: &Settings, workload: Workload) -> Result<(Harness<'_>, Tested), StartError> {
    let mut harness = Harness::start(settings, Duration::from_secs(60), &())?;
    let tested = self_test::run(&mut harness, workload, Choices::default().allowed())?;
    Ok((harness, tested))
}

/// The helper has ended when this returns.
fn test(double: &Double) -> Result<Tested, StartError> {
    test_with(&Settings::for_double(double), LIGHT).map(|(_, tested)| tested)
}

#[test]
fn the_cores_that_pass_serve_and_the_others_are_named() {
    let cases: [(&str, &[u8], &str); 9] = [
        ("", &[0, 1, 2], ""),
        ("without=rknn_query", &[0, 1, 2], ""),
        ("renice", &[0, 1, 2], ""),
        ("cores=1", &[0], "core 1, core 2: rknn_matmul_run failed with -1 (errno 110, ETIMEDOUT)"),
        ("cores=2", &[0, 1], "core 2: rknn_matmul_run failed"),
        ("wrong_core=1", &[0, 2], "core 1: 1 of 320 numbers were wrong"),
        ("stale=2", &[1, 2], "core 0: 256 of 320 numbers were wrong"),
        ("fail_bind=2", &[1, 2], "core 0: rknn_matmul_set_io_mem failed with -4"),
        ("abort_core=1", &[0, 2], "core 1: the helper ended"),
    ];
    for (script, cores, faults) in cases {
        let double = Double::new("rknn", script);
        let settings = Settings::for_double(&double);
        let (mut harness, mut tested) = test_with(&settings, LIGHT).unwrap();
        let described = tested.faults().unwrap_or_default();
        assert!(tested.cores == cores && described.starts_with(faults), "{script}: {:?} {described}", tested.cores);
        assert_eq!(tested.slowdown(), None, "{script}");
        tested.ask_versions(&mut harness);
        assert_eq!(tested.versions.is_some(), !script.contains("rknn_query"));
        drop(harness);
        assert_eq!(double.journal("violation"), [""; 0], "{script}");
        assert_eq!(double.journal("calls").len(), 1, "{script}: the last helper ends in order");
    }
}

#[test]
fn an_npu_that_cannot_be_used_says_why() {
    let cases = [
        ("ram=0", "the NPU is out of memory: rknn_matmul_create failed with -4 (errno 12, ENOMEM)"),
        ("ram=0 no_errno", "the NPU is out of memory"),
        ("domain=0", "the NPU is out of IOMMU address space"),
        ("zeros=1..", "no NPU core passed its self-test"),
        (
            "zeros=7..",
            "failed its self-test with several weights, even one run at a time: core 0 got 16 of 16 rows wrong",
        ),
        ("fail_run=1.. driver=0.8.2", "the driver is 0.8.2, and should be 0.9.8"),
        ("odd_layout", "unknown layout: A is [3, 5, 32] in 480 bytes, not [6, 5, 16] in 480"),
        ("without=rknn_mem_sync", "the RKNN library has no rknn_mem_sync"),
    ];
    for (script, expected) in cases {
        let double = Double::new("rknn", script);
        let message = test(&double).unwrap_err().to_string();
        assert!(message.contains(expected), "{script}: {message}");
        assert_eq!(double.journal("violation"), [""; 0], "{script}");
    }

    let double = Double::new("rknn", "");
    let missing = Settings { library: "/nowhere/librknnrt.so".into(), ..Settings::for_double(&double) };
    let message = test_with(&missing, LIGHT).err().unwrap().to_string();
    assert!(message.contains("/nowhere/librknnrt.so") && message.contains("No such file"), "{message}");
}

#[test]
fn a_full_first_domain_is_passed_over_only_if_others_may_be_used() {
    for script in ["domain0=0", "domain0=0 no_errno"] {
        let double = Double::new("rknn", script);
        assert!(matches!(test(&double), Err(StartError::NoMemory { .. })), "{script}");
        assert_eq!(double.journal("domain"), [""; 0]);
        let settings = Settings { domains: 2, ..Settings::for_double(&double) };
        assert_eq!(test_with(&settings, LIGHT).unwrap().1.domain, 1, "{script}");
    }
}

#[test]
fn the_versions_are_asked_for_only_to_explain_a_fault_and_a_crash_there_costs_no_core() {
    for (script, cores, queries) in [("abort_query", &[0, 1, 2][..], 0), ("abort_query wrong_core=1", &[0, 2], 1)] {
        let double = Double::new("rknn", script);
        let settings = Settings::for_double(&double);
        let (mut harness, tested) = test_with(&settings, LIGHT).unwrap();
        assert_eq!((&tested.cores[..], double.journal("query").len()), (cores, queries), "{script}");
        tested.time(&mut harness, 0, [1, 32, 32]).unwrap();
    }
}

#[test]
fn the_first_step_that_gives_right_answers_is_chosen() {
    let cases = [
        ("", "only changed operands bound, K up to 2080 and all cores at once"),
        ("captures_a", "all operands bound, K up to 2080 and all cores at once"),
        // One element, in the last run of the first step.
        ("wrong=30", "all operands bound, K up to 2080 and all cores at once"),
        ("fail_run=8", "all operands bound, K up to 2080 and all cores at once"),
        ("max_k=2048", "all operands bound, K up to 2048 and all cores at once"),
        ("crosstalk run_ms=20", "all operands bound, K up to 2048 and one run at a time"),
        ("keeps_b", "a new context for each run, K up to 2048 and one run at a time"),
    ];
    for (script, step) in cases {
        let double = Double::new("rknn", script);
        let workload = Workload { k: 2080, ..LIGHT };
        let tested = test_with(&Settings::for_double(&double), workload).unwrap().1;
        assert_eq!((tested.step.to_string().as_str(), &tested.cores[..]), (step, &[0, 1, 2][..]), "{script}");
        assert_eq!(tested.slowdown().is_none(), script.is_empty());
        assert!(tested.error_of(Way::SharedBuffers).is_none(), "{script}");
        assert_eq!(tested.error_of(Way::KeptBindings).is_none(), script.is_empty());
        assert_eq!(double.journal("violation"), [""; 0], "{script}");
    }
}

#[test]
fn buffers_that_cannot_be_shared_or_only_seem_to_be_cost_nothing_else() {
    for (script, expected) in [("no_export", "they have no descriptor"), ("false_export", "16 of 16 rows wrong")] {
        let tested = test(&Double::new("rknn", script)).unwrap();
        let error = tested.error_of(Way::SharedBuffers).unwrap().to_string();
        assert!(error.contains(expected) && tested.slowdown().is_none(), "{error}");
    }
}

#[test]
fn the_npu_has_one_owner() {
    let double = Double::new("rknn", "");
    let settings = Settings::for_double(&double);
    let owner = Harness::start(&settings, Duration::ZERO, &()).unwrap();
    assert!(matches!(Harness::start(&settings, Duration::ZERO, &()), Err(StartError::Lock(LockError::Busy))));
    drop(owner);
    test(&double).unwrap();
}

#[test]
fn the_helper_passes_no_unlisted_shape_or_unsuitable_buffer_to_the_library() {
    let double = Double::new("rknn", "");
    let settings = Settings::for_double(&double);
    let mut session = Harness::start(&settings, Duration::ZERO, &()).unwrap().take_session(Manner::default()).unwrap();
    let key = |rows, k, n| ContextKey::int8(Cut { core: 0, k, n }, rows);
    for odd in [key(0, 32, 32), key(2048, 32, 32), key(1, 16640, 32), key(1, 32, 48)] {
        assert!(matches!(session.prepare(0, &[odd]), Err(Error::Failed(Failure::Refused(_)))), "{odd:?}");
    }

    let listed = key(1, 32, 32);
    session.prepare(0, &[listed]).unwrap();
    session.stage(listed.cut).unwrap();
    let piece = session.upload(0, listed.cut).unwrap();
    let [input, elsewhere] = [0, 1].map(|domain| session.input(domain, 32).unwrap().number);
    let [result, short] = [128, 64].map(|bytes| session.result(0, 0, bytes).unwrap().number);
    let cases = [
        (key(16, 32, 32), [input, piece, result]),
        (listed, [input, piece, short]),
        (listed, [elsewhere, piece, result]),
        (listed, [input, usize::MAX, result]),
    ];
    for (context, buffers) in cases {
        let ticket = session.submit(0, &[input], &[Run { context, buffers }]).unwrap();
        assert!(matches!(session.wait(ticket), Err(Error::Failed(Failure::Refused(_)))), "{buffers:?}");
    }
    drop(session);
    assert_eq!(double.journal("violation"), [""; 0]);
}
