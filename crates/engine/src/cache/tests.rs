use std::fs;
use std::path::PathBuf;

use promptd_fixtures::seeded::Seeded;
use promptd_gguf::Gguf;
use promptd_kernels::Pool;
use promptd_kernels::simd::Isa;
use promptd_model::native::{KvType, Model};
use promptd_model::{Batch, LogitsRequest, SequenceInput};
use tempfile::TempDir;

use super::*;
use crate::Caller;
use crate::context::Context;

const CONTEXT: usize = 2048;
const PLENTY: u64 = 1 << 30;
/// Of [`Seeded::llama`].
const TOKEN_BYTES: u64 = 2 * 2 * (2 * 16 * 2 + 8);

struct Rig(TempDir);

/// The parts of a model that the cache deals with.
struct Loaded {
    decoder: Box<dyn Decoder>,
    context: Context,
    cache: Option<PrefixCache>,
}

impl Loaded {
    fn forward(&mut self, ids: &[u32]) -> Vec<f32> {
        let (state, cancel) = (self.context.extend(ids), &CancelToken::default());
        let mut input = SequenceInput { state, batch: Batch::Tokens(ids), logits: LogitsRequest::Last, cancel };
        self.decoder.forward_one(&mut input).unwrap();
        self.context.logits().to_vec()
    }

    fn save(&mut self) {
        self.cache.as_mut().unwrap().save();
    }
}

impl Rig {
    fn new(model: &Seeded) -> Self {
        let folder = TempDir::new().unwrap();
        model.builder.write(folder.path().join("model.gguf"));
        Self(folder)
    }

    fn plain(&self) -> Loaded {
        let model = Model::load(&Gguf::open(&self.0.path().join("model.gguf")).unwrap()).unwrap();
        let decoder = Box::new(model.start(CONTEXT, KvType::F16, Pool::for_tests(1, Isa::best())));
        Loaded { context: Context::new(&*decoder), decoder, cache: None }
    }

    /// As after a restart.
    fn start(&self, memory: u64, disk: u64, key: u128) -> Loaded {
        let mut cache = PrefixCache::new(memory, DiskCache::open(self.0.path().join("prompts"), disk), key);
        cache.finish_io();
        Loaded { cache: Some(cache), ..self.plain() }
    }

    fn files(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.0.path().join("prompts")).into_iter().flatten().map(|it| it.unwrap().path());
        paths.filter(|path| !path.ends_with("allowance.json")).collect()
    }
}

/// A system text that is its room's own from the fifth token on, and a question of ten.
fn prompt(room: u64, len: usize, question: u64) -> Vec<u32> {
    let random = |seed, len| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..len).map(move |_| random.u32(..256))
    };
    (0..4).chain(random(room, len - 4)).chain(random(1000 + question, 10)).collect()
}

/// The tokens that were cached, and the logits.
fn ask(loaded: &mut Loaded, ids: &[u32]) -> (usize, Vec<f32>) {
    ask_as(loaded, 0, ids, ids.len() - 10)
}

fn ask_as(loaded: &mut Loaded, user: u32, ids: &[u32], preamble: usize) -> (usize, Vec<f32>) {
    let prompt = Scoped { ids, scope: Scope::new(&Caller::User(user), preamble) };
    let cached = loaded.context.resume(prompt, loaded.cache.as_mut(), &*loaded.decoder, &CancelToken::default());
    if let (Some(cache), Some(own)) = (&mut loaded.cache, loaded.context.state.kv.snapshot()) {
        let growth = own.growth(ids.len() + 1);
        cache.make_room(&[own], growth);
    }
    let logits = loaded.forward(&ids[cached..]);
    if let Some(cache) = &mut loaded.cache {
        loaded.context.save_to(cache, ids.len(), cached);
    }
    (cached, logits)
}

