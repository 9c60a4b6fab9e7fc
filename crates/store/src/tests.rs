use super::choose::choose;
use super::hub::RemoteFile;
use super::*;

/// The variant and the files chosen, or the error.
fn chosen(paths: &[&str], wanted: Option<&str>) -> String {
    let file = |path: &&str| RemoteFile { path: (*path).to_owned(), size: 1, hash: String::new() };
    match choose(&paths.iter().map(file).collect::<Vec<_>>(), wanted) {
        Ok(choice) => choice.files.iter().fold(choice.variant + ":", |text, file| format!("{text} {}", file.path)),
        Err(error) => error.to_string(),
    }
}

#[test]
fn a_quantisation_is_found_however_the_publisher_spells_it() {
    let cases = [
        ("Llama-3.2-1B-Q4_K_M.gguf", "q4_k_m"),
        ("llama.q8_0.GGUF", "q8_0"),
        ("gemma-4-E2B_q4_0-it.gguf", "q4_0"),
        ("qwen2.5-0.5b-fp16.gguf", "f16"),
        ("Qwen3-4B-UD-Q4_K_XL.gguf", "ud-q4_k_xl"),
        ("m-imatrix-IQ4_XS.gguf", "iq4_xs"),
        ("Q6_K/model.gguf", "q6_k"),
        ("m-Q4_K_S.gguf", "m-q4_k_s.gguf"),
    ];
    for (path, wanted) in cases {
        let found = chosen(&["m-BF16.gguf", "m-Q4_K.gguf", path], Some(wanted));
        assert!(found.ends_with(&format!(": {path}")), "{wanted} gave {found}");
    }
}

#[test]
fn the_default_is_the_first_preferred_or_the_only_model() {
    assert_eq!(chosen(&["m-F16.gguf", "m-Q8_0.gguf", "m-Q4_K_M.gguf"], None), "q4_k_m: m-Q4_K_M.gguf");
    assert_eq!(chosen(&["mmproj-m-Q4_K_M.gguf", "mtp-m-Q4_0.gguf", "m-Q8_0.gguf"], None), "q8_0: m-Q8_0.gguf");
    assert_eq!(chosen(&["imatrix.gguf", "Model.gguf"], None), "model: Model.gguf");
    assert!(chosen(&["mmproj-F16.gguf", "README.md"], None).contains("no GGUF model"));
}

#[test]
fn a_choice_that_cannot_be_made_lists_what_there_is() {
    let paths = ["a-Q4_0.gguf", "b-Q4_0.gguf", "a-Q8_0.gguf", "a-IQ2_XXS.gguf", "mmproj-F16.gguf"];
    for (wanted, problem) in [(None, "several"), (Some("f16"), "no \"f16\""), (Some("iq2_xxs"), "not supported")] {
        let message = chosen(&paths, wanted);
        assert!(message.contains(problem) && message.ends_with(": a-q4_0, b-q4_0, q8_0"), "{message}");
    }
    assert_eq!(chosen(&paths, Some("b-q4_0")), "b-q4_0: b-Q4_0.gguf");
}

#[test]
fn a_split_model_brings_all_its_shards_unless_it_is_also_there_whole() {
    let [first, second] = ["Q8_0/m-00001-of-00002.gguf", "Q8_0/m-00002-of-00002.gguf"];
    assert_eq!(chosen(&[second, first], None), format!("q8_0: {first} {second}"));
    assert_eq!(chosen(&[first, second, "Q8_0/m.gguf"], None), "q8_0: Q8_0/m.gguf");
    assert_eq!(chosen(&[first], None), format!("the repository lacks {second:?}"));
}

#[test]
fn safetensors_are_imported_when_no_gguf_fits() {
    let paths = ["README.md", "config.json", "model.safetensors", "onnx/config.json", "old/model.safetensors"];
    assert_eq!(chosen(&paths, None), "q8_0: config.json model.safetensors");
    assert!(chosen(&paths, Some("q4_k_m")).ends_with(": f16, q4_0, q8_0"));
    let both = [&paths[..], &["m-F16.gguf"]].concat();
    assert_eq!(chosen(&both, None), "f16: m-F16.gguf");
    assert_eq!(chosen(&both, Some("q4_0")), "q4_0: config.json model.safetensors");
}

#[test]
fn references_are_taken_as_people_paste_them() {
    for text in
        ["Org/Model:q4_0", " Org/Model:Q4_0\r\n", "hf.co/Org/Model:Q4_0", "https://huggingface.co/Org/Model:q4_0"]
    {
        assert_eq!(text.parse::<Reference>().unwrap().to_string(), "Org/Model:q4_0");
    }
    for text in ["", "model", "a/b/c", "../b", "a/..", "a/b:", "/b", "a/b?x", "a/b c", &format!("a/{}", "b".repeat(97))]
    {
        assert!(text.parse::<Reference>().is_err(), "{text:?}");
    }
}

#[test]
fn a_name_in_the_store_is_always_one_plain_file_name() {
    let name = |reference: &str, variant: &str| reference.parse::<Reference>().unwrap().model_name(variant);
    assert_eq!(name("a/Qwen3-4B-GGUF", "q4_0"), "qwen3-4b-q4_0");
    assert_eq!(name("a/Qwen3-4B-Q4_0-GGUF", "q4_0"), "qwen3-4b-q4_0");
    assert_eq!(name("a/Qwen3-4B-GGUF", "qwen3-4b-qat-q4_0"), "qwen3-4b-qat-q4_0");
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let variant: String =
            (0..rng.usize(..300)).map(|_| rng.choice(['.', '/', 'm', '\0', 'é', '-']).unwrap()).collect();
        let name = name(["a/m", "a/_gguf"][rng.usize(..2)], &variant);
        assert!(name.len() < 200 && !name.starts_with('.') && !name.contains(['/', '\0']), "{name:?}");
    }
}

#[test]
fn files_copied_by_hand_are_found_by_name() {
    let state = tempfile::tempdir().unwrap();
    let store = Store::new(state.path());
    assert!(store.list().unwrap().is_empty());
    fs::create_dir(store.folder()).unwrap();
    let files = ["Chat.GGUF", "._Chat.GGUF", "big-00002-of-00002.gguf", "big-00001-of-00002.gguf", "x.gguf.part"];
    files.iter().chain(&["Ab.gguf", "aB.gguf"]).for_each(|name| fs::write(store.folder().join(name), "x").unwrap());
    fs::write(state.path().join("outside.gguf"), "x").unwrap();

    let listed: Vec<_> = store.list().unwrap().into_iter().map(|model| (model.size(), model.name)).collect();
    assert_eq!(listed, [(1, "Ab"), (1, "Chat"), (1, "aB"), (2, "big")].map(|(size, name)| (size, name.to_owned())));
    for (name, file) in [("chat", files[0]), ("chat.gguf", files[0]), ("big", files[3]), ("aB", "aB.gguf")] {
        assert_eq!(store.find(name), Some(store.folder().join(file)));
    }
    for name in ["ab", "../outside", "x", ""] {
        assert_eq!(store.find(name), None, "{name}");
    }
}
