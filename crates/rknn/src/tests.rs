//! Starting and self-testing, against the double.

use std::time::Duration;

use promptd_fixtures::double::Double;
use promptd_npu::{LockError, Program};

use super::self_test::{StartError, Tested};
use super::{self_test, *};

impl Settings {
    pub fn for_double(double: &Double) -> Self {
        let library = double.library();
        let lock = double.library().with_file_name("lock");
        Self { program: Program::test_binary("tests::helper"), library, cores: vec![0, 1, 2], lock, cpus: Vec::new() }
    }
}

#[test]
#[ignore = "it is the helper process of the other tests"]
fn helper() {
    Program::serve_if_test_helper();
}

fn start(double: &Double) -> Result<Tested, StartError> {
    self_test::start(&Settings::for_double(double), Duration::ZERO, &())
}

#[test]
fn the_cores_that_pass_serve_and_the_others_are_named() {
    let cases: [(&str, &[u8], &str); 8] = [
        ("", &[0, 1, 2], ""),
        ("without=rknn_query", &[0, 1, 2], ""),
        ("cores=1", &[0], "core 1, core 2: rknn_matmul_run failed with -1 (errno 110, ETIMEDOUT)"),
        ("cores=2", &[0, 1], "core 2: rknn_matmul_run failed"),
        ("wrong_core=1", &[0, 2], "core 1: 1 of 320 numbers were wrong"),
        ("stale=2", &[1, 2], "core 0: 256 of 320 numbers were wrong"),
        ("fail_bind=2", &[1, 2], "core 0: rknn_matmul_set_io_mem failed with -4"),
        ("abort_core=1", &[0, 2], "core 1: the helper ended"),
    ];
    for (script, cores, faults) in cases {
        let double = Double::new("rknn", script);
        let tested = start(&double).unwrap();
        let described = tested.faults().unwrap_or_default();
        assert!(tested.cores == cores && described.starts_with(faults), "{script}: {:?} {described}", tested.cores);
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
    let message = self_test::start(&missing, Duration::ZERO, &()).unwrap_err().to_string();
    assert!(message.contains("/nowhere/librknnrt.so") && message.contains("No such file"), "{message}");
}

#[test]
fn a_full_first_domain_is_passed_over() {
    for script in ["domain0=0", "domain0=0 no_errno"] {
        assert_eq!(start(&Double::new("rknn", script)).unwrap().domain, 1, "{script}");
    }
}

#[test]
fn the_npu_has_one_owner() {
    let double = Double::new("rknn", "");
    let owner = start(&double).unwrap();
    assert!(matches!(start(&double), Err(StartError::Lock(LockError::Busy))));
    drop(owner);
    self_test::start(&Settings::for_double(&double), Duration::from_secs(60), &()).unwrap();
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
