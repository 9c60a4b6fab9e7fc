//! Each form of the vendor's tokenizer file, and the original's.

use base64::prelude::{BASE64_STANDARD, Engine};
use promptd_tokenizer::{Kind, Tokenizer, TokenizerError};

use super::super::family::Family;
use super::super::tokenizer::vendor::VendorFile;
use super::*;

fn base64(text: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(text)
}

fn parse(file: &str, family: &str) -> Result<Tokenizer, TokenizerError> {
    VendorFile::read(file)?.build(Family::named(family), "")
}

fn lines<T>(items: impl IntoIterator<Item = T>, line: impl Fn(T) -> String) -> String {
    items.into_iter().map(|item| line(item) + "\n").collect()
}

#[test]
fn a_file_without_merges_is_merged_by_rank_and_not_by_longest_match() {
    let tokens = lines(["a", "b", "c", "1", "bc", "ab", "11", "<|im_end|>", "<think>"], base64);
    let file = format!("430 1\n2 1 0\n7 8 7 \n9\n{tokens}");
    let tokenizer = parse(&file, "Qwen3").unwrap();
    // The longest match would give "ab", "c" and "11".
    assert_eq!(tokenizer.encode("abc11"), [0, 4, 3, 3]);
    assert_eq!(
        [7, 8].map(|id| (tokenizer.kind(id), tokenizer.ends_turn(id))),
        [(Kind::Control, true), (Kind::Markup, false)]
    );
    assert!(parse(&file, "").is_err());
}

#[test]
fn a_files_own_split_pattern_wins_except_for_smollm() {
    let file = "430 3\n0 0 0\n\n6 3 3\na\nĠ\n1\nĠa\n11\nĊ\n#version: 0.2\nĠ a\n1 1\n";
    for (file, family) in [(file, ""), (&file.replace('\n', "  \n"), ""), (file, "Qwen3VL")] {
        assert_eq!(parse(file, family).unwrap().encode("a a11\n"), [0, 3, 4, 5]);
    }
    assert_eq!(parse(file, "SmolLM2").unwrap().encode("11"), [2, 2]);
}

#[test]
fn every_form_of_gemmas_vocabulary_gives_the_same_ids() {
    let tokens = ["<bos>", "<eos>", "</s>", "<0xC3>", "<0xB1>", "\n", "a", "▁", "▁a", "é", "ł", "ał", "\r", "č"];
    let header = |kind| format!("430 {kind}\n4 1 0\n0 1 2 5 1 \n");
    let escaped = |token: &str| format!("b64:{}", base64(token));
    let merged = |spell: &dyn Fn(&str) -> String| {
        let merges = lines([("▁", "a"), ("a", "ł")], |(left, right)| format!("{} {}", spell(left), spell(right)));
        format!("{}14 2\n{}{merges}", header(3), lines(tokens, spell))
    };
    let pieces = lines((0..).zip(tokens), |(id, token)| format!("{} {}.0 1", base64(token.replace('▁', " ")), -id));
    // As GPT-2 spells the bytes 0xA0 and 0x0D.
    let latin1 = lines(tokens, |token| match token {
        "é" => base64([0xE9]),
        "ł" => base64([0xA0]),
        "ał" => base64([b'a', 0xA0]),
        "č" => base64([0x0D]),
        _ => base64(token),
    });
    let forms = [
        merged(&|token| if token.trim().is_empty() { escaped(token) } else { token.into() }),
        merged(&escaped),
        format!("{}14\n{pieces}", header(0)),
        format!("{}15\n{pieces}", header(0)),
        format!("{}14\n{latin1}", header(1)),
    ];
    for file in forms {
        let tokenizer = parse(&file, "Gemma3").unwrap();
        assert_eq!(tokenizer.encode("ał aéñ\n</s>\rč"), [11, 8, 9, 3, 4, 5, 2, 12, 13], "{file}");
        assert!(tokenizer.bos() == Some(0) && tokenizer.ends_turn(1) && !tokenizer.ends_turn(2));
    }
    assert!(parse(&format!("{}16\n{pieces}", header(0)), "Gemma3").is_err());
}

