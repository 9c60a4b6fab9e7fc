//! Whole models with their weights on the double.
#![allow(clippy::unwrap_used, reason = "a test")]

use std::path::Path;
use std::sync::Arc;

use promptd_board::Board;
use promptd_fixtures::allocator::{CountingAllocator, allocations};
use promptd_fixtures::double::Double;
use promptd_fixtures::images::{pattern, png};
use promptd_fixtures::seeded::{Seeded, VOCABULARY, VisionModel, ids};
use promptd_gguf::Gguf;
use promptd_image::Image;
use promptd_kernels::simd::Isa;
use promptd_kernels::{Input, Lease, Pool};
use promptd_model::linear::{Catalogue, Linear, MatmulBackend, Weight};
use promptd_model::native::{KvType, Model, NativeDecoder};
use promptd_model::{Batch, DeviceUsage, LogitsRequest, SingleSequence};
use promptd_npu::{Host, Program};
use promptd_rknn::{Choices, Device, OffloadMode, Options, Target, Tenant, Way};
use promptd_util::CancelToken;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// The relative error that rounding weights and inputs to int8 may cause. A rotated row is nearly normal, and peaks below
/// 4.5 deviations, so rounding it errs by at most 4.5 / (127 * sqrt(12)) = 1%. Two operands make that 1.5%, and a row of
/// only 32 results can be twice as far off by chance.
const BYTE_ERROR: f32 = 0.03;

#[test]
#[ignore = "it is the helper process of the other tests"]
fn helper() {
    Program::serve_if_test_helper();
}

fn load(model: &Seeded) -> Model {
    let file = tempfile::NamedTempFile::new().unwrap();
    model.builder.write(file.path());
    Model::load(&Gguf::open(file.path()).unwrap()).unwrap()
}

fn load_vision() -> Model {
    let folder = tempfile::tempdir().unwrap();
    let [own, projector] = VisionModel::qwen3vl().write(folder.path(), "model").map(|path| Gguf::open(&path).unwrap());
    let mut model = Model::load(&own).unwrap();
    model.add_projector(&own, &projector, None).unwrap();
    model
}

/// With one thread, every task runs where allocations are counted.
fn pool() -> Arc<Pool> {
    Pool::for_tests(1, Isa::best())
}

fn on_cpu(model: Model) -> SingleSequence<NativeDecoder> {
    SingleSequence::new(Box::new(model.start(400, KvType::F16, pool())))
}

fn on_npu<const N: usize>(double: &Double, models: [Model; N]) -> [SingleSequence<NativeDecoder>; N] {
    on_wrapped_npu(double, models, &[], |backend| backend)
}

/// With every way but those that are `off`.
fn on_wrapped_npu<const N: usize>(
    double: &Double,
    models: [Model; N],
    off: &[Way],
    wrap: impl Fn(Box<dyn MatmulBackend>) -> Box<dyn MatmulBackend>,
) -> [SingleSequence<NativeDecoder>; N] {
    let options = Options {
        library: double.library(),
        cores: Some(vec![0, 1, 2]),
        offload: OffloadMode::Always,
        ways: Choices::new(|way| Some(!off.contains(&way))),
        ..Options::default()
    };
    let host = Host {
        program: Program::test_binary("helper"),
        runtime_dir: double.library().parent().map(Path::to_owned).unwrap(),
    };
    let board = Board::probe(&promptd_board::Settings::AUTO).unwrap();
    let (device, tenant) = (Device::new(), Tenant::new("test", Target::new(&options, &host, &board)));
    let sequences = models.map(|model| {
        let mut sequence = on_cpu(model);
        sequence.decoder.use_backend(wrap(device.backend(&tenant)));
        sequence
    });
    device.start(pool());
    tenant.monitor().settled();
    sequences
}

