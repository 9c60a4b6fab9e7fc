//! Sequences that are stepped together.

use std::time::Instant;

use promptd_fixtures::seeded::Seeded;
use promptd_kernels::Pool;
use promptd_kernels::simd::Isa;
use promptd_model::Snapshot;
use promptd_model::native::{self, KvType, NativeDecoder};
use serde_json::{Value, json};

use super::*;

const CONTEXT: usize = 768;
/// The decoder panics on a prompt with this text.
const POISON: &str = "poison";

/// What reached a decoder.
#[derive(Default)]
struct Counts {
    tokens: usize,
    most_together: usize,
}

/// Ends every time slice after one layer of a prompt, as a large model's does.
struct Slow(NativeDecoder, Arc<Mutex<Counts>>);

impl Decoder for Slow {
    fn limits(&self) -> Limits {
        self.0.limits()
    }

    fn new_kv_state(&self) -> Box<dyn KvState> {
        self.0.new_kv_state()
    }

    fn max_draft(&self) -> usize {
        self.0.max_draft()
    }

    fn forward_one(&mut self, input: &mut SequenceInput<'_>) -> Result<(), DecodeError> {
        self.0.forward_one(input)
    }

    fn forward(&mut self, inputs: &mut [SequenceInput<'_>]) -> Vec<Result<(), DecodeError>> {
        let held = |inputs: &[SequenceInput]| inputs.iter().map(|input| input.state.kv.n_past()).sum::<usize>();
        let before = held(inputs);
        for input in inputs.iter().filter(|input| input.batch.ids().len() > 16) {
            assert!(
                !input
                    .batch
                    .ids()
                    .windows(POISON.len())
                    .any(|ids| ids.iter().copied().eq(POISON.bytes().map(u32::from)))
            );
            input.cancel.set_slice_end(Some(Instant::now()));
        }
        let results = self.0.forward(inputs);
        let counts = &mut *self.1.lock().unwrap();
        counts.tokens += held(inputs) - before;
        counts.most_together = counts.most_together.max(inputs.len());
        results
    }
}

struct Rig {
    chat: ChatModel,
    counts: Arc<Mutex<Counts>>,
    memory: u64,
    _folder: tempfile::TempDir,
}

impl Rig {
    /// It has the memory for that many full contexts.
    fn new(model: &Seeded, contexts: f64) -> Self {
        let folder = tempfile::tempdir().unwrap();
        model.builder.write(folder.path().join("model.gguf"));
        let gguf = Gguf::open(&folder.path().join("model.gguf")).unwrap();
        let model = native::Model::load(&gguf).unwrap();
        let memory = (model.state_bytes(CONTEXT, KvType::F16) as f64 * contexts) as u64;
        let counts = Arc::default();
        let decoder = Slow(model.start(CONTEXT, KvType::F16, Pool::for_tests(1, Isa::best())), Arc::clone(&counts));
        let mut chat = ChatModel::new(Tokenizer::from_gguf(&gguf).unwrap(), Some(CHATML), Box::new(decoder)).unwrap();
        chat.use_prefix_cache(PrefixCache::new(memory, DiskCache::open(folder.path().join("prompts"), 0), 0));
        Self { chat, counts, memory, _folder: folder }
    }

    /// Steps them all to their ends. `before_step` may interfere.
    fn together(
        &mut self,
        works: &[Work],
        mut before_step: impl FnMut(&[ChatSequence]),
    ) -> Vec<Result<Completion, Error>> {
        let mut sequences =
            Vec::from_iter(works.iter().map(|work| self.chat.start(work.clone()).downcast::<ChatSequence>()));
        for step in 0.. {
            assert!(step < 20_000, "they make no progress");
            if sequences.iter().all(Sequence::is_finished) {
                break;
            }
            before_step(&sequences);
            self.chat.step(&mut Vec::from_iter(sequences.iter_mut().map(|it| it as &mut dyn Sequence)));
        }
        let completion = |finished: Finished| finished.output.into_completion();
        sequences.into_iter().map(|sequence| self.chat.finish(Box::new(sequence)).map(completion)).collect()
    }

    /// Each from a cold start.
    fn alone(&mut self, works: &[Work]) -> Vec<Answer> {
        let mut cold = |work: &Work| {
            let outcome = self.together(std::slice::from_ref(work), |_| {});
            self.chat.reset();
            outcome
        };
        let all = answers(works.iter().flat_map(&mut cold).collect());
        *self.counts.lock().unwrap() = Counts::default();
        all
    }
}

type Answer = Result<(String, usize, FinishReason), ErrorKind>;

fn answers(outcomes: Vec<Result<Completion, Error>>) -> Vec<Answer> {
    let answer = |made: Completion| (made.text, made.completion_tokens, made.finish_reason);
    outcomes.into_iter().map(|outcome| outcome.map(answer).map_err(|error| error.kind)).collect()
}

fn work(user: u32, request: Value) -> Work {
    let prompt = Prompt { caller: Caller::User(user), ..mock::prompt(request) };
    Work { task: Arc::new(Task::Chat(prompt)), cancel: Arc::default(), is_streamed: true }
}

/// No end of its turn can be drawn.
fn endless(request: Value) -> Work {
    let mut prompt = mock::prompt(request);
    prompt.options.logit_bias = LogitBias::new(&json!({ "256": false, "257": false, "258": false })).ok();
    Work { task: Arc::new(Task::Chat(prompt)), cancel: Arc::default(), is_streamed: true }
}

fn letters(seed: u64, len: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.lowercase()).collect()
}

