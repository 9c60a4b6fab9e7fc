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

#[test]
fn a_qwen_picture_model_is_known_by_the_names_of_its_graphs() {
    let root = tempfile::tempdir().unwrap();
    Tiny { layers: "lllf", ..Tiny::PLAIN }.write_scripted(root.path(), "m");
    fs::remove_dir_all(root.path().join("tiny_tokenizer")).unwrap();
    fs::copy(tiny().path().join("tokenizer.txt"), root.path().join("qwen3_5_tokenizer.txt")).unwrap();
    fs::rename(root.path().join("m/tiny_post.axmodel"), root.path().join("m/qwen3_5_text_post.axmodel")).unwrap();
    for name in ["qwen3_5_vision.axmodel", "qwen3_5_vision_640x640.axmodel"] {
        fs::write(root.path().join("m").join(name), "graph").unwrap();
    }
    let folder = Folder::open(root.path()).unwrap();
    assert_eq!(
        Vec::from_iter(folder.layers.iter().map(|layer| layer.kind == LayerKind::Full)),
        [false, false, false, true]
    );
    assert!(folder.tokenizer().unwrap().1.contains("<function="));

    // The tensors of the published encoder of Qwen3.5-0.8B.
    let encoder = folder.encoder.unwrap();
    let geometry = encoder.geometry(576 * 512 * 3, 144 * 1024 * 4, 1024).unwrap();
    assert_eq!(
        (&*encoder.graph.name, geometry.grid.width, geometry.gives_bf16),
        ("m/qwen3_5_vision.axmodel", 12, false)
    );
}
