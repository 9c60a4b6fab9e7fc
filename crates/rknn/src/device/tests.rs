//! The linear op against the double, on weights made for each case.

use std::sync::mpsc;
use std::time::Duration;

use promptd_board::Board;
use promptd_fixtures::double::Double;
use promptd_gguf::quant::{DType, quantize};
use promptd_kernels::Input;
use promptd_kernels::Matrix;
use promptd_kernels::simd::Isa;
use promptd_model::DeviceUsage;
use promptd_model::linear::Linear;
use promptd_model::linear::Weight;
use promptd_util::CancelToken;

use super::*;
use crate::{Choices, Hardware, MAX_DOMAINS, OffloadMode, Settings, Way};

/// The NPU that did some of an op, and whether the CPU had to step in.
type Ran = (Option<&'static str>, bool);

const CPU: Ran = (None, false);
const NPU: Ran = (Some(NAME), false);
const BOTH: Ran = (Some(NAME), true);
const REDONE: Ran = (None, true);

/// On each core, the self-test runs twice alone, and then eight times in each kind of buffer.
const SELF_TEST_RUNS: usize = 54;

/// For each core it binds seven times alone. In each kind of buffer it binds two pieces as they are uploaded, and then 18 times.
const SELF_TEST_BINDS: usize = 141;

impl Target {
    /// With every way turned on, so that nothing depends on the clock.
    pub fn for_double(double: &Double) -> Self {
        let settings = Settings::for_double(double);
        let hardware = Hardware::find(&Board::probe(&promptd_board::Settings::AUTO).unwrap());
        let choices = Choices::new(|_| Some(true));
        Self { settings, mode: OffloadMode::Always, choices, hardware, ram: u64::MAX, max_batch: 256 }
    }
}

struct Rig {
    /// First, so that the helper has ended before its journal is removed.
    linear: Linear,
    device: Arc<Device>,
    double: Double,
    pool: Arc<Pool>,
    weights: Vec<Weight>,
    conditions: mpsc::Receiver<Condition>,
    placed: Condition,
}

fn noise(seed: usize, len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    (0..len).map(|_| rng.f32() - 0.5).collect()
}

impl Rig {
    /// One group of weights, once placement has ended.
    fn new(script: &str, k: usize, ns: &[usize], amend: impl FnOnce(&mut Target)) -> Self {
        let weight = |(index, &n): (usize, &usize)| {
            let mut bytes = Vec::new();
            quantize(DType::Q8_0, &noise(index, n * k), &mut bytes);
            Weight::new(&format!("w{index}"), Matrix::new(DType::Q8_0, n, k, bytes.into()))
        };
        let weights: Vec<Weight> = ns.iter().enumerate().map(weight).collect();
        let mut catalogue = Catalogue::default();
        catalogue.share_input(&Vec::from_iter(&weights));

        let double = Double::new("rknn", script);
        let pool = Pool::for_tests(2, Isa::best());
        let mut target = Target::for_double(&double);
        amend(&mut target);
        let (device, tenant) = (Device::new(), Tenant::new("test", target));
        let mut linear = Linear::new(k);
        let mut backend = device.backend(&tenant);
        backend.register(&catalogue);
        linear.use_backend(backend);
        device.start(pool.clone());
        let placed = tenant.monitor().settled();
        let (sender, conditions) = mpsc::channel();
        tenant.monitor().listen(move |condition| drop(sender.send(condition.clone())));
        Self { linear, device, double, pool, weights, conditions, placed }
    }

    /// Holds one op against the CPU's result, which it must equal where the CPU did the work, and says where it ran.
    #[track_caller]
    fn apply(&mut self, tokens: usize) -> Ran {
        let k = self.weights[0].columns();
        let cancel = CancelToken::default();
        let values = noise(fastrand::usize(100..), tokens * k);
        let lease = self.pool.lease(&cancel).unwrap();
        let [found, expected] = [&mut self.linear, &mut Linear::new(k)].map(|linear| {
            let mut outputs: Vec<_> =
                self.weights.iter().map(|weight| vec![f32::NAN; tokens * weight.rows()]).collect();
            let mut matmuls: Vec<_> = self.weights.iter().zip(outputs.iter_mut().map(Vec::as_mut_slice)).collect();
            linear.begin_batch();
            linear.apply(&lease, Input::plain(&values, k), &mut matmuls);
            outputs.concat()
        });
        let usage = self.linear.take_usage();
        // Results have a deviation of the root of K over 12, and int8 errs by about 1.3% of that.
        let allowed = if usage.npu.is_some() { 0.1 * (k as f32).sqrt() / 12.0 } else { 0.0 };
        assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() <= allowed), "{usage:?}");
        assert_eq!(found == expected, usage.npu.is_none());
        let DeviceUsage { npu, fallback } = usage;
        (npu.map(|npu| Some(NAME).filter(|name| **name == *npu).unwrap()), fallback)
    }

    fn wait_until(&self, wanted: impl Fn(&Condition) -> bool) -> Condition {
        std::iter::repeat_with(|| self.conditions.recv_timeout(Duration::from_secs(60)).unwrap()).find(wanted).unwrap()
    }

    /// Shuts down, and checks that no rule was broken.
    #[track_caller]
    fn finish(self) -> Double {
        drop((self.linear, self.device));
        assert_eq!(self.double.journal("violation"), [""; 0]);
        self.double
    }
}