fn assorted() -> [Work; 4] {
    let flags = json!({ "type": "array", "items": { "type": "boolean" }, "minItems": 6, "maxItems": 6 });
    [
        json!({ "prompt": "one two one two", "temperature": 0, "max_tokens": 40 }),
        json!({ "prompt": "one two", "temperature": 1, "seed": 3, "max_tokens": 15 }),
        json!({ "prompt": "[true, false]", "schema": flags, "temperature": 2, "seed": 1 }),
        json!({ "prompt": letters(1, 280), "temperature": 1, "seed": 2, "max_tokens": 10 }),
    ]
    .map(|request| work(0, request))
}

#[test]
fn in_any_company_and_after_any_preemption_each_gets_the_answer_that_it_would_get_alone() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, model) in Seeded::all() {
        let (mut rig, works) = (Rig::new(&model, 100.0), assorted());
        let alone = rig.alone(&works);
        assert!(alone.iter().all(Result::is_ok), "{name}");
        let preempt = |_: &[ChatSequence]| works.iter().for_each(|work| work.cancel.set_preempted(random.u8(..4) == 0));
        assert_eq!(answers(rig.together(&works, preempt)), alone, "{name}");
        assert!(rig.counts.lock().unwrap().most_together >= 3, "{name}");
    }
}

#[test]
fn a_stream_gets_a_token_in_each_step_while_a_long_prompt_is_read() {
    let request = json!({ "prompt": "a", "temperature": 1, "seed": 3, "max_tokens": 30 });
    let works = [work(0, json!({ "prompt": letters(1, 700), "max_tokens": 1 })), endless(request)];
    let mut lengths = Vec::new();
    Rig::new(&Seeded::gemma4(), 100.0).together(&works, |sequences| {
        if let [reader, stream] = sequences
            && !reader.is_finished()
        {
            lengths.extend(stream.generation().map(|generation| generation.tokens().len()));
        }
    });
    lengths.retain({
        let prompt = lengths[0];
        move |&len| len > prompt
    });
    assert!(lengths.len() >= 5 && lengths.windows(2).all(|pair| pair[1] > pair[0]), "{lengths:?}");
}

#[test]
fn a_cold_prefix_is_computed_once_and_another_callers_conversation_is_never_shared() {
    let request = |question: &str| {
        let system = json!({ "role": "system", "content": letters(1, 330) });
        json!({ "messages": [system, { "role": "user", "content": question }], "temperature": 0, "max_tokens": 1 })
    };
    let secret = letters(2, 150);
    let works = [work(1, request(&secret)), work(2, request(&secret)), work(3, request("Hi"))];
    for (name, model) in Seeded::all() {
        let mut rig = Rig::new(&model, 100.0);
        let alone = rig.alone(&works);
        let outcomes = rig.together(&works, |_| {});
        let cached = Vec::from_iter(outcomes.iter().flatten().map(|made| made.cached_tokens));
        let prompts: usize = outcomes.iter().flatten().map(|made| made.prompt_tokens).sum();
        assert_eq!((cached, rig.counts.lock().unwrap().tokens), (vec![0, 320, 320], prompts - 640), "{name}");
        assert_eq!(answers(outcomes), alone, "{name}");
    }
}

#[test]
fn when_memory_is_short_one_waits_and_none_fails_or_is_cut() {
    let request = |seed| json!({ "prompt": letters(seed, 30), "temperature": 2, "seed": seed, "max_tokens": 640 });
    let works = [1, 2, 3].map(|seed| endless(request(seed)));
    let mut rig = Rig::new(&Seeded::llama(), 1.6);
    let alone = rig.alone(&works);
    assert!(alone.iter().all(|answer| matches!(answer, Ok((_, 640, FinishReason::Length)))), "{alone:?}");

    let (memory, mut has_waited, mut has_shrunk, mut last) = (rig.memory, false, false, 0);
    let outcomes = rig.together(&works, |sequences| {
        let running = sequences.iter().filter(|sequence| !sequence.is_finished());
        let states = Vec::from_iter(running.filter_map(|sequence| sequence.context.state.kv.snapshot()));
        assert!(Snapshot::bytes_of(&states) <= memory);
        has_waited |= sequences.iter().any(Sequence::lacks_memory);
        let held = sequences[1].context.tokens().len();
        has_shrunk |= held < std::mem::replace(&mut last, held);
    });
    assert!(has_waited && has_shrunk && rig.counts.lock().unwrap().most_together > 1, "{has_waited} {has_shrunk}");
    assert_eq!(answers(outcomes), alone);
}

#[test]
fn a_panic_a_cancellation_or_a_grammars_failure_costs_the_others_nothing() {
    let mut rig = Rig::new(&Seeded::llama(), 100.0);
    let [first, second, ..] = assorted();
    let alone = rig.alone(&[first.clone(), second.clone()]);

    let poisoned = work(0, json!({ "prompt": POISON }));
    let cancelled = work(0, json!({ "prompt": letters(1, 60) }));
    let unfinished =
        work(0, json!({ "prompt": "a", "schema": { "type": "string", "minLength": 50 }, "max_tokens": 5 }));
    let mut steps = 0..;
    let works = [poisoned, first, cancelled.clone(), unfinished, second];
    let outcomes = answers(rig.together(&works, |_| {
        if steps.next() == Some(2) {
            cancelled.cancel.cancel();
        }
    }));
    let [poisoned, first, cancelled, unfinished, second] = outcomes.try_into().unwrap();
    assert_eq!([poisoned, unfinished], [Err(ErrorKind::Internal), Err(ErrorKind::Incomplete)]);
    assert_eq!((cancelled.unwrap().2, vec![first, second]), (FinishReason::Cancelled, alone));
}
