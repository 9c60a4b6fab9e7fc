mod templates;

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use promptd_fixtures::axera::{Tiny, npy};
use promptd_tokenizer::{Kind, Pattern};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

fn tiny() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    Tiny::SHARED.write(folder.path());
    folder
}

fn edit_config(folder: &Path, changes: &Value) {
    let mut config: Value = serde_json::from_slice(&fs::read(folder.join(CONFIG)).unwrap()).unwrap();
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    fs::write(folder.join(CONFIG), config.to_string()).unwrap();
}

fn refusal(folder: &Path) -> String {
    assert!(is_folder(folder));
    Folder::open(folder).and_then(|folder| folder.tokenizer()).err().expect("a refusal").to_string()
}

fn layers(folder: &Path) -> Vec<(LayerKind, Option<usize>)> {
    Folder::open(folder).unwrap().layers.iter().map(|layer| (layer.kind, layer.source)).collect()
}

#[test]
fn layers_get_their_kinds_and_sources_from_wherever_the_folder_has_them() {
    let (folder, full, sliding) = (tiny(), LayerKind::Full, LayerKind::Sliding { window: 24 });
    let own = [(sliding, None), (full, None), (sliding, None), (full, None)];
    assert_eq!(layers(folder.path()), [&own[..], &[(sliding, Some(2)), (sliding, Some(2)), (full, Some(3))]].concat());

    edit_config(folder.path(), &json!({"text_config": null, "full_attention_interval": 3}));
    let is_full: Vec<_> = layers(folder.path()).into_iter().map(|(kind, _)| kind == full).collect();
    assert_eq!(is_full, [false, false, true, false, false, true, false]);
}

#[test]
fn a_file_that_is_missing_or_wrong_is_refused_by_name() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";
    let cases: [(&str, Option<&[u8]>, &str); 13] = [
        ("tiny_l4.axmodel", None, "the file is missing"),
        ("tiny_l0.axmodel", Some(pointer), "this is a Git LFS pointer"),
        ("tiny_post.axmodel", Some(b""), "the file is empty"),
        ("config.json", None, "the file is missing"),
        ("config.json", Some(b""), "it is empty, as in older downloads"),
        ("config.json", Some(b" \r\n"), "it is empty, as in older downloads"),
        ("config.json", Some(b"{\"axmodel_num\": 3"), "EOF while parsing"),
        ("embed.bin", Some(&[1; 100]), "it has 100 bytes, and 300 rows of 64 bf16 values take 38400"),
        ("norm.npy", Some(&npy("<f8", &[8])), "it is not an array of <f4"),
        ("projection.npy", Some(&npy("<f4", &[7, 8, 64])), "it has 0 bytes in the shape (7,8,64,)"),
        ("table.npy", Some(b"\x93NUMPY\x01\x00\xff\xff"), "it is not a NumPy array"),
        ("tokenizer.txt", Some(b"{\"model\": {}}"), "its tokenizer is damaged: the file does not start with 430"),
        ("tokenizer.txt", Some(b"430 1\n0 0 0\n\n5\nYQ==\n"), "its tokenizer is damaged: the file ends early"),
    ];
    for (name, content, expected) in cases {
        let folder = tiny();
        let path = folder.path().join(name);
        content.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
        let message = refusal(folder.path());
        assert!(message.starts_with(&format!("{name}: {expected}")), "{message}");
    }
}