#[test]
fn every_size_of_batch_runs_on_all_three_cores() {
    let mut rig = Rig::new("", 96, &[160, 32, 96], |_| {});
    assert_eq!(
        rig.placed,
        Condition { device: Some(NAME.into()), degraded: false, reason: String::new(), ..Condition::default() }
    );
    for tokens in [1, 2, 16, 17, 64, 65, 128, 129, 200, 256] {
        assert_eq!(rig.apply(tokens), NPU, "{tokens}");
    }
    assert_eq!(rig.finish().journal("core"), ["0", "1", "2"]);
}

#[test]
fn a_model_that_comes_and_goes_is_placed_after_the_first_and_leaves_it_on_the_npu() {
    let mut rig = Rig::new("", 96, &[64], |_| {});
    let mut catalogue = Catalogue::default();
    catalogue.add(&Weight::new("large", Matrix::new(DType::Q8_0, 4096, 4096, vec![0; 4096 * 128 * 34].into())));
    let is_serving = |condition: &Condition| condition.device.is_some();
    rig.wait_until(is_serving);
    for (ram, is_short) in [(u64::MAX, false), (32 << 20, true)] {
        let guest = Tenant::new("guest", Target { ram, ..Target::for_double(&rig.double) }).as_guest();
        let mut backend = rig.device.backend(&guest);
        backend.register(&catalogue);
        rig.device.start(rig.pool.clone());
        let together = rig.wait_until(is_serving);
        assert_eq!((together.degraded, guest.monitor().settled()), (is_short, together));
        assert_eq!(rig.apply(20), NPU);

        drop(backend);
        assert!(!rig.wait_until(is_serving).degraded);
        assert_eq!(rig.apply(20), NPU);
    }
    assert_eq!(rig.finish().journal("loaded").len(), 5);
}

#[test]
fn a_weight_with_a_large_k_is_added_up_from_segments_on_only_the_cores_allowed() {
    let mut rig = Rig::new("", 4096 + 96, &[64, 32], |target| {
        (target.hardware.max_k, target.settings.cores) = (4096, vec![0, 2]);
    });
    assert_eq!([1, 130].map(|tokens| rig.apply(tokens)), [NPU; 2]);
    let double = rig.finish();
    assert_eq!(double.journal("core"), ["0", "2"]);
    assert_eq!(double.journal("longest"), ["2048"]);
}

#[test]
fn a_library_that_fails_a_faster_way_still_serves_every_op() {
    for script in ["no_export", "false_export", "captures_a", "max_k=2048", "crosstalk run_ms=20", "keeps_b"] {
        let mut rig = Rig::new(script, 2080, &[96, 96], |target| target.max_batch = 16);
        assert_eq!(([9, 9, 1].map(|tokens| rig.apply(tokens)), rig.placed.degraded), ([NPU; 3], false), "{script}");
        rig.finish();
    }
}

