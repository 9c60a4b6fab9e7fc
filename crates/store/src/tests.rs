use ureq::http::{HeaderMap, StatusCode};

use super::choose::choose;
use super::hub::{HubError, RemoteFile};
use super::retry::{Retries, named_wait};
use super::token::Token;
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
fn a_drafter_is_never_taken_for_the_model() {
    let drafters = ["dflash-m", "eagle3-m", "DSpark-m", "m-DFlash", "mtp-m", "MTP/m", "extra/eagle3/m"];
    for drafter in drafters.map(|stem| format!("{stem}-Q4_K_M.gguf")) {
        assert_eq!(chosen(&[&drafter, "m-Q8_0.gguf"], None), "q8_0: m-Q8_0.gguf");
        assert_eq!(chosen(&[&drafter, "m-Q4_K_M.gguf"], Some("q4_k_m")), "q4_k_m: m-Q4_K_M.gguf");
    }
    assert_eq!(chosen(&["m-MTP-Q4_0.gguf"], None), "q4_0: m-MTP-Q4_0.gguf");
}

#[test]
fn the_closest_spelling_wins() {
    let shards = ["big/m-Q8_0-00001-of-00002.gguf", "big/m-Q8_0-00002-of-00002.gguf"];
    let paths = [&["m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-UD-Q5_K_XL.gguf", "m-F16.gguf", "m-fp32.gguf"][..], &shards]
        .concat();
    assert_eq!(chosen(&paths, None), "m-q4_k_m: m-Q4_K_M.gguf");
    for (wanted, first) in [
        ("q4_k_m", paths[0]),
        ("ud-q4_k_m", paths[1]),
        ("q5_k_xl", paths[2]),
        ("fp16", paths[3]),
        ("f32", paths[4]),
        ("big", shards[0]),
        ("big/m-q8_0-00002-of-00002.gguf", shards[0]),
    ] {
        assert_eq!(chosen(&paths, Some(wanted)).split(' ').nth(1), Some(first), "{wanted}");
    }
    let checkpoint = ["config.json", "model.safetensors"];
    assert!(chosen(&checkpoint, Some("fp16")).starts_with("f16: "));
    assert!(chosen(&checkpoint, Some("model.safetensors")).starts_with("q8_0: "));
}

#[test]
fn a_stored_model_answers_to_each_spelling_that_pulls_it() {
    let is_from = |variant, text: &str| Record::new(&"a/b".parse().unwrap(), variant).is_from(&text.parse().unwrap());
    assert!(is_from("f16", "a/b:fp16") && is_from("q4_k_xl", "a/b:UD-Q4_K_XL") && is_from("m-q4_0", "a/b@main:q4_0"));
    assert!(is_from("m-ud-q4_k_m", "a/b:UD-Q4_K_M") && !is_from("m-ud-q4_k_m", "a/b:Q4_K_M"));
    assert!(!is_from("m-q4_k_m", "a/b:UD-Q4_K_M") && !is_from("f16", "a/b:bf16") && !is_from("f16", "a/b@v2"));
}

