//! Speculative decoding and skipping rows of the head save passes, and change no answer.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use promptd_fixtures::seeded::Seeded;
use promptd_kernels::Pool;
use promptd_kernels::simd::Isa;
use promptd_model::native;
use promptd_model::native::{KvType, NativeDecoder};
use serde_json::json;

use super::*;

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
