//! Starting and self-testing, against the double.

use std::time::Duration;

use promptd_fixtures::double::Double;
use promptd_npu::{LockError, Program};

use super::self_test::{StartError, Tested, Workload};
use super::{self_test, *};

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

fn start(double: &Double) -> Result<Tested, StartError> {
    self_test::start(&Settings::for_double(double), LIGHT, Duration::ZERO, &())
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
        let mut tested = start(&double).unwrap();
        let described = tested.faults().unwrap_or_default();
        assert!(tested.cores == cores && described.starts_with(faults), "{script}: {:?} {described}", tested.cores);
        assert_eq!(tested.slowdown(), None, "{script}");
        tested.ask_versions();
        assert_eq!(tested.versions.is_some(), !script.contains("rknn_query"));
        drop(tested);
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
        let message = start(&double).unwrap_err().to_string();
        assert!(message.contains(expected), "{script}: {message}");
        assert_eq!(double.journal("violation"), [""; 0], "{script}");
    }

    let double = Double::new("rknn", "");
    let missing = Settings { library: "/nowhere/librknnrt.so".into(), ..Settings::for_double(&double) };
    let message = self_test::start(&missing, LIGHT, Duration::ZERO, &()).unwrap_err().to_string();
    assert!(message.contains("/nowhere/librknnrt.so") && message.contains("No such file"), "{message}");
}

#[test]
fn a_full_first_domain_is_passed_over_only_if_others_may_be_used() {
    for script in ["domain0=0", "domain0=0 no_errno"] {
        let double = Double::new("rknn", script);
        assert!(matches!(start(&double), Err(StartError::NoMemory { .. })), "{script}");
        assert_eq!(double.journal("domain"), [""; 0]);
        let settings = Settings { domains: 2, ..Settings::for_double(&double) };
        assert_eq!(self_test::start(&settings, LIGHT, Duration::from_secs(60), &()).unwrap().domain, 1, "{script}");
    }
}

#[test]
fn the_versions_are_asked_for_only_to_explain_a_fault_and_a_crash_there_costs_no_core() {
    for (script, cores, queries) in [("abort_query", &[0, 1, 2][..], 0), ("abort_query wrong_core=1", &[0, 2], 1)] {
        let double = Double::new("rknn", script);
        let mut tested = start(&double).unwrap();
        assert_eq!((&tested.cores[..], double.journal("query").len()), (cores, queries), "{script}");
        tested.time(0, [1, 32, 32]).unwrap();
    }
}

#[test]
fn the_fastest_way_that_gives_right_answers_is_chosen() {
    let cases = [
        ("", "only changed operands bound, K up to 2080 and all cores at once"),
        ("captures_a", "all operands bound, K up to 2080 and all cores at once"),
        // One element, in the last run of the first way.
        ("wrong=30", "all operands bound, K up to 2080 and all cores at once"),
        ("fail_run=8", "all operands bound, K up to 2080 and all cores at once"),
        ("max_k=2048", "all operands bound, K up to 2048 and all cores at once"),
        ("crosstalk run_ms=20", "all operands bound, K up to 2048 and one run at a time"),
        ("keeps_b", "a new context for each run, K up to 2048 and one run at a time"),
    ];
    for (script, way) in cases {
        let double = Double::new("rknn", script);
        let workload = Workload { k: 2080, ..LIGHT };
        let tested = self_test::start(&Settings::for_double(&double), workload, Duration::ZERO, &()).unwrap();
        assert_eq!((tested.way.to_string().as_str(), &tested.cores[..]), (way, &[0, 1, 2][..]), "{script}");
        assert_eq!(tested.slowdown().is_none(), script.is_empty());
        drop(tested);
        assert_eq!(double.journal("violation"), [""; 0], "{script}");
    }
}

#[test]
fn the_npu_has_one_owner() {
    let double = Double::new("rknn", "");
    let owner = start(&double).unwrap();
    assert!(matches!(start(&double), Err(StartError::Lock(LockError::Busy))));
    drop(owner);
    self_test::start(&Settings::for_double(&double), LIGHT, Duration::from_secs(60), &()).unwrap();
}

#[test]
fn the_helper_passes_no_unlisted_shape_to_the_library() {
    let double = Double::new("rknn", "");
    let mut session = start(&double).unwrap().session;
    let station = |rows, k, n| Station { cut: Cut { core: 0, k, n }, lane: 0, rows };
    for odd in [station(0, 32, 32), station(2048, 32, 32), station(1, 16640, 32), station(1, 32, 48)] {
        assert!(matches!(session.prepare(0, &[odd]), Err(Error::Failed(Failure::Refused(_)))), "{odd:?}");
    }

    let listed = station(1, 32, 32);
    session.prepare(0, &[listed]).unwrap();
    let piece = session.upload(0, listed.cut).unwrap();
    for (rows, output) in [(16, 0), (1, usize::MAX)] {
        session.submit(0, 0, rows, &[Run { part: 0, piece, input: 0, output }]).unwrap();
        assert!(matches!(session.next_part(0), Err(Error::Failed(Failure::Refused(_)))));
    }
    drop(session);
    assert_eq!(double.journal("violation"), [""; 0]);
}
