//! `promptd tokenize`, on each kind of tokenizer that a GGUF file can hold.

use std::fs::{self, File};

use promptd_fixtures::gguf::GgufBuilder;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::daemon::Setup;

/// What the command prints: the ids, or else its complaint.
fn tokenize(model: &GgufBuilder, input: impl AsRef<[u8]>) -> Result<String, String> {
    let setup = Setup::default();
    let (path, stdin) = (setup.path("vocabulary.gguf"), setup.path("input"));
    model.write(&path);
    fs::write(&stdin, input).unwrap();
    let output = setup.command(&["tokenize"]).arg(path).stdin(File::open(stdin).unwrap()).output().unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        other => panic!("exit status {other:?}"),
    }
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.into()).collect()
}

/// The bytes, three markers, and then ` a` and `12`.
fn byte_level() -> GgufBuilder {
    Scripted::says([" a", "12"]).vocabulary().set("tokenizer.ggml.merges", strings(&["Ġ a", "1 2"]))
}

fn characters(kind: &str) -> GgufBuilder {
    let tokens = ["<unk>", "<s>", "</s>", "<0xC3>", "<0xBC>", "▁", "a", "b", "▁a", "ab", "\n", "\n\n", "<b>"];
    GgufBuilder::new()
        .set("tokenizer.ggml.model", kind)
        .set("tokenizer.ggml.tokens", strings(&tokens))
        .set("tokenizer.ggml.token_type", vec![2, 3, 3, 6, 6, 1, 1, 1, 1, 1, 1, 1, 4])
        .set("tokenizer.ggml.scores", (0..tokens.len()).map(|id| -(id as f32)).collect::<Vec<_>>())
        .set("tokenizer.ggml.merges", strings(&["a b", "▁ a"]))
}

#[test]
fn byte_level_text_is_cut_by_the_named_pattern() {
    for (pattern, expected) in [
        ("gpt-2", "259 260 260 13 10\n"),
        ("smollm", "259 49 50 49 50 13 10\n"),
        ("smaug-bpe", "259 260 49 50 13 10\n"),
        ("llama-bpe", "259 260 49 50 13 10\n"),
        ("qwen2", "259 49 50 49 50 13 10\n"),
        ("qwen35", "259 49 50 49 50 13 10\n"),
    ] {
        assert_eq!(tokenize(&byte_level().set("tokenizer.ggml.pre", pattern), " a1212\r\n").unwrap(), expected);
    }
}

#[test]
fn sentencepiece_merges_by_score_and_gemma_4_by_its_list() {
    let text = "ab ab\n\nü<b>";
    assert_eq!(tokenize(&characters("llama"), text).unwrap(), "8 7 8 7 11 3 4 12\n");
    let gemma3 = characters("llama").set("tokenizer.ggml.add_space_prefix", false);
    assert_eq!(tokenize(&gemma3, text).unwrap(), "9 8 7 11 3 4 12\n");
    assert_eq!(tokenize(&characters("gemma4"), text).unwrap(), "9 5 9 11 3 4 12\n");
}

#[test]
fn there_is_no_bos_and_the_text_of_a_special_token_stays_text() {
    let model = byte_level().set("tokenizer.ggml.add_bos_token", true);
    assert_eq!(tokenize(&model, "<|im_end|>").unwrap(), "60 124 105 109 95 101 110 100 124 62\n");
    assert_eq!(tokenize(&model, "").unwrap(), "\n");
}

#[test]
fn a_tokenizer_that_cannot_be_followed_is_refused_by_name() {
    for (model, cause) in [
        (byte_level().set("tokenizer.ggml.pre", "falcon"), "split pattern \"falcon\""),
        (byte_level().without("tokenizer.ggml.pre"), "no split pattern"),
        (byte_level().set("tokenizer.ggml.model", "t5"), "kind \"t5\""),
        (byte_level().without("tokenizer.ggml.merges"), "no tokenizer.ggml.merges"),
        (byte_level().set("tokenizer.ggml.merges", strings(&["1 2", "12"])), "merge 1 is not a pair"),
        (byte_level().set("tokenizer.ggml.token_type", vec![1]), "1 types for 261 tokens"),
        (characters("llama").set("tokenizer.ggml.scores", vec![0f32]), "1 scores for 13 tokens"),
    ] {
        let message = tokenize(&model, "a").unwrap_err();
        assert!(message.contains("vocabulary.gguf") && message.contains(cause), "{message}");
    }
}

#[test]
fn input_that_is_not_text_or_is_too_large_is_refused() {
    assert!(tokenize(&byte_level(), b"ab\xff").unwrap_err().contains("not UTF-8"));
    assert!(tokenize(&byte_level(), vec![b'a'; (16 << 20) + 1]).unwrap_err().contains("larger than 16 MiB"));
}

#[test]
fn word_piece_takes_the_longest_pieces() {
    let tokens = strings(&["[UNK]", "[CLS]", "[SEP]", "▁light", "▁l", "s"]);
    let model = GgufBuilder::new().set("tokenizer.ggml.model", "bert").set("tokenizer.ggml.tokens", tokens);
    assert_eq!(tokenize(&model, "LÍGHTS ls x").unwrap(), "3 5 4 5 0\n");
}
