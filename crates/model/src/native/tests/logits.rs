//! Every architecture against llama.cpp.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;

const TOKENS: usize = 300;
const LONG: usize = 8201;

fn all_logits(model: &Seeded, batch: usize) -> Vec<f32> {
    let mut decoder = start(model, TOKENS, 2);
    ids(TOKENS).chunks(batch).flat_map(|tokens| forward(&mut decoder, tokens, LogitsRequest::All)).collect()
}

pub fn norm(values: impl Iterator<Item = f32>) -> f32 {
    values.map(|value| value * value).sum::<f32>().sqrt()
}

/// Each line of a file in `tests/logits/` is a position and the first logits there.
fn assert_matches(name: &str, decoder: &mut SingleSequence<NativeDecoder>, tolerance: f32) {
    let expected = fs::read_to_string(Path::new("../../tests/logits").join(name).with_extension("txt")).unwrap();
    assert!(expected.lines().count() >= 4, "{name}");
    for line in expected.lines() {
        let (position, expected) = line.split_once(' ').unwrap();
        let expected: Vec<f32> = expected.split(' ').map(|value| value.parse().unwrap()).collect();
        let n_past = decoder.rollback(usize::MAX);
        let got = forward(decoder, &ids(position.parse::<usize>().unwrap() + 1)[n_past..], LogitsRequest::Last);
        let error = relative_error(&expected, &got);
        assert!(error < tolerance, "{name} at {position}: relative error {error}");
    }
}

/// The reference keeps its cache in f32, so these are the rounding of ours. A step of Q8_0 is eight of F16.
pub const F16_ERROR: f32 = 0.005;
const Q8_0_ERROR: f32 = 8.0 * F16_ERROR;

#[test]
fn logits_match_those_of_llama_cpp() {
    for (name, model) in Seeded::with_logits() {
        assert_matches(name, &mut start(&model, TOKENS, 2), F16_ERROR);
    }
}

#[test]
fn yarns_settings_act_as_the_same_frequencies_and_scale_in_the_weights_do() {
    // What transformers divides the frequencies by, for a factor of 4 over 512 tokens with betas of 8 and 0.5.
    let mut divisors = [4.0; 16];
    divisors[..9].copy_from_slice(&[1.0, 1.0, 1.0, 1.0, 1.0, 1.17647, 1.42857, 1.81818, 2.5]);
    let yarn = (Seeded::transformer("qwen3", 2, 32).head_norms(32).set("rope.scaling.type", "yarn"))
        .set("rope.scaling.factor", 4f32)
        .set("rope.scaling.original_context_length", 512u32)
        .set("rope.scaling.yarn_beta_fast", 8f32)
        .set("rope.scaling.yarn_beta_slow", 0.5f32);
    let own = 1.0 + 0.1 * 4f32.ln();
    for (key, value, divisors, magnitude) in [
        ("yarn_attn_factor", 1.5, divisors, 1.5),
        ("yarn_attn_factor", own.recip(), divisors, 1.0),
        ("attn_factor", 0.5, divisors, 0.5 * own),
        ("yarn_ext_factor", 0.0, [4.0; 16], own),
    ] {
        let scale = magnitude * magnitude;
        let mut plain = Seeded::transformer("qwen3", 2, 32).head_norms(32);
        plain = plain.random("blk.*.attn_q_norm.weight", &[32], scale, 0.3 * scale);
        plain.builder = plain.builder.floats("rope_freqs.weight", &[16], &divisors);
        let expected = all_logits(&plain, TOKENS);
        let got = all_logits(&yarn.clone().set(&format!("rope.scaling.{key}"), value), TOKENS);
        let error = relative_error(&expected, &got);
        assert!(error < F16_ERROR, "{key} of {value}: relative error {error}");
    }
}

#[test]
fn gemma3_stays_right_far_past_its_window_and_past_the_range_of_a_half() {
    for (kv_type, tolerance) in [(KvType::F16, F16_ERROR), (KvType::Q8_0, Q8_0_ERROR)] {
        let model = load(&Seeded::gemma3_loud().builder).unwrap();
        assert_matches(
            "gemma3-long",
            &mut SingleSequence::new(Box::new(model.start(LONG, kv_type, Pool::for_tests(2, Isa::best())))),
            tolerance,
        );
    }
}

#[test]
fn the_batch_size_does_not_change_a_bit() {
    for (name, model) in Seeded::all() {
        let whole = all_logits(&model, TOKENS);
        for batch in [1, 7] {
            assert!(all_logits(&model, batch) == whole, "{name} in batches of {batch}");
        }
    }
}

#[test]
fn skipping_the_work_that_nobody_reads_does_not_change_a_bit() {
    for (name, model) in Seeded::all() {
        let mut decoder = start(&model, TOKENS, 2);
        let ids = ids(TOKENS);
        assert!(forward(&mut decoder, &ids[..20], LogitsRequest::None).is_empty());
        let last = forward(&mut decoder, &ids[20..], LogitsRequest::Last);
        assert!(last == all_logits(&model, TOKENS)[(TOKENS - 1) * VOCABULARY..], "{name}");
    }
}

#[test]
fn prefill_stops_at_the_last_layer_that_has_a_cache() {
    let mut decoder = start(&Seeded::gemma4(), TOKENS, 1);
    let [without, with] = [LogitsRequest::None, LogitsRequest::Last].map(|request| {
        let cancel = CancelToken::default();
        decoder.forward(Batch::Tokens(&ids(20)), request, &cancel).unwrap();
        cancel.steps()
    });
    assert_eq!(with - without, 3, "a step for each layer that shares a cache");

    let model = load(&Seeded::gemma4().builder).unwrap();
    let offered = |with_late| model.catalogue().groups(with_late).flatten().count();
    assert_eq!([offered(false), offered(true)], [3 * 10, 3 * 10 + 3 * 8 + 1], "nor is an NPU offered them for prefill");
}

#[test]
fn a_table_of_per_layer_inputs_is_outside_the_budget_and_may_lack_the_last_tokens() {
    let table = |rows| Seeded::gemma4().random("per_layer_token_embd.weight", &[192, rows], 0.0, 0.3);
    let [whole, short] = [VOCABULARY, 100].map(table);
    assert_eq!(load(&whole.builder).unwrap().weight_bytes(), load(&short.builder).unwrap().weight_bytes());
    let logits = |model, token| forward(&mut start(model, 10, 1), &[token], LogitsRequest::Last);
    assert!(logits(&whole, 99) == logits(&short, 99) && logits(&whole, 100) != logits(&short, 100));
}

#[test]
#[ignore = "writes the seeded models for scripts/tool oracle"]
fn export_seeded_models() {
    let folder = PathBuf::from(std::env::var_os("SEEDED_MODELS").expect("a folder in SEEDED_MODELS"));
    let ids: Vec<String> = ids(LONG).iter().map(u32::to_string).collect();
    fs::write(folder.join("ids"), ids.join(" ")).unwrap();
    for (name, model) in Seeded::with_logits().into_iter().chain([("gemma3-long", Seeded::gemma3_loud())]) {
        model.builder.write(folder.join(name).with_extension("gguf"));
    }
    for (name, model) in Seeded::embedders() {
        model.builder.write(folder.join(format!("{name}-vector.gguf")));
    }
}