#[test]
fn the_helper_copies_nothing_unless_buffers_cannot_be_shared_and_then_an_input_only_once() {
    let unshared = Choices::new(|way| Some(way != Way::SharedBuffers));
    let all = Choices::new(|_| Some(true));
    for (script, choices, copied) in [("", all, 0), ("no_export", all, 1), ("", unshared, 1)] {
        let mut rig = Rig::new(script, 64, &[96, 192], |target| target.choices = choices);
        assert_eq!(rig.apply(256), NPU);
        assert_eq!(rig.device.copied_bytes(), copied * 256 * (64 + 4 * (96 + 192)), "{script}");
        rig.finish();
    }
}

#[test]
fn whole_rows_are_used_only_if_they_are_asked_for_or_win_and_a_crash_on_them_costs_nothing() {
    for (script, choice, longest) in [("", Some(false), "4160"), ("", Some(true), "2048"), ("max_k=4096", None, "2048")]
    {
        let mut rig = Rig::new(script, 4160, &[32], |target| {
            target.choices = Choices::new(|way| if way == Way::ShortRows { choice } else { Some(true) });
            target.max_batch = 16;
        });
        assert_eq!((rig.apply(9), rig.placed.degraded), (NPU, false));
        assert_eq!(rig.finish().journal("longest"), [longest], "{choice:?}");
    }
}

#[test]
fn an_operand_is_bound_only_when_it_changes() {
    // Each weight is one piece, which is bound once when it is uploaded. Then three ops run.
    for (ns, binds) in [(&[32][..], 1 + 3), (&[32, 32], 2 + 1 + 3 * 4)] {
        let mut rig = Rig::new("", 64, ns, |_| {});
        assert_eq!([(); 3].map(|()| rig.apply(9)), [NPU; 3]);
        assert_eq!(rig.finish().journal("binds"), [(SELF_TEST_BINDS + binds).to_string()]);
    }
}

#[test]
fn an_answer_for_one_token_is_still_awaited_when_spinning_has_ended() {
    let mut rig = Rig::new("run_ms=5", 64, &[96], |_| {});
    assert_eq!(rig.apply(1), NPU);
    rig.finish();
}

#[test]
fn a_weight_as_wide_as_a_vocabulary_takes_more_and_smaller_chunks() {
    let mut rig = Rig::new("", 32, &[70_016], |_| {});
    assert_eq!(rig.apply(50), NPU);
    rig.finish();
}

#[test]
fn an_unlisted_shape_stays_on_the_cpu_and_that_is_no_fault() {
    let mut rig = Rig::new("", 64, &[260, 64], |_| {});
    assert_eq!((rig.apply(5), rig.placed.degraded), (NPU, false));
    // The two runs are the second weight's.
    assert_eq!(rig.finish().journal("runs"), [(SELF_TEST_RUNS + 2).to_string()]);
}

#[test]
fn prefill_mode_leaves_single_tokens_to_the_cpu() {
    let mut rig = Rig::new("", 64, &[64], |target| target.mode = OffloadMode::Prefill);
    assert_eq!([1, 2].map(|tokens| rig.apply(tokens)), [CPU, NPU]);
}

#[test]
fn auto_mode_releases_an_npu_that_is_slower_than_the_cpu() {
    let mut rig = Rig::new("run_ms=100", 32, &[32], |target| target.mode = OffloadMode::Auto);
    assert!(!rig.placed.degraded && rig.placed.reason.contains("the CPU is faster"), "{:?}", rig.placed);
    assert_eq!(rig.apply(64), CPU);
    assert_eq!(rig.double.journal("calls").len(), 1, "the helper has ended");
}

/// Six weights of 1 MiB, with room for a batch of 16.
fn large(script: &str, ram: u64) -> Rig {
    Rig::new(script, 1024, &[1024; 6], |target| {
        (target.max_batch, target.ram, target.settings.domains) = (16, ram, MAX_DOMAINS);
    })
}

#[test]
fn with_one_domain_what_does_not_fit_in_it_stays_on_the_cpu() {
    let mut rig = Rig::new("domain0=3000000", 1024, &[1024; 6], |target| target.max_batch = 16);
    assert!(rig.placed.reason.starts_with("4 of 6 weights stay on the CPU: out of IOMMU"), "{:?}", rig.placed);
    assert_eq!(rig.apply(9), BOTH);
    assert!(rig.finish().journal("domain").iter().all(|domain| domain == "0"));
}

