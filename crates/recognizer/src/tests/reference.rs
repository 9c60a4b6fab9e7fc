//! Both architectures against transformers, from their safetensors on, and on the double of Rockchip's NPU.

use std::path::Path;

use promptd_board::Board;
use promptd_fixtures::double::Double;
use promptd_model::DeviceUsage;
use promptd_npu::{Host, Program};
use promptd_rknn::{Choices, Device, OffloadMode, Options, Target, Tenant};
use serde_json::Value;

use super::*;

/// The reference is in f32. Ours keeps only Parakeet's position keys in halves, which round by 2⁻¹¹.
const F16_ERROR: f32 = 0.001;

/// Rounding both operands of a matmul to int8 errs by up to 1.5%. A frame passes through 12 to 18 of them, whose errors
/// add like noise.
const BYTE_ERROR: f32 = 0.06;

/// A line of a file in `tests/logits/`.
struct Case(Value);

impl Case {
    fn all(model: &str) -> Vec<Self> {
        let lines = fs::read_to_string(format!("../../tests/logits/{model}.jsonl")).unwrap();
        let cases = Vec::from_iter(lines.lines().map(|line| Self(serde_json::from_str(line).unwrap())));
        assert!(cases.len() >= 2, "{model}");
        cases
    }

    fn run(&self, recognizer: &mut Recognizer) -> Trace {
        let hints = Hints { language: self.0["language"].as_str(), prompt: self.0["prompt"].as_str() };
        recognizer.trace(&babble(self.0["seconds"].as_f64().unwrap()), hints, &CancelToken::default()).unwrap()
    }

    fn tokens(&self) -> Vec<u32> {
        serde_json::from_value(self.0["tokens"].clone()).unwrap()
    }

    /// The largest relative error among the starts of the frames that it keeps.
    fn error(&self, trace: &Trace) -> f32 {
        assert_eq!(self.0["values"], trace.encoded.len());
        let frames: Vec<(usize, Vec<f32>)> = serde_json::from_value(self.0["frames"].clone()).unwrap();
        let error = |(start, exact): (usize, Vec<f32>)| {
            let squares = exact.iter().zip(&trace.encoded[start..]).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
            (squares / exact.iter().map(|value| value * value).sum::<f32>()).sqrt()
        };
        frames.into_iter().map(error).reduce(f32::max).unwrap()
    }
}

#[test]
fn encoder_outputs_and_tokens_match_those_of_transformers() {
    for (name, checkpoint) in seeded() {
        let [mut exact, mut rounded] = [Quant::F16, Quant::Q8_0].map(|quant| import(&checkpoint, quant).start(pool()));
        for case in Case::all(name) {
            let trace = case.run(&mut exact);
            assert!(case.error(&trace) < F16_ERROR, "{name}: {}", case.error(&trace));
            assert_eq!(trace.tokens, case.tokens(), "{name}");
            let error = case.error(&case.run(&mut rounded));
            assert!(error < BYTE_ERROR, "{name} in Q8_0: {error}");
        }
    }
}

#[test]
fn neither_threads_nor_earlier_requests_change_a_bit() {
    for (name, checkpoint) in seeded() {
        let cases = Case::all(name);
        let mut fresh = import(&checkpoint, Quant::Q4_0).start(Pool::for_tests(1, Isa::best()));
        let mut used = import(&checkpoint, Quant::Q4_0).start(Pool::for_tests(3, Isa::best()));
        cases[1].run(&mut used);
        let [fresh, used] = [&mut fresh, &mut used].map(|recognizer| cases[0].run(recognizer));
        assert!(fresh.encoded == used.encoded && fresh.tokens == used.tokens, "{name}");
    }
}

#[test]
#[ignore = "it is the helper process of the other tests"]
fn helper() {
    Program::serve_if_test_helper();
}

fn on_npu(double: &Double, model: Model) -> Recognizer {
    let (library, ways) = (double.library(), Choices::new(|_| Some(true)));
    let runtime_dir = library.parent().map(Path::to_owned).unwrap();
    let options =
        Options { library, cores: Some(vec![0, 1, 2]), offload: OffloadMode::Prefill, ways, iommu_domains: 1 };
    let host = Host { program: Program::test_binary("tests::reference::helper"), runtime_dir };
    let device = Device::new();
    let tenant =
        Tenant::new("test", Target::new(&options, &host, &Board::probe(&promptd_board::Settings::AUTO).unwrap()));
    let mut recognizer = model.start(pool());
    recognizer.use_backend(device.backend(&tenant));
    device.start(pool());
    tenant.monitor().settled();
    recognizer
}

#[test]
fn encoders_match_on_the_npu_and_when_it_fails_under_them() {
    let [parakeet, _, whisper] = seeded();
    for (name, checkpoint) in [parakeet, whisper] {
        let case = &Case::all(name)[1];
        let run = |script: &str| {
            let double = Double::new("rknn", script);
            let trace = case.run(&mut on_npu(&double, import(&checkpoint, Quant::F16)));
            assert!(case.error(&trace) < BYTE_ERROR, "{name} with {script:?}: {}", case.error(&trace));
            assert_eq!(double.journal("violation"), [""; 0]);
            assert_eq!(trace.usage, DeviceUsage { npu: Some("rknpu".into()), fallback: !script.is_empty() }, "{name}");
            double
        };
        // The request's last matmuls.
        let runs: usize = run("").journal("runs").last().unwrap().parse().unwrap();
        run(&format!("wrong={}..", runs - 20));
    }
}

/// For `scripts/tool oracle`.
#[test]
#[ignore = "it only writes files"]
fn export_seeded_recognizers() {
    let Some(folder) = std::env::var_os("SEEDED_MODELS") else { return };
    let folder = Path::new(&folder).join("speech");
    seeded().iter().for_each(|(name, checkpoint)| checkpoint.write(&folder.join(name)));
    fs::write(folder.join("babble.f32"), Vec::from_iter(babble(30.0).into_iter().flat_map(f32::to_le_bytes))).unwrap();
}