#[test]
fn another_caller_gets_whole_blocks_of_the_system_text_and_nothing_of_a_conversation() {
    for (name, model) in Seeded::all() {
        let (rig, secret) = (Rig::new(&model), prompt(1, 400, 0));
        let mut loaded = rig.start(PLENTY, PLENTY, 1);
        ask_as(&mut loaded, 1, &secret, 150);
        ask_as(&mut loaded, 1, &prompt(1, 400, 1), 150);
        for user in 2..6 {
            if user == 4 {
                loaded.save();
                loaded = rig.start(PLENTY, PLENTY, 1);
            }
            // The last passes its guess off as system text.
            let (cached, logits) = ask_as(&mut loaded, user, &secret, if user == 5 { 400 } else { 150 });
            // A saved state with window or recurrent layers can go back to only two places.
            assert!(cached == 128 || user == 4 && cached == 0 && name != "llama", "{name}: {cached} for {user}");
            assert!(logits == ask(&mut rig.plain(), &secret).1, "{name} for {user}");
        }
        assert_eq!(ask_as(&mut loaded, 1, &prompt(1, 400, 2), 150).0, 400, "{name}");
    }
}

#[test]
fn a_decoder_with_no_cache_keeps_callers_apart_too() {
    let (mut loaded, ids) = (Rig::new(&Seeded::llama()).plain(), prompt(1, 200, 0));
    assert_eq!([1, 1, 2, 2].map(|user| ask_as(&mut loaded, user, &ids, 100).0), [0, 209, 64, 209]);
}

#[test]
fn what_only_one_request_said_leaves_no_trace_on_the_disk() {
    for (name, model) in Seeded::all() {
        let saved = |question| {
            let rig = Rig::new(&model);
            let mut loaded = rig.start(PLENTY, PLENTY, 1);
            // The second is a retry.
            (0..2).for_each(|_| drop(ask(&mut loaded, &prompt(1, 150, question))));
            loaded.save();
            Vec::from_iter(rig.files().iter().map(|path| fs::read(path).unwrap()))
        };
        assert!(saved(1).len() == 1 && saved(1) == saved(2), "{name}");
    }
}

#[test]
fn rooms_that_take_turns_stay_warm_across_a_restart_and_get_the_same_logits() {
    for (name, model) in Seeded::all() {
        let rig = Rig::new(&model);
        let mut loaded = rig.start(PLENTY, PLENTY, 1);
        for (question, room) in (0..).zip([1, 2, 1, 2, 1, 2]) {
            if question == 4 {
                loaded.save();
                loaded = rig.start(PLENTY, PLENTY, 1);
            }
            let ids = prompt(room, 150, question);
            let (cached, logits) = ask(&mut loaded, &ids);
            assert!(if question < 2 { cached <= 4 } else { cached == 150 }, "{name}: {cached} for {question}");
            assert!(logits == ask(&mut rig.plain(), &ids).1, "{name} for {question}");
        }
    }
}

#[test]
fn the_least_recent_prompt_makes_room_and_a_common_start_counts_once() {
    let rig = Rig::new(&Seeded::llama());
    let mut loaded = rig.start(1400 * TOKEN_BYTES, 0, 1);
    let turns = [(1, 0), (2, 4), (1, 500), (1, 500), (2, 500), (1, 500), (3, 4), (1, 500), (2, 4)];
    for (question, (room, expected)) in (0..).zip(turns) {
        assert_eq!(ask(&mut loaded, &prompt(room, 500, question)).0, expected, "question {question}");
    }
}

#[test]
fn many_short_prompts_do_not_push_out_a_long_one() {
    let rig = Rig::new(&Seeded::llama());
    let mut loaded = rig.start(PLENTY, 0, 1);
    ask(&mut loaded, &prompt(1, 500, 0));
    (0..100).for_each(|question| drop(ask(&mut loaded, &prompt(2, 20, question))));
    assert_eq!(ask(&mut loaded, &prompt(1, 500, 1)).0, 500);
    assert_eq!(ask(&mut loaded, &prompt(2, 20, 0)).0, 20);
}