fn error(expected: &[f32], got: &[f32]) -> f32 {
    let squares: f32 = expected.iter().zip(got).map(|(a, b)| (a - b).powi(2)).sum();
    (squares / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

fn usage(fallback: bool) -> DeviceUsage {
    DeviceUsage { npu: Some("rknpu".into()), fallback }
}

#[test]
fn a_second_request_allocates_nothing() {
    let double = Double::new("rknn", "");
    let [mut sequence] = on_npu(&double, [load(&Seeded::llama())]);
    let ids = ids(330);
    let cancel = CancelToken::default();
    let mut request = || {
        let before = allocations();
        sequence.rollback(0);
        for tokens in [&ids[..300]].into_iter().chain(ids[300..].chunks(1)) {
            sequence.forward(Batch::Tokens(tokens), LogitsRequest::Last, &cancel).unwrap();
        }
        allocations() - before
    };
    assert!(request() > 0, "the first request gets the cache's pages");
    assert_eq!(request(), 0);
    assert_eq!(sequence.state.usage, usage(false));
}

#[test]
fn the_encoder_runs_on_the_npu_and_falls_back_from_it() {
    let image = Image::new("It", &png(pattern(211, 130, 0))).unwrap();
    let embeddings = |sequence: &mut SingleSequence<NativeDecoder>| -> Vec<f32> {
        sequence.encode(&image, &CancelToken::default()).unwrap().iter().flat_map(|tile| tile.values.clone()).collect()
    };
    let exact = embeddings(&mut on_cpu(load_vision()));
    // The self-test has 54 runs, and the known answers of two kinds of attention have 48, all in f16.
    for (faults, is_fallback) in [("", false), ("wrong=130..", true), ("wrong_f16=49", true)] {
        let double = Double::new("rknn", faults);
        let [mut sequence] = on_npu(&double, [load_vision()]);
        let error = error(&exact, &embeddings(&mut sequence));
        assert_eq!(sequence.state.usage, usage(is_fallback));
        assert!(error > 0.0 && error < BYTE_ERROR, "{faults:?}: {error}");
    }
}

#[test]
fn two_models_share_one_helper_and_each_computes_as_it_would_alone() {
    let logits = |sequence: &mut SingleSequence<NativeDecoder>| {
        let logits = sequence.forward(Batch::Tokens(&ids(40)), LogitsRequest::Last, &CancelToken::default());
        let logits = logits.unwrap().to_vec();
        assert_eq!(sequence.state.usage, usage(false));
        logits
    };
    let models = [Seeded::llama(), Seeded::qwen35()];
    let alone = models.each_ref().map(|model| logits(&mut on_npu(&Double::new("rknn", ""), [load(model)])[0]));

    let double = Double::new("rknn", "");
    let mut together = on_npu(&double, models.each_ref().map(load));
    assert!(together.each_mut().map(logits) == alone);
    assert_eq!(double.journal("loaded").len(), 1);
    drop(together);
    assert_eq!(double.journal("violation"), [""; 0]);
}

fn prefill(sequence: &mut SingleSequence<NativeDecoder>, tokens: usize) -> Vec<f32> {
    sequence.rollback(0);
    sequence.state.usage = DeviceUsage::default();
    sequence.forward(Batch::Tokens(&ids(tokens)), LogitsRequest::All, &CancelToken::default()).unwrap().to_vec()
}

/// Returns the logits and the double, once the helper has ended.
fn prefill_without(model: &Seeded, script: &str, off: &[Way]) -> (Vec<f32>, DeviceUsage, Double) {
    let double = Double::new("rknn", script);
    let [mut sequence] = on_wrapped_npu(&double, [load(model)], off, |backend| backend);
    let (logits, usage) = (prefill(&mut sequence, 300), sequence.state.usage.clone());
    drop(sequence);
    assert_eq!(double.journal("violation"), [""; 0], "{script}");
    (logits, usage, double)
}

#[test]
fn no_way_but_attention_changes_a_bit_of_the_logits() {
    let plain = [Way::SharedBuffers, Way::KeptBindings, Way::Fusion, Way::Polling];
    for model in [Seeded::llama(), Seeded::qwen3moe()] {
        assert!(prefill_without(&model, "", &[]).0 == prefill_without(&model, "", &plain).0);
    }
}

#[test]
fn an_npu_that_fails_at_f16_keeps_the_matmuls_and_leaves_attention_to_the_cpu() {
    let model = Seeded::llama();
    let (expected, ..) = prefill_without(&model, "", &[Way::Attention]);
    let (healthy, _, double) = prefill_without(&model, "", &[]);
    assert!(healthy != expected && double.journal("f16_runs")[0].parse::<usize>().unwrap() > KNOWN_ANSWER_RUNS);

    let in_service = format!("wrong_f16={}..", KNOWN_ANSWER_RUNS + 1);
    for (script, is_fallback) in
        [("no_f16", false), ("abort_f16=1", false), ("wrong_f16=20", false), (&in_service, true)]
    {
        let (logits, found, _) = prefill_without(&model, script, &[]);
        assert!(logits == expected, "{script}");
        assert_eq!(found, usage(is_fallback), "{script}");
    }
}

/// Two ops of six blocks, with two runs for each.
const KNOWN_ANSWER_RUNS: usize = 24;

#[test]
fn one_wrong_attention_result_costs_that_op_alone() {
    let model = Seeded::llama();
    let (healthy, ..) = prefill_without(&model, "", &[]);
    // Among the first op's scores, and among its values.
    for run in [1, 7] {
        let double = Double::new("rknn", &format!("wrong_f16={}", KNOWN_ANSWER_RUNS + run));
        let [mut sequence] = on_npu(&double, [load(&model)]);
        assert!(error(&healthy, &prefill(&mut sequence, 300)) < 2.0 * BYTE_ERROR);
        assert_eq!(sequence.state.usage, usage(true));
        assert!(prefill(&mut sequence, 300) == healthy);
        assert_eq!(sequence.state.usage, usage(false));
    }
}

/// Holds each row that the NPU computes against the CPU's, for the same input.
struct Audit {
    npu: Box<dyn MatmulBackend>,
    /// If set, the model gets the CPU's row instead, with random noise as large as the NPU's error was.
    noise: Option<fastrand::Rng>,
}

impl MatmulBackend for Audit {
    fn register(&mut self, weights: &Catalogue) {
        self.npu.register(weights);
    }

    fn begin_batch(&mut self) {
        self.npu.begin_batch();
    }

    fn takes(&self, tokens: usize) -> bool {
        self.npu.takes(tokens)
    }

    fn matmul(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        matmuls: &mut [(&Weight, &mut [f32])],
        usage: &mut DeviceUsage,
    ) -> u64 {
        let done = self.npu.matmul(lease, input, matmuls, usage);
        for (_, (weight, found)) in matmuls.iter_mut().enumerate().filter(|(index, _)| done >> index & 1 == 1) {
            let mut exact = vec![0.0; input.tokens() * weight.rows()];
            Linear::new(input.width()).apply(lease, *input, &mut [(*weight, &mut exact[..])]);
            for (exact, found) in exact.chunks(weight.rows()).zip(found.chunks_mut(weight.rows())) {
                assert!(
                    exact == found || error(exact, found) < BYTE_ERROR,
                    "{}: {}",
                    weight.name(),
                    error(exact, found)
                );
                if let Some(rng) = &mut self.noise {
                    let mut errors: Vec<f32> = found.iter().zip(exact).map(|(found, exact)| found - exact).collect();
                    rng.shuffle(&mut errors);
                    for ((found, exact), error) in found.iter_mut().zip(exact).zip(errors) {
                        *found = if rng.bool() { exact + error } else { exact - error };
                    }
                }
            }
        }
        done
    }
}

/// The seeded models have sharp attention and close choices of experts, so a few tokens' logits end up far from the CPU's.
/// This shows that the models cause that, and no matmul.
#[test]
fn every_matmul_of_every_architecture_is_within_rounding_and_harms_logits_no_more_than_noise_does() {
    const TOKENS: usize = 140;
    let logits = |mut sequence: SingleSequence<NativeDecoder>| {
        let logits = sequence.forward(Batch::Tokens(&ids(TOKENS)), LogitsRequest::All, &CancelToken::default());
        logits.unwrap().to_vec()
    };
    for (name, model) in Seeded::all() {
        let exact = logits(on_cpu(load(&model)));
        let median_error = |seed: Option<u64>| {
            let double = Double::new("rknn", "");
            let audit =
                |npu| Box::new(Audit { npu, noise: seed.map(fastrand::Rng::with_seed) }) as Box<dyn MatmulBackend>;
            let [sequence] = on_wrapped_npu(&double, [load(&model)], &[Way::Fusion, Way::Attention], audit);
            let found = logits(sequence);
            let rows = exact.chunks(VOCABULARY).zip(found.chunks(VOCABULARY));
            let mut errors: Vec<f32> = rows.map(|(exact, found)| error(exact, found)).collect();
            errors.sort_by(f32::total_cmp);
            println!("{name}, noise {seed:?}: median {}, worst {}", errors[TOKENS / 2], errors[TOKENS - 1]);
            errors[TOKENS / 2]
        };
        let (rounded, noisy) = (median_error(None), median_error(Some(0)));
        assert!(rounded > 0.0 && rounded < 1.5 * noisy, "{name}: {rounded} {noisy}");
    }
}