#[test]
fn the_latin1_form_gives_back_letters_where_they_are_likelier_than_control_characters() {
    let tokens: [&[u8]; 7] = [b"\xA0\x05", b"\xA0\xA0", b";\r", b"\r", b"\t", b"\t", "▁a".as_bytes()];
    let tokenizer = parse(&format!("430 1\n0 0 0\n\n7\n{}", lines(tokens, base64)), "Gemma3").unwrap();
    let texts = [0, 1, 2, 3, 4, 5].map(|id| str::from_utf8(tokenizer.bytes(id)).unwrap());
    assert_eq!(texts, ["łą", "\u{a0}\u{a0}", ";\r", "č", "ĉ", "\t"]);
}

#[test]
fn sentencepiece_merges_by_score() {
    let pieces =
        [("<unk>", 0, 2), ("<s>", 0, 3), ("<0x21>", 0, 6), (" ", -9, 1), ("a", -9, 1), (" a", -2, 1), ("aa", -1, 1)];
    let pieces = lines(pieces, |(piece, score, kind)| format!("{} {score}.0 {kind}", base64(piece)));
    let tokenizer = parse(&format!("430 0\n2 0 1\n0 1 1\n7\n{pieces}"), "MiniCPM4").unwrap();
    assert_eq!((tokenizer.encode("aa!"), tokenizer.bos()), (vec![3, 6, 2], Some(1)));
}

#[test]
fn the_original_tokenizer_is_preferred_unless_it_is_unusable_or_anothers() {
    let (folder, mut original) = (tiny(), Tiny::PLAIN.tokenizer_json());
    let encoded = |original: &str| {
        fs::write(folder.path().join("tiny_tokenizer/tokenizer.json"), original).unwrap();
        let tokenizer = Folder::open(folder.path()).unwrap().tokenizer().unwrap().0;
        assert!(tokenizer.ends_turn(257));
        tokenizer.encode("ab")
    };
    original["model"]["vocab"]["ab"] = 297.into();
    original["model"]["merges"] = json!([["a", "b"]]);
    assert_eq!(encoded(&original.to_string()), [297]);
    assert_eq!(encoded("{"), [97, 98]);
    original["model"]["vocab"] = json!({"a": 0, "b": 1, "ab": 2});
    assert_eq!(encoded(&original.to_string()), [97, 98]);
    fs::remove_file(folder.path().join("tokenizer.txt")).unwrap();
    assert_eq!(encoded(&original.to_string()), [2]);
}

#[test]
fn a_sentencepiece_original_needs_no_other_file() {
    let root = tempfile::tempdir().unwrap();
    Tiny::PLAIN.write_scripted(root.path(), "m");
    fs::remove_file(root.path().join("tiny_tokenizer/tokenizer_config.json")).unwrap();
    let added = [("<bos>", true), ("<start_of_turn>", true), ("<end_of_turn>", true), ("▁▁", false), ("<b>", false)];
    let added =
        (5..).zip(added).map(|(id, (content, special))| json!({"id": id, "content": content, "special": special}));
    let original = json!({
        "added_tokens": Vec::from_iter(added),
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "model": {"byte_fallback": true, "vocab": {"a": 0, "▁": 1, "▁a": 2, "<0x21>": 3}, "merges": ["▁ a"]},
    });
    fs::write(root.path().join("tiny_tokenizer/tokenizer.json"), original.to_string()).unwrap();
    let (tokenizer, template) = Folder::open(root.path()).unwrap().tokenizer().unwrap();
    assert_eq!(tokenizer.encode("a a!  <b>"), [0, 2, 3, 8, 9]);
    assert!(tokenizer.bos() == Some(5) && tokenizer.ends_turn(7) && template.contains("<start_of_turn>"));
}

#[test]
fn a_family_is_known_by_its_vocabulary_where_its_name_is_missing_or_borrowed() {
    let template = |name, tokens: &[&str]| Family::of(name, |sign| tokens.contains(&sign)).map(|it| it.template);
    let minicpm = ["<s>", "<|im_start|>", "<think>"];
    assert!(template(Some("Qwen3VL"), &minicpm).unwrap().starts_with("<s>"));
    assert_eq!(template(Some("Qwen3VL"), &minicpm[1..]), Family::named("Qwen3VL").map(|it| it.template));
    assert!(template(None, &["<｜User｜>", "<think>"]).unwrap().contains("<｜Assistant｜>"));
    assert_eq!(template(None, &["<s>"]), None);
}
