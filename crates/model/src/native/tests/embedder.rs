//! Embedding models against llama.cpp, alone and packed into one pass.

use std::fs;
use std::time::Instant;

use super::logits::F16_ERROR;
use super::*;
use crate::native::embedder::{self, NativeEncoder};
use crate::{DeviceUsage, Text, TextEncoder};

fn open(model: &Seeded) -> Result<NativeEncoder, LoadError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    model.builder.write(file.path());
    Ok(embedder::Model::load(&Gguf::open(file.path()).unwrap())?.start(400, Pool::for_tests(2, Isa::best())))
}

fn text(len: usize) -> Text {
    Text { ids: ids(len), second: None }
}

pub fn encode(encoder: &mut NativeEncoder, texts: &[Text]) -> Vec<Vec<f32>> {
    encoder.encode(texts, &mut DeviceUsage::default(), &CancelToken::default()).unwrap()
}

/// Each line of a file is a text's last position, and the first values of its vector.
#[test]
fn vectors_match_those_of_llama_cpp() {
    for (name, model) in Seeded::embedders() {
        let mut encoder = open(&model).unwrap();
        let expected = fs::read_to_string(format!("../../tests/logits/{name}-vector.txt")).unwrap();
        assert!(expected.lines().count() >= 4, "{name}");
        for line in expected.lines() {
            let numbers = Vec::from_iter(line.split(' ').map(|value| value.parse::<f32>().unwrap()));
            let error = relative_error(&numbers[1..], &encode(&mut encoder, &[text(numbers[0] as usize + 1)])[0]);
            assert!(error < F16_ERROR, "{name} to {}: relative error {error}", numbers[0]);
        }
    }
}

#[test]
fn no_company_and_no_pause_changes_a_bit() {
    for (name, model) in Seeded::embedders() {
        let mut encoder = open(&model).unwrap();
        let texts = [1, 70, 9, 130, 300].map(text);
        let alone = texts.each_ref().map(|text| encode(&mut encoder, std::slice::from_ref(text)).remove(0));
        assert!(encode(&mut encoder, &texts) == alone[..4], "{name}");

        let sliced = CancelToken::default();
        sliced.set_slice_end(Some(Instant::now()));
        let mut step = |texts| encoder.encode(texts, &mut DeviceUsage::default(), &sliced);
        assert_eq!(step(&texts[3..]), Err(DecodeError::Paused));
        assert!((0..1000).find_map(|_| step(&texts[4..]).ok()).unwrap() == alone[4..], "{name}");
    }
}

#[test]
fn a_reranker_that_lost_its_pooler_is_refused() {
    let [(_, bert), ..] = Seeded::embedders();
    let headless = bert.weight("cls.output.weight", &[WIDTH]).weight("cls.output.bias", &[1]);
    assert!(matches!(open(&headless), Err(LoadError::NoPooler)));
    let mut whole = open(&headless.weight("cls.weight", &[WIDTH, WIDTH]).weight("cls.bias", &[WIDTH])).unwrap();
    let [one, pair] = [None, Some(4)].map(|second| encode(&mut whole, &[Text { second, ..text(9) }]).remove(0));
    assert!(one.len() == 1 && one != pair);
}

#[test]
fn no_size_in_the_metadata_makes_an_embedder_panic() {
    let keys = "context_length block_count embedding_length feed_forward_length attention.head_count pooling_type \
                attention.head_count_kv attention.key_length attention.sliding_window";
    let mut loaded = 0;
    for (_, model) in Seeded::embedders() {
        for (key, value) in keys.split(' ').flat_map(|key| [0, 1, 3, 1 << 20, u64::MAX].map(|value| (key, value))) {
            if let Ok(mut encoder) = open(&model.clone().set(key, value)) {
                let len = encoder.context().min(9);
                assert_eq!(encode(&mut encoder, &[text(len)])[0].len(), WIDTH, "{key} of {value}");
                loaded += 1;
            }
        }
    }
    assert!(loaded > 20, "too few of these ran");
}
