//! The decoder, the helper and both bindings, against the doubles and an independent reference.

mod caches;
mod counts;
mod faults;
mod vision;

use std::path::Path;
use std::time::Duration;

use promptd_board::Board;
use promptd_config_reader::Document;
use promptd_fixtures::axera::{Tiny, soc_double};
use promptd_fixtures::double::Double;
use promptd_model::{Batch, SingleSequence};
use promptd_npu::{Host, Program};
use tempfile::TempDir;

use super::*;
use crate::{Libraries, Npu, Npus, Site};

const CARD: Npu = Npu::CardIndex(0);
const BOTH: [Npu; 2] = [CARD, Npu::Soc];

/// Both libraries and two cards together, each in both ways.
fn targets() -> impl Iterator<Item = (Npus, Way)> + Clone {
    let all = [CARD.into(), Npu::Soc.into(), Npus::new(&[CARD, Npu::CardIndex(1)]).unwrap()];
    all.into_iter().flat_map(|npus| [(npus, Way::Shortcuts), (npus, Way::Plain)])
}

/// The error's norm over the logits' norm, for the worst row. The graphs round every layer's output and cache to
/// bf16, which is within 0.4% a value, and the reference does not.
const TOLERANCE: f32 = 0.015;

/// A double, and a folder for it to run.
struct Rig {
    double: Double,
    folder: TempDir,
    settings: Settings,
    way: Way,
}

impl Rig {
    fn new(device: Npu, script: &str, tiny: &Tiny) -> Self {
        Self::of_folder(device, script, |folder| tiny.write(folder))
    }

    /// With room for every cache. The double holds the plain way to the vendor's.
    fn on((npus, way): (Npus, Way), tiny: &Tiny) -> Self {
        let script = if way == Way::Plain { "buses=3,129 plain" } else { "buses=3,129" };
        let rig = Self { way, ..Self::of_folder(npus, script, |folder| tiny.write(folder)) };
        rig.show_soc_memory(1 << 20);
        rig
    }

    fn show_soc_memory(&self, free_kib: u64) {
        let proc = self.double.library().with_file_name("proc/ax_proc");
        std::fs::create_dir_all(&proc).unwrap();
        let usage =
            format!("---CMM_USE_INFO:\n total size=4194304KB(4096MB),used=0KB(0MB + 0KB),remain={free_kib}KB(..)\n");
        std::fs::write(proc.join("mem_cmm_info"), usage).unwrap();
    }

    fn of_folder(device: impl Into<Npus>, script: &str, write: impl FnOnce(&Path)) -> Self {
        let device = device.into();
        let double = if device[0] == Npu::Soc { soc_double(script) } else { Double::new("axcl", script) };
        let (folder, home) = (tempfile::tempdir().unwrap(), double.library().with_file_name(""));
        write(folder.path());
        let document = Document::parse(&home.join("promptd.toml"), "sysroot = '.'").unwrap();
        let board = Board::probe(&document.read(promptd_board::Settings::read).unwrap().0).unwrap();
        let host = Host { program: Program::test_binary("decoder::tests::helper"), runtime_dir: home.clone() };
        let site =
            Site::new(Libraries { axcl: double.library(), soc_folder: home, ..Libraries::default() }, host, &board);
        let settings = Settings { stall: Duration::from_secs(60), ..Settings::new(device, &site) };
        Self { double, folder, way: settings.way(), settings }
    }

    fn load(&self) -> Result<SingleSequence<AxeraDecoder>, Error> {
        let folder = Folder::open(self.folder.path()).unwrap();
        let decoder = AxeraDecoder::load(&self.settings, &folder, self.way, None, &pool(), &CancelToken::default())?;
        Ok(SingleSequence::new(Box::new(decoder)))
    }

    /// No rule was broken, and every helper that took the NPU has released it in order.
    #[track_caller]
    fn assert_clean(&self) {
        assert_eq!(self.double.journal("violation"), [""; 0]);
        assert!(self.double.journal("exit").len() >= self.double.journal("owner").len());
    }
}

