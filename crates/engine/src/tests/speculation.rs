//! Speculative decoding and skipping rows of the head save passes, and change no answer.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use promptd_fixtures::seeded::Seeded;
use promptd_kernels::Pool;
use promptd_kernels::simd::Isa;
use promptd_model::native;
use promptd_model::native::{KvType, NativeDecoder};
use serde_json::{Value, json};

use super::*;
use crate::{DraftSource, Drafter};

/// Counts passes. Unless it `is_quick`, it computes every logit, a token at a time.
struct Counted {
    decoder: NativeDecoder,
    is_quick: bool,
    passes: Arc<AtomicUsize>,
}

impl Decoder for Counted {
    fn limits(&self) -> Limits {
        self.decoder.limits()
    }

    fn new_kv_state(&self) -> Box<dyn KvState> {
        self.decoder.new_kv_state()
    }

    fn forward_one(&mut self, input: &mut SequenceInput<'_>) -> Result<(), DecodeError> {
        self.passes.fetch_add(1, Relaxed);
        if !self.is_quick {
            input.logits = LogitsRequest::Last;
        }
        self.decoder.forward_one(input)
    }

    fn max_draft(&self) -> usize {
        if self.is_quick { self.decoder.max_draft() } else { 1 }
    }
}

#[test]
fn every_architecture_gives_the_same_answers_in_fewer_passes() {
    let flags = json!({ "type": "array", "items": { "type": "boolean" }, "minItems": 12, "maxItems": 12 });
    let requests = [
        json!({ "prompt": "one two one two", "temperature": 0, "max_tokens": 100 }),
        json!({ "prompt": "one two", "temperature": 0.7, "top_k": 2, "seed": 3, "max_tokens": 100 }),
        json!({ "prompt": "[true, false, true, true, false]", "schema": flags, "temperature": 2, "seed": 1 }),
        json!({ "prompt": "[true, false]", "schema": { "type": "array", "items": { "type": "boolean" } }, "max_tokens": 200 }),
        // This one runs to the end of the context.
        json!({ "prompt": "ab".repeat(80), "temperature": 0 }),
    ];
    let passes = [(); 2].map(|()| Arc::<AtomicUsize>::default());
    for (name, model) in Seeded::all() {
        let file = tempfile::NamedTempFile::new().unwrap();
        model.builder.write(file.path());
        let gguf = Gguf::open(file.path()).unwrap();
        let [plain, quick] = [false, true].map(|is_quick| {
            let decoder = native::Model::load(&gguf).unwrap().start(256, KvType::F16, Pool::for_tests(1, Isa::best()));
            let decoder = Counted { decoder, is_quick, passes: passes[usize::from(is_quick)].clone() };
            let mut chat = ChatModel::from_gguf(&gguf, Box::new(decoder)).unwrap();
            requests.each_ref().map(|request| {
                let prompt = mock::prompt(request.clone());
                let made = mock::generate(&mut chat, &prompt, "", &Arc::default(), &mut |_| {});
                let made = made.unwrap_or_else(|error| *error.at_limit.expect(&error.message));
                (made.text, made.completion_tokens, made.finish_reason, made.confidence)
            })
        });
        assert_eq!(plain, quick, "{name}");
    }
    let [plain, quick] = passes.map(|count| count.load(Relaxed));
    assert!(quick < plain * 9 / 10, "{quick} passes against {plain}");
}

/// A reply, and the passes that it took. Each of those takes a second, and the drafter's take no time.
fn with_drafter(
    model: &Seeded,
    draft: Option<&Seeded>,
    source: Option<DraftSource>,
    request: &Value,
) -> (String, usize) {
    let open = |model: &Seeded| {
        let file = tempfile::NamedTempFile::new().unwrap();
        model.builder.write(file.path());
        Gguf::open(file.path()).unwrap()
    };
    let start = |model: native::Model, context| model.start(context, KvType::F16, Pool::for_tests(1, Isa::best()));
    let gguf = open(model);
    let mut target = native::Model::load(&gguf).unwrap();
    let draft = match draft {
        Some(draft) => Some(native::Model::load(&open(draft)).unwrap()),
        None => target.predictor(&gguf).unwrap(),
    };
    let passes = Arc::<AtomicUsize>::default();
    let decoder = Counted { decoder: start(target, 256), is_quick: source.is_some(), passes: passes.clone() };
    let mut chat = ChatModel::from_gguf(&gguf, Box::new(decoder)).unwrap();
    if let Some(source) = source {
        // A short context, so that it fills and starts again.
        let mut drafter = Drafter::new(Box::new(start(draft.unwrap(), 128)), source);
        let passes = passes.clone();
        drafter.clock = Box::new(move || Duration::from_secs(passes.load(Relaxed) as u64));
        drafter.warm(&CancelToken::default()).unwrap();
        chat.use_drafter(drafter);
    }
    let mut prompt = mock::prompt(request.clone());
    // It never ends its turn.
    prompt.options.logit_bias = Some(LogitBias::new(&json!({ "256": -100, "257": -100, "258": -100 })).unwrap());
    let made = mock::generate(&mut chat, &prompt, "", &Arc::default(), &mut |_| {}).unwrap();
    (made.text, passes.load(Relaxed))
}

/// Too random for a lookup.
fn free_chat() -> Value {
    json!({ "prompt": "a", "temperature": 1.5, "seed": 5, "max_tokens": 150 })
}

#[test]
fn a_draft_model_changes_no_answer_and_a_good_one_saves_passes() {
    // Plain, sliding-window and recurrent state each roll back in their own way.
    for model in [Seeded::llama(), Seeded::gemma3(6, 16), Seeded::qwen35()] {
        let (text, plain) = with_drafter(&model, None, None, &free_chat());
        let (same, good) = with_drafter(&model, Some(&model), Some(DraftSource::Model), &free_chat());
        assert_eq!(text, same);
        assert!(plain == 150 && good < plain / 2, "{good} passes against {plain}");
        assert_eq!(text, with_drafter(&model, Some(&Seeded::qwen3moe()), Some(DraftSource::Model), &free_chat()).0);
    }
}

#[test]
fn a_prediction_layer_changes_no_answer() {
    let model = Seeded::qwen35_fused();
    // At this temperature luck decides most draws, so even random weights guess many.
    let mut request = free_chat();
    request["temperature"] = 2.0.into();
    let (text, plain) = with_drafter(&model, None, None, &request);
    let (same, drafted) = with_drafter(&model, None, Some(DraftSource::PredictionLayer), &request);
    assert_eq!(text, same);
    assert!(drafted < plain * 9 / 10, "{drafted} passes against {plain}");
}
