mod layouts;
mod templates;
mod tokenizers;

use std::fs;

use promptd_fixtures::axera::{Tiny, npy};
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
    let cases: [(&str, Option<&[u8]>, &str); 10] = [
        ("tiny_l4.axmodel", None, "the file is missing"),
        ("tiny_l0.axmodel", Some(pointer), "this is a Git LFS pointer"),
        ("tiny_post.axmodel", Some(b""), "the file is empty"),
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
        (json!({"template_filename_axmodel": "l%d.tar"}), "it is a tensor-parallel build"),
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

#[test]
fn a_longer_table_and_an_originals_list_of_other_length_are_no_obstacle() {
    let folder = tiny();
    edit_config(folder.path(), &json!({"text_config": null}));
    let original = json!({"layer_types": vec!["full_attention"; 28]});
    fs::write(folder.path().join("tiny_tokenizer/config.json"), original.to_string()).unwrap();
    fs::write(folder.path().join("embed.bin"), vec![1; 310 * 64 * 2]).unwrap();
    assert_eq!(layers(folder.path()), [(LayerKind::Full, None); 7]);
}

#[test]
fn damaged_files_never_panic() {
    let (folder, mut random) = (tiny(), fastrand::Rng::with_seed(5));
    fs::write(folder.path().join("tiny_tokenizer/tokenizer.json"), Tiny::PLAIN.tokenizer_json().to_string()).unwrap();
    for name in [CONFIG, "tokenizer.txt", "norm.npy", "tiny_tokenizer/tokenizer.json"] {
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
        // The vendor's file stands in for a damaged original.
        assert!(refused > 30 || name.ends_with("tokenizer.json"), "{name}: {refused}");
    }
}