#[test]
fn a_full_or_fragmented_domain_gives_way_to_the_next() {
    for script in ["domain0=3000000", "range0=200000", "domain0=3000000 no_errno", "domain=3000000"] {
        let mut rig = large(script, u64::MAX);
        assert_eq!((rig.apply(9), rig.placed.degraded), (NPU, false), "{script}");
        assert!(rig.finish().journal("domain").contains(&"1".into()), "{script}");
    }
}

#[test]
fn what_finds_no_room_runs_on_the_cpu_and_the_reason_names_the_limit() {
    let cases = [
        ("ram=3000000", u64::MAX, "4 of 6 weights stay on the CPU: out of memory, as rknn_create_mem failed (errno 12"),
        ("domain0=3000000 domain=500000", u64::MAX, "4 of 6 weights stay on the CPU: out of IOMMU address space"),
        ("domain=3000000 no_iommu", u64::MAX, "4 of 6 weights stay on the CPU"),
        ("", 21 << 20, "3 of 6 weights stay on the CPU: out of memory (the budget leaves 21 MiB for the NPU)"),
    ];
    for (script, ram, reason) in cases {
        let mut rig = large(script, ram);
        assert!(rig.placed.degraded && rig.placed.reason.starts_with(reason), "{script}: {:?}", rig.placed);
        assert_eq!(rig.apply(9), BOTH, "{script}");
        let peak: u64 = rig.finish().journal("peak")[0].parse().unwrap();
        assert!(peak <= ram.saturating_sub(16 << 20));
    }
}

#[test]
fn a_stray_fault_costs_one_op() {
    for fault in ["wrong", "zeros", "stale", "swapped", "fail_run"] {
        // The second run of the second op.
        let mut rig = Rig::new(&format!("{fault}={}", SELF_TEST_RUNS + 5), 64, &[96], |_| {});
        assert_eq!([(); 3].map(|()| rig.apply(9)), [NPU, REDONE, NPU], "{fault}");
        let condition = rig.wait_until(|condition| !condition.reason.is_empty());
        assert!(condition.device.is_some() && condition.reason.contains("redone on the CPU"), "{condition:?}");
        assert_eq!(rig.finish().journal("loaded").len(), 1);
    }
}

#[test]
fn repeated_faults_open_the_breaker_and_the_npu_is_tried_again_later() {
    let mut rig = Rig::new(&format!("wrong={}..", SELF_TEST_RUNS + 1), 64, &[32], |_| {});
    rig.double.rewrite("ram=0");
    assert_eq!([(); 6].map(|()| rig.apply(9)), [REDONE; 6]);
    assert_eq!(rig.double.journal("injected").len(), 3, "nothing is sent once it is open");
    let open = rig.wait_until(|condition| condition.degraded);
    assert!(open.device.is_none() && open.reason.contains("repeated faults, the NPU returned wrong numbers for w0"));

    rig.double.rewrite("");
    assert!(!rig.wait_until(|condition| condition.device.is_some()).degraded);
    assert_eq!(rig.apply(9), NPU);
    rig.finish();
}

#[test]
fn after_an_abort_a_hang_or_a_failed_bind_the_op_is_redone_and_a_new_helper_takes_over() {
    // The piece is bound when it is uploaded, and then comes the first run's A and B.
    let cases = [
        (format!("abort={}", SELF_TEST_RUNS + 1), "Failed to config layer"),
        (format!("hang={}", SELF_TEST_RUNS + 1), "did not answer"),
        (format!("fail_bind={}", SELF_TEST_BINDS + 3), "set_io_mem"),
    ];
    for (script, cause) in cases {
        let mut rig = Rig::new(&script, 64, &[32], |_| {});
        rig.double.rewrite("");
        assert_eq!(rig.apply(9), REDONE, "{script}");
        let reason = rig.wait_until(|condition| condition.degraded).reason;
        assert!(reason.contains(cause) || reason.contains("SIGABRT"), "{reason}");
        rig.wait_until(|condition| condition.device.is_some());
        assert_eq!(rig.apply(9), NPU, "{script}");
        let double = rig.finish();
        if script.starts_with("fail_bind") {
            assert_eq!(double.journal("runs")[0], SELF_TEST_RUNS.to_string(), "nothing ran after the failed bind");
        }
    }
}
