//! `promptd check --models`, with which an image's build refuses a model that would not load.

use std::fs;

use promptd_fixtures::axera::Tiny;
use promptd_fixtures::scripted::Scripted;
use promptd_fixtures::seeded::VisionModel;
use promptd_fixtures::voice::TinyVoice;
use promptd_test_support::daemon::Setup;

const CHECK: [&str; 2] = ["check", "--models"];

fn chat() -> Scripted {
    Scripted::spells("Hi.")
}

fn with_path(setup: Setup, name: &str, path: &str) -> Setup {
    setup.toml(&format!("[[model]]\nname = {name:?}\npath = {path:?}"))
}

fn with_folder(setup: Setup, name: &str) -> Setup {
    Tiny::TALKER.write(&setup.path(name));
    with_path(setup, name, name)
}

fn cut_in_half(setup: &Setup, file: &str) {
    let whole = fs::read(setup.path(file)).unwrap();
    fs::write(setup.path(file), &whole[..whole.len() / 2]).unwrap();
}

/// Exactly these models must be refused, each with its cause, though the configuration alone is valid.
#[track_caller]
fn assert_refused(setup: &Setup, causes: &[(&str, &str)]) {
    setup.succeed(&["check"]);
    let error = setup.fail(&CHECK);
    let refusals = Vec::from_iter(error.lines().filter(|line| line.contains(" would not load: ")));
    assert_eq!(refusals.len(), causes.len(), "{error}");
    for (line, (name, cause)) in refusals.iter().zip(causes) {
        assert!(line.contains(&format!("model {name} would")) && line.contains(cause), "{name}: {error}");
    }
}

#[test]
fn every_kind_of_model_passes_without_the_boards_npu_cores_memory_or_server() {
    let setup = Setup::default()
        .toml("[board]\nprofile = \"rk3588\"\ncpus = [700]\nreserve_mb = 1000000")
        .model("chat", &chat())
        .toml("device = \"rknpu\"")
        .vision("eyes", &VisionModel::smolvlm())
        .recognizer("ears", "hello")
        .voice("mouth", &TinyVoice::default())
        .toml("[[model]]\nname = \"big\"\nurl = \"http://127.0.0.1:1/v1\"\nfallback = \"chat.gguf\"");
    let setup = with_folder(with_folder(setup, "card"), "other").toml("device = \"axcl:1\"\nfallback = \"chat\"");
    assert!(setup.succeed(&CHECK).ends_with("The configuration is valid, and every model opens.\n"));
}

#[test]
fn each_gguf_that_would_not_load_is_named_with_its_cause() {
    let whole = || chat().builder();
    let files = [
        ("sound", whole(), None),
        ("alien", whole().set("general.architecture", "rwkv7"), Some("rwkv7")),
        ("holed", whole().without("output_norm.weight"), Some("output_norm.weight")),
        ("wordless", whole().set("tokenizer.ggml.model", "morse"), Some("morse")),
        ("garbled", chat().template("{% if %}").builder(), Some("chat template does not work")),
        ("split-00001-of-00002", whole().set("split.no", 0u16).set("split.count", 2u16), Some("00002.gguf is missing")),
    ];
    let setup = files.iter().fold(Setup::default(), |setup, (name, file, _)| {
        file.write(setup.path(&format!("{name}.gguf")));
        with_path(setup, name, &format!("{name}.gguf"))
    });
    assert_refused(&setup, &Vec::from_iter(files.iter().filter_map(|(name, _, cause)| Some((*name, (*cause)?)))));
}

#[test]
fn a_projector_a_draft_and_a_fallback_are_opened_too() {
    let remote = |name: &str, fallback: &str| {
        format!("[[model]]\nname = {name:?}\nurl = \"http://127.0.0.1:1/v1\"\nfallback = {fallback:?}")
    };
    let setup = Setup::default().vision("sound", &VisionModel::smolvlm()).vision("blind", &VisionModel::smolvlm());
    let setup = with_path(setup, "lens", "mmproj-sound.gguf")
        .model("hasty", &chat())
        .toml("draft = \"absent.gguf\"")
        .recognizer("ears", "hello")
        .toml(&remote("alone", "absent.gguf"))
        .toml(&remote("deaf", "ears.gguf"));
    cut_in_half(&setup, "mmproj-blind.gguf");
    assert_refused(
        &setup,
        &[
            ("blind", "mmproj-blind.gguf cannot be used"),
            ("lens", "projector"),
            ("hasty", "the draft model"),
            ("alone", "absent.gguf"),
            ("deaf", "a fallback must be a chat model"),
        ],
    );
}

