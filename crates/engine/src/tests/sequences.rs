//! Sequences that are stepped together.

use promptd_fixtures::seeded::Seeded;
use promptd_kernels::Pool;
use promptd_kernels::simd::Isa;
use promptd_model::native::{self, KvType};
use serde_json::json;

use super::*;

#[test]
fn each_sequence_of_a_step_gets_the_answer_that_it_would_get_alone() {
    let flags = json!({ "type": "array", "items": { "type": "boolean" }, "minItems": 6, "maxItems": 6 });
    let requests = [
        json!({ "prompt": "one two one two", "temperature": 0, "max_tokens": 40 }),
        json!({ "prompt": "one two", "temperature": 1, "seed": 3, "max_tokens": 15 }),
        json!({ "prompt": "[true, false]", "schema": flags, "temperature": 2, "seed": 1 }),
    ];
    let work =
        |request| Work { task: Arc::new(Task::Chat(mock::prompt(request))), cancel: Arc::default(), is_streamed: true };
    let answer = |Finished { output: Output::Chat(made), .. }| (made.text, made.completion_tokens, made.finish_reason);
    for (name, model) in Seeded::all() {
        let file = tempfile::NamedTempFile::new().unwrap();
        model.builder.write(file.path());
        let gguf = Gguf::open(file.path()).unwrap();
        let decoder = native::Model::load(&gguf).unwrap().start(256, KvType::F16, Pool::for_tests(1, Isa::best()));
        let mut chat = ChatModel::from_gguf(&gguf, Box::new(decoder)).unwrap();
        let alone = requests.clone().map(|request| answer(chat.run(work(request), &mut |_| {}).unwrap()));

        let mut sequences = requests.clone().map(|request| chat.start(work(request)));
        while !sequences.iter().all(|sequence| sequence.is_finished()) {
            chat.step(&mut sequences.each_mut().map(|sequence| &mut **sequence));
        }
        assert_eq!(sequences.map(|sequence| answer(chat.finish(sequence).unwrap())), alone, "{name}");
    }
}