#[test]
#[ignore = "it is the helper process of the other tests"]
fn helper() {
    Program::serve_if_test_helper();
}

fn pool() -> Arc<Pool> {
    Pool::new(&Board::probe(&promptd_board::Settings::AUTO).unwrap().cpus()[..1]).unwrap()
}

fn tokens(seed: u64, count: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.u32(..Tiny::vocabulary() as u32)).collect()
}

fn forward(
    decoder: &mut SingleSequence<AxeraDecoder>,
    tokens: &[u32],
    wanted: LogitsRequest,
) -> Result<Vec<f32>, DecodeError> {
    decoder.forward(Batch::Tokens(tokens), wanted, &CancelToken::default()).map(Vec::from)
}

fn worst_error(logits: &[f32], expected: &[Vec<f32>]) -> f32 {
    assert_eq!(logits.len(), expected.len() * expected[0].len());
    let error = |(row, expected): (&[f32], &Vec<f32>)| {
        let squares: f32 = row.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
        (squares / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
    };
    logits.chunks(expected[0].len()).zip(expected).map(error).fold(0.0, f32::max)
}

const MODELS: [Tiny; 4] = [Tiny::PLAIN, Tiny::SLIDING, Tiny::SHARED, Tiny::LINEAR];

#[test]
fn every_kind_of_model_matches_the_reference_across_chunks_and_groups() {
    // The prefill groups start at 0, 64 and 192 and take 64 tokens. The decode groups end at 96, 192 and 320.
    let plans: [&[usize]; 4] = [&[320], &[1; 320], &[63, 2, 30, 1, 1, 94, 1, 1, 63, 64], &[64, 65, 5, 186]];
    let tokens = tokens(1, 320);
    for tiny in MODELS {
        let expected = tiny.logits(&tokens);
        for (device, way) in targets() {
            let rig = Rig::on((device, way), &tiny);
            let mut decoder = rig.load().unwrap();
            assert_eq!(decoder.decoder.limits(), Limits { context: 320, prompt: 256, vocabulary: Tiny::vocabulary() });
            for plan in plans {
                assert_eq!(decoder.rollback(0), 0);
                let mut rest = &tokens[..];
                let step = |&count: &usize| {
                    forward(&mut decoder, rest.split_off(..count).unwrap(), LogitsRequest::All).unwrap()
                };
                let error = worst_error(&plan.iter().flat_map(step).collect::<Vec<_>>(), &expected);
                assert!(error < TOLERANCE, "{} on {device}, {way:?}, in steps of {plan:?}: {error}", tiny.layers);
            }
            let full = forward(&mut decoder, &[0], LogitsRequest::Last);
            assert_eq!(full, Err(DecodeError::ContextFull { needed: 321, context: 320 }));
            assert_eq!(decoder.state.usage.npu, Some(device.to_string().into()));
            drop(decoder);
            rig.assert_clean();
        }
    }
}

#[test]
fn the_tolerance_would_show_a_window_or_a_source_that_is_off_by_one() {
    let tokens = tokens(1, 100);
    for (tiny, wrong) in
        [(Tiny::SLIDING, Tiny { window: 25, ..Tiny::SLIDING }), (Tiny::SHARED, Tiny { shared: 4, ..Tiny::SHARED })]
    {
        assert!(worst_error(&wrong.logits(&tokens).concat(), &tiny.logits(&tokens)) > 5.0 * TOLERANCE);
    }
}

#[test]
fn a_prefix_is_reused_as_far_as_the_layers_allow() {
    for (tiny, (device, way)) in MODELS.iter().flat_map(|tiny| targets().map(move |target| (tiny, target))) {
        let rig = Rig::on((device, way), tiny);
        let mut decoder = rig.load().unwrap();
        let mut past = tokens(2, 200);
        assert_eq!(forward(&mut decoder, &past[..150], LogitsRequest::None).unwrap(), [0.0; 0]);
        past[150..].iter().for_each(|&token| drop(forward(&mut decoder, &[token], LogitsRequest::Last).unwrap()));
        assert_eq!(decoder.rollback(usize::MAX), 200);

        // A recurrent state can go back only to the end of one of the last four chunks.
        for (keep, snapshot) in [(170, 150), (140, 128), (100, 0)] {
            let kept = decoder.rollback(keep);
            assert_eq!(kept, if tiny.layers.contains('l') { snapshot } else { keep });
            past.splice(kept.., tokens(keep as u64, 70));
            let logits = forward(&mut decoder, &past[kept..], LogitsRequest::Last).unwrap();
            let error = worst_error(&logits, &tiny.logits(&past)[past.len() - 1..]);
            assert!(error < TOLERANCE, "{} on {device}, {way:?}, from {kept}: {error}", tiny.layers);
        }
        drop(decoder);
        rig.assert_clean();
    }
}

#[test]
fn builds_with_other_groups_give_the_same_logits() {
    let tokens = tokens(3, 90);
    let builds = [
        ("histories=", 320),
        ("chunk=16", 320),
        ("capacities=100 histories=0,64", 100),
        ("chunk=128 histories=0", 128),
    ];
    for (words, prompt) in builds {
        let tiny = Tiny { words, ..Tiny::SHARED };
        for device in BOTH {
            let rig = Rig::new(device, "", &tiny);
            let mut decoder = rig.load().unwrap();
            assert_eq!(decoder.decoder.limits().prompt, prompt, "{words}");
            let error =
                worst_error(&forward(&mut decoder, &tokens, LogitsRequest::All).unwrap(), &tiny.logits(&tokens));
            assert!(error < TOLERANCE, "{words} on {device}: {error}");
            drop(decoder);
            rig.assert_clean();
        }
    }
}

#[test]
fn a_cancelled_chunk_stops_between_layers_and_leaves_no_trace() {
    for (tiny, way) in [(Tiny::SHARED, Way::Shortcuts), (Tiny::LINEAR, Way::Shortcuts), (Tiny::LINEAR, Way::Plain)] {
        let (rig, tokens) = (Rig { way, ..Rig::new(CARD, "run_ms=100", &tiny) }, tokens(4, 100));
        let mut decoder = rig.load().unwrap();
        forward(&mut decoder, &tokens[..50], LogitsRequest::None).unwrap();
        let cancel = CancelToken::default();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while cancel.steps() < 3 {
                    std::thread::sleep(Duration::from_millis(1));
                }
                cancel.cancel();
            });
            assert_eq!(
                decoder.forward(Batch::Tokens(&[7; 50]), LogitsRequest::All, &cancel),
                Err(DecodeError::Cancelled)
            );
        });
        assert_eq!(decoder.rollback(usize::MAX), 50);
        let logits = forward(&mut decoder, &tokens[50..], LogitsRequest::Last).unwrap();
        assert!(worst_error(&logits, &tiny.logits(&tokens)[99..]) < TOLERANCE);
    }
}

#[test]
fn each_layer_takes_its_own_smallest_group() {
    let (rig, tokens) = (Rig::new(CARD, "", &Tiny::PLAIN), tokens(5, 200));
    let other = tempfile::tempdir().unwrap();
    Tiny { words: "capacities=150,250 histories=0,128", ..Tiny::PLAIN }.write(other.path());
    std::fs::copy(other.path().join("tiny_l1.axmodel"), rig.folder.path().join("tiny_l1.axmodel")).unwrap();
    let mut decoder = rig.load().unwrap();
    let CompiledShapes { histories, capacities, .. } = decoder.decoder.compiled_shapes();
    assert_eq!((&histories[..], &capacities[..]), (&[0, 64, 128][..], &[96, 150, 192, 250][..]));
    let logits = forward(&mut decoder, &tokens, LogitsRequest::All).unwrap();
    assert!(worst_error(&logits, &Tiny::PLAIN.logits(&tokens)) < TOLERANCE);
}