#[test]
fn a_damaged_recogniser_or_voice_is_refused() {
    let voice = TinyVoice::default();
    let setup = Setup::default().recognizer("ears", "hello").voice("short", &voice).voice("bare", &voice);
    cut_in_half(&setup, "ears.gguf");
    cut_in_half(&setup, "short.onnx");
    fs::remove_file(setup.path("bare.onnx.json")).unwrap();
    assert_refused(&setup, &[("ears", "truncated"), ("short", "damaged"), ("bare", "bare.onnx.json")]);
}

#[test]
fn a_voice_is_refused_without_its_phonemizer() {
    let setup = Setup::default().voice("mouth", &TinyVoice::default().with("phoneme_type", "espeak".into()));
    setup.succeed(&CHECK);
    let output = setup.command(&CHECK).env("PATH", "/none").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("needs the program espeak-ng"), "{output:?}");
}

#[test]
fn an_axera_folder_is_refused_for_its_files_or_its_device() {
    let setup = ["holed", "wordless", "garbled", "misplaced"].into_iter().fold(Setup::default(), with_folder);
    let setup = setup.toml("device = \"cpu\"");
    fs::remove_file(setup.path("holed/tiny_l1.axmodel")).unwrap();
    fs::write(setup.path("wordless/tokenizer.txt"), "no tokens").unwrap();
    fs::write(setup.path("garbled/tiny_tokenizer/chat_template.jinja"), "{% if %}").unwrap();
    assert_refused(
        &setup,
        &[
            ("holed", "tiny_l1.axmodel"),
            ("wordless", "tokenizer.txt"),
            ("garbled", "chat template does not work"),
            ("misplaced", "cannot run compiled Axera graphs"),
        ],
    );
}

#[test]
fn with_a_root_every_path_is_the_images_own() {
    let setup = Setup::default();
    for folder in ["image/etc/promptd/promptd.d", "image/models"] {
        fs::create_dir_all(setup.path(folder)).unwrap();
    }
    let write = |file: &str, text: &str| fs::write(setup.path("image").join(file), text).unwrap();
    chat().write(setup.path("image/models/chat.gguf"));
    VisionModel::smolvlm().write(&setup.path("image/models"), "eyes");
    write("etc/promptd/mine.toml", "version = 1");
    write(
        "etc/promptd/promptd.toml",
        "[board]\nprofile = \"/etc/promptd/mine.toml\"\n\
         [[model]]\nname = \"chat\"\npath = \"../../models/chat.gguf\"\ndraft = \"/models/chat.gguf\"\n\
         [[model]]\nname = \"eyes\"\npath = \"/models/eyes.gguf\"\nprojector = \"/models/mmproj-eyes.gguf\"\n\
         [[model]]\nname = \"big\"\nurl = \"http://127.0.0.1:1/v1\"\nfallback = \"/models/chat.gguf\"\n",
    );
    let check = |root: &str| {
        let mut command = std::process::Command::new(setup.command(&[]).get_program());
        let output = command.current_dir(setup.path("")).args(CHECK).args(["--root", root]).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    let (status, error) = check("image");
    assert!(status == Some(0) && !error.contains("not load"), "{error}");

    // A file that only the builder has is of no use to the board.
    chat().write(setup.path("outside.gguf"));
    let drop_in = format!("[[model]]\nname = \"stray\"\npath = {:?}", setup.path("outside.gguf"));
    write("etc/promptd/promptd.d/stray.toml", &drop_in);
    let (status, error) = check("image");
    assert!(status == Some(1) && error.contains("model stray would not load"), "{error}");

    let (status, error) = check("typo");
    assert!(status == Some(1) && error.contains("typo/etc/promptd/promptd.toml"), "{error}");
}