#[test]
fn a_choice_that_cannot_be_made_lists_what_there_is() {
    let paths = ["a-Q4_0.gguf", "b-Q4_0.gguf", "a-Q8_0.gguf", "a-IQ1_S.gguf", "mmproj-F16.gguf"];
    for (wanted, problem) in [(None, "several"), (Some("f16"), "no \"f16\""), (Some("iq1_s"), "not supported")] {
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
fn a_revision_and_a_file_are_read_from_names_and_links() {
    for (text, meant) in [
        ("O/M@v1.0", "O/M@v1.0"),
        ("O/M@main:Q4_0", "O/M:q4_0"),
        ("O/M:Q4_0@refs/pr/3", "O/M@refs/pr/3:q4_0"),
        ("hf.co/O/M@team/Fix:Q8_0/m.gguf", "O/M@team/Fix:q8_0/m.gguf"),
        ("https://huggingface.co/O/M/?library=gguf#top", "O/M"),
        ("https://huggingface.co/O/M/tree/main", "O/M"),
        ("https://huggingface.co/O/M/tree/team%2FFix/Q8_0", "O/M@team/Fix:q8_0"),
        ("https://huggingface.co/O/M/resolve/main/M%20Q4_0.gguf?download=true", "O/M:m q4_0.gguf"),
        ("huggingface.co/O/M/blob/refs/pr/3/a/m.gguf", "O/M@refs/pr/3:a/m.gguf"),
        ("hf://O/M/a@b.gguf", "O/M@main:a@b.gguf"),
        ("hf://models/O/M@refs/pr/3/m.gguf", "O/M@refs/pr/3:m.gguf"),
    ] {
        assert_eq!(text.parse::<Reference>().ok(), Some(meant.parse().unwrap()), "{text}");
    }
    let long = format!("O/M@{}", "v".repeat(256));
    for text in
        ["O/M@", "O/M@..", "O/M@a%0Ab", &long, "hf.co/O/M/discussions/1", "hf.co/datasets/O/M", "https://x.org/O/M"]
    {
        assert!(text.parse::<Reference>().is_err(), "{text}");
    }
}

#[test]
fn whatever_is_accepted_as_a_reference_has_plain_names_and_reads_back() {
    let pieces = ["O", "M", "/", "@", ":", "%2F", "%", "é", "..", "?", "/blob/", "refs/pr/", "main", ".gguf", "%20"];
    let mut rng = fastrand::Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..5000 {
        let start = rng.choice(["O/M", "hf.co/O/M", "hf://O/M", "hf://"]).unwrap();
        let text = (0..rng.usize(..7)).fold(start.to_owned(), |text, _| text + rng.choice(pieces).unwrap());
        let Ok(reference) = text.parse::<Reference>() else { continue };
        let words = format!("{}{}", reference.repository.replacen('/', "", 1), reference.model_name("q4_0"));
        assert!(words.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)), "{text}");
        assert_eq!(reference.to_string().parse::<Reference>().ok(), Some(reference), "{text}");
        accepted += 1;
    }
    assert!(accepted > 500, "{accepted}");
}

#[test]
fn the_token_is_looked_for_in_the_order_of_the_hubs_own_client() {
    let home = tempfile::tempdir().unwrap();
    let files =
        [(".cache/huggingface/token", "a\n"), ("xdg/huggingface/token", "b"), ("hf/token", "c\r\n"), ("own", "d")];
    for (path, secret) in files {
        fs::create_dir_all(folder_of(&home.path().join(path))).unwrap();
        fs::write(home.path().join(path), secret).unwrap();
    }
    let mut variables = BTreeMap::new();
    for (name, value, expected) in [
        ("HOME", home.path().to_str().unwrap(), Some("a")),
        ("XDG_CACHE_HOME", home.path().join("xdg").to_str().unwrap(), Some("b")),
        ("HF_HOME", "~/hf", Some("c")),
        ("HF_TOKEN_PATH", "~/own", Some("d")),
        ("HF_TOKEN_PATH", "~/absent", None),
        ("HUGGING_FACE_HUB_TOKEN", "e", Some("e")),
        ("HF_TOKEN", "f", Some("f")),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True", None),
    ] {
        variables.insert(name, value.to_owned());
        let token = Token::find(|name| variables.get(name).cloned()).unwrap();
        assert_eq!(token.map(|token| token.secret).as_deref(), expected, "{name}");
    }
}

#[test]
fn a_wait_that_the_server_names_is_kept_within_limits() {
    let wait = |status, headers: &[(&str, &str)]| {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        named_wait(StatusCode::from_u16(status).unwrap(), &HeaderMap::from_iter(headers))
    };
    let after = ("retry-after", "20");
    assert_eq!([429, 503, 400].map(|status| wait(status, &[after])), [Some(20), Some(20), None]);
    assert_eq!(wait(429, &[after, ("ratelimit", "\"api\"; r=0;t=55")]), Some(55));
    assert_eq!(wait(429, &[("ratelimit", "\"api\";r=7;t=55"), ("retry-after", "-1")]), None);

    let delays = |seconds| {
        let error = HubError::Later { host: String::new(), status: StatusCode::TOO_MANY_REQUESTS, seconds };
        let mut retries = Retries::default();
        Vec::from_iter(std::iter::from_fn(|| retries.delay(&error)).map(|delay| delay.as_secs()))
    };
    assert_eq!([20, 600, 601, u64::MAX].map(delays), [vec![21; 5], vec![601; 5], vec![], vec![]]);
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