#[test]
fn only_a_start_that_came_twice_is_written_before_the_end_and_only_once() {
    let rig = Rig::new(&Seeded::llama());
    let mut loaded = rig.start(PLENTY, PLENTY, 1);
    for (room, question) in [(1, 0), (2, 0), (1, 1)] {
        ask(&mut loaded, &prompt(room, 500, question));
    }
    let is_whole = |path: &PathBuf| path.extension().unwrap() == "prompt";
    let look = |_| {
        thread::sleep(std::time::Duration::from_millis(10));
        rig.files().into_iter().find(is_whole)
    };
    let first = (0..6000).find_map(look).unwrap();
    assert_eq!(ask(&mut rig.start(PLENTY, PLENTY, 1), &prompt(1, 500, 9)).0, 500);
    assert_eq!(rig.files().len(), 1);
    (2..9).for_each(|question| drop(ask(&mut loaded, &prompt(1, 500, question))));
    loaded.save();
    assert!(rig.files().len() == 2 && first.exists());
}

#[test]
fn a_damaged_file_or_that_of_another_model_is_a_miss() {
    let (rig, ids, mut random) = (Rig::new(&Seeded::llama()), prompt(1, 100, 0), fastrand::Rng::with_seed(1));
    let mut loaded = rig.start(PLENTY, PLENTY, 1);
    let cold = ask(&mut loaded, &ids);
    loaded.save();
    let path = rig.files().remove(0);
    let whole = fs::read(&path).unwrap();
    assert!(ask(&mut rig.start(PLENTY, PLENTY, 2), &ids) == cold);
    assert_eq!(ask(&mut rig.start(PLENTY, PLENTY, 1), &ids).0, 100);
    for trial in 0..60 {
        let (mut damaged, at) = (whole.clone(), random.usize(..if trial < 30 { 800 } else { whole.len() }));
        if trial % 3 == 0 {
            damaged.truncate(at);
        } else {
            damaged[at] ^= 1 << random.u8(..8);
        }
        fs::write(&path, damaged).unwrap();
        assert!(ask(&mut rig.start(PLENTY, PLENTY, 1), &ids) == cold, "at {at}");
    }
    fs::write(path.with_added_extension("promptd-part"), &whole).unwrap();
    rig.start(PLENTY, 0, 1);
    assert_eq!(rig.files(), [] as [PathBuf; 0]);
}

#[test]
fn the_disk_holds_the_latest_that_fit_and_a_day_has_only_so_many_writes() {
    let (rig, disk) = (Rig::new(&Seeded::llama()), 1200 * TOKEN_BYTES);
    let run = |rooms: &[u64]| {
        let mut loaded = rig.start(PLENTY, disk, 1);
        rooms.iter().for_each(|&room| drop(ask(&mut loaded, &prompt(room, 500, 0))));
        loaded.save();
        assert!(rig.files().iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() <= disk);
        (1..8).filter(|&room| ask(&mut rig.start(PLENTY, disk, 1), &prompt(room, 500, 0)).0 == 500).collect::<Vec<_>>()
    };
    assert_eq!(run(&[1, 2, 3]), [2, 3]);
    assert_eq!(run(&[2, 4]), [2, 4]);
    assert_eq!(run(&[5]), [4, 5]);
    assert_eq!(run(&[6]), [4, 5]);
}

#[test]
fn a_rewind_takes_back_many_batches_in_every_architecture() {
    for (name, model) in Seeded::all() {
        let (rig, ids) = (Rig::new(&model), prompt(1, 150, 0));
        let mut loaded = rig.plain();
        ask(&mut loaded, &ids[..158]);
        loaded.forward(&ids[158..159]);
        let checkpoint = loaded.context.checkpoint();
        for id in 0..32 {
            loaded.forward(&[id]);
        }
        loaded.context.rewind(&checkpoint);
        assert_eq!(loaded.context.tokens(), &ids[..159], "{name}");
        assert!(loaded.forward(&ids[159..]) == ask(&mut rig.plain(), &ids).1, "{name}");
    }
}