#[test]
fn a_key_that_is_missing_or_wrong_is_refused_by_name() {
    let cases = [
        (json!({"filename_post_axmodel": null}), "it has no filename_post_axmodel"),
        (json!({"axmodel_num": 1_000_000_000}), "axmodel_num must be a whole number from 1 to 512"),
        (json!({"tokens_embed_size": "64"}), "tokens_embed_size must be a whole number"),
        (json!({"template_filename_axmodel": "%s.axmodel"}), "template_filename_axmodel must hold one %d"),
        (json!({"layer_types": ["full_attention"]}), "layer_types must list 7 layers"),
        (json!({"layer_types": vec!["mamba"; 7]}), "layer_types has the unknown kind \"mamba\""),
        (json!({"num_kv_shared_layers": 6}), "num_kv_shared_layers leaves layer 1 no cache"),
        (json!({"tokenizer_type": "Novel"}), "no chat template is built in for the tokenizer_type \"Novel\""),
    ];
    for (changes, expected) in cases {
        let folder = tiny();
        edit_config(folder.path(), &changes);
        let message = refusal(folder.path());
        assert!(message.starts_with(&format!("config.json: {expected}")), "{message}");
    }
    let folder = tiny();
    fs::remove_dir_all(folder.path().join("tiny_tokenizer")).unwrap();
    assert!(refusal(folder.path()).contains("sliding_window"));
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let folder = tiny();
    fs::write(folder.path().join("tiny_tokenizer/chat_template.jinja"), "one\ntwo").unwrap();
    let read = || {
        let (tokenizer, template) = Folder::open(folder.path()).unwrap().tokenizer().unwrap();
        (layers(folder.path()), tokenizer.encode("a b\r\n"), template)
    };
    let clean = read();
    for name in [CONFIG, "tokenizer.txt", "tiny_tokenizer/config.json", "tiny_tokenizer/chat_template.jinja"] {
        let text = fs::read_to_string(folder.path().join(name)).unwrap();
        fs::write(folder.path().join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
    assert_eq!(read(), clean);
}

#[test]
fn the_folders_own_template_comes_before_the_built_in_one() {
    let folder = tiny();
    let template = || Folder::open(folder.path()).unwrap().tokenizer().unwrap().1;
    assert!(template().contains("<|im_start|>"));
    fs::write(folder.path().join("tiny_tokenizer/tokenizer_config.json"), r#"{"chat_template": "inline"}"#).unwrap();
    assert_eq!(template(), "inline");
    fs::write(folder.path().join("tiny_tokenizer/chat_template.jinja"), "own").unwrap();
    assert_eq!(template(), "own");
}

fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

#[test]
fn a_file_without_merges_is_merged_by_rank_and_not_by_longest_match() {
    let tokens = ["a", "b", "c", "1", "bc", "ab", "11", "<|im_end|>", "<think>"].map(base64).join("\n");
    let file = format!("430 1\n2 1 0\n7 8 7 \n9\n{tokens}\n");
    let tokenizer = crate::folder::tokenizer::parse(&file, Some(Pattern::Qwen2), "").unwrap();
    // The longest match would give "ab", "c" and "11".
    assert_eq!(tokenizer.encode("abc11"), [0, 4, 3, 3]);
    assert_eq!(
        [7, 8].map(|id| (tokenizer.kind(id), tokenizer.ends_turn(id))),
        [(Kind::Control, true), (Kind::Markup, false)]
    );
    assert!(crate::folder::tokenizer::parse(&file, None, "").is_err());
}

#[test]
fn both_forms_of_a_file_with_merges_are_told_apart() {
    let bytes = "430 3\n0 0 0\n\n6 3 3\na\nĠ\n1\nĠa\n11\nĊ\n#version: 0.2\nĠ a\n1 1\n";
    for file in [bytes, &bytes.replace('\n', "  \n")] {
        assert_eq!(crate::folder::tokenizer::parse(file, None, "").unwrap().encode("a a11\n"), [0, 3, 4, 5]);
    }

    let (line, two) = (base64("\n"), base64("\n\n"));
    let characters = format!(
        "430 3\n2 1 0\n0 1 1\n9 2 0\n<bos>\n<turn|>\n<0xC3>\n<0xA9>\na\n▁\n▁a\nb64:{line}\nb64:{two}\n▁ a\nb64:{line} b64:{line}\n"
    );
    let tokenizer = crate::folder::tokenizer::parse(&characters, Some(Pattern::Gemma4), "").unwrap();
    assert_eq!(tokenizer.encode("a aé\n\n"), [4, 6, 2, 3, 8]);
    assert!(tokenizer.bos() == Some(0) && tokenizer.ends_turn(1));
}

#[test]
fn sentencepiece_merges_by_score() {
    let pieces =
        [("<unk>", 0, 2), ("<s>", 0, 3), ("<0x21>", 0, 6), (" ", -9, 1), ("a", -9, 1), (" a", -2, 1), ("aa", -1, 1)];
    let lines = pieces.map(|(piece, score, kind)| format!("{} {score}.0 {kind}", base64(piece))).join("\n");
    let tokenizer = crate::folder::tokenizer::parse(&format!("430 0\n2 0 1\n0 1 1\n7\n{lines}\n"), None, "").unwrap();
    assert_eq!((tokenizer.encode("aa!"), tokenizer.bos()), (vec![3, 6, 2], Some(1)));
}

#[test]
fn damaged_files_never_panic() {
    let (folder, mut random) = (tiny(), fastrand::Rng::with_seed(5));
    for name in [CONFIG, "tokenizer.txt", "norm.npy"] {
        let (path, mut refused) = (folder.path().join(name), 0);
        let whole = fs::read(&path).unwrap();
        for _ in 0..150 {
            let mut bytes = whole.clone();
            let reach = if random.bool() { 30 } else { bytes.len() };
            let at = random.usize(..reach);
            if random.u8(..5) == 0 {
                bytes.truncate(at)
            } else {
                bytes[at] = random.choice(*b"0139 \n,-\xff").unwrap()
            }
            fs::write(&path, bytes).unwrap();
            refused += usize::from(Folder::open(folder.path()).and_then(|folder| folder.tokenizer()).is_err());
        }
        fs::write(&path, whole).unwrap();
        assert!(refused > 30, "{name}: {refused}");
    }
}
