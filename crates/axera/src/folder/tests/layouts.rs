//! Folders as the vendor publishes them with scripts in place of a configuration.

use super::*;

fn scripted(builds: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    builds.iter().for_each(|build| Tiny::PLAIN.write_scripted(folder.path(), build));
    folder
}

fn head(path: &Path) -> String {
    Folder::open(path).unwrap().head.name
}

#[test]
fn graphs_in_a_subfolder_and_a_tokenizer_json_are_enough() {
    let root = scripted(&["tiny-ax650"]);
    let configs = [Some(""), Some(" \r\n"), Some("\u{feff}{}"), Some(r#"{"model_type": "qwen2"}"#), None];
    for config in configs {
        let path = root.path().join(CONFIG);
        config.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
        assert!(is_folder(root.path()));
        let folder = Folder::open(root.path()).unwrap();
        assert_eq!(folder.layers[2].graph.name, "tiny-ax650/tiny_p64_l2_together.axmodel");
        assert_eq!(folder.table_shape(64, 320), Ok(TableShape { vocabulary: 300, hidden: 64 }));
        assert!(folder.table_shape(56, 300).unwrap_err().to_string().contains("no whole rows of 56 bf16 values"));
        assert_eq!(folder.tokenizer().unwrap().0.encode("Hi"), [72, 105]);
    }
}

#[test]
fn of_several_builds_the_one_in_four_bits_is_taken_and_any_can_be_named() {
    let root = scripted(&["m-ax650", "m-int4-ax650", "m-int4-ax630c"]);
    assert_eq!(head(root.path()), "m-int4-ax650/tiny_post.axmodel");
    let named = Folder::open(&root.path().join("m-ax650")).unwrap();
    assert!(named.head.name == "tiny_post.axmodel" && named.tokenizer().is_ok());

    let root = scripted(&["long", "short"]);
    assert!(refusal(root.path()).ends_with("there are several; use one of the subfolders long, short"));
    assert!(refusal(scripted(&["m-ax630c"]).path()).ends_with("for the AX650 or AX8850"));
}

#[test]
fn what_such_a_folder_lacks_is_named() {
    let cases = [
        ("m/tiny_p64_l1_together.axmodel", "m/tiny_p64_l1_together.axmodel: the file is missing"),
        ("m/tiny_post.axmodel", "m/*_post.axmodel: the file is missing"),
        ("m/model.embed_tokens.weight.bfloat16.bin", "m/model.embed_tokens.weight.bfloat16.bin: the file is missing"),
        ("tiny_tokenizer/tokenizer.json", "tokenizer.json: the file is missing"),
    ];
    for (name, expected) in cases {
        let root = scripted(&["m"]);
        fs::remove_file(root.path().join(name)).unwrap();
        assert!(refusal(root.path()).starts_with(expected), "{}", refusal(root.path()));
    }
}

#[test]
fn another_models_tokenizer_in_the_same_repository_is_passed_over() {
    let paths = ["qwen2.5_tokenizer/tokenizer.json", "qwen3_tokenizer/tokenizer.json", "z_tokenizer/tokenizer.json"];
    let chosen = |own| builds::original_folder(paths.map(String::from).iter(), &[own]).map(String::from);
    assert_eq!(chosen("qwen3-0.6b-ax650/qwen3_post.axmodel").unwrap(), "qwen3_tokenizer");
    assert_eq!(chosen("qwen2.5-0.5b-ax650/qwen2_post.axmodel").unwrap(), "qwen2.5_tokenizer");
}
