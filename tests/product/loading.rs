//! Models that cannot be loaded, or not as they were configured.

use std::fs;

use serde_json::Value;

use crate::support::daemon::{Setup, long_winded};
use crate::support::scripted::Scripted;

fn model() -> Scripted {
    Scripted::spells("Hi.")
}

/// Serves each file beside a sound model, and checks that it fails alone, once, by name and with its cause.
#[track_caller]
fn assert_refused(files: &[(&str, Vec<u8>, &str)]) {
    let setup = files.iter().fold(Setup::default().model("sound", &model()), |setup, (file, bytes, _)| {
        fs::write(setup.path(file), bytes).unwrap();
        setup.toml(&format!("[[model]]\nname = \"{}\"\npath = {file:?}", &file[..4]))
    });
    let daemon = setup.start();
    let status = setup.status();
    for (index, (file, _, cause)) in files.iter().enumerate() {
        let model = &status["models"][index + 1];
        assert_eq!(model["state"], "failed", "{model}");
        let reason = model["reason"].as_str().unwrap();
        assert!(reason.starts_with(setup.path(file).to_str().unwrap()) && reason.contains(cause), "{reason}");
        assert_eq!(daemon.log().matches(reason).count(), 1);
        assert!(setup.fail(&["ask", "--model", &file[..4], "?"]).contains(reason));
    }
    assert_eq!(setup.succeed(&["ask", "?"]), "Hi.\n");
}

#[test]
fn a_file_that_is_not_a_whole_model_is_never_ready() {
    let whole = model().builder().to_bytes();
    let shard = model().builder().set("split.no", 0u16).set("split.count", 2u16);
    assert_refused(&[
        ("half.gguf", whole[..whole.len() / 2].to_vec(), "truncated"),
        ("pointer.gguf", b"version https://git-lfs.github.com/spec/v1\nsize 1\n".to_vec(), "Git LFS"),
        ("page.gguf", b"<!DOCTYPE html><html><title>404</title></html>".to_vec(), "HTML"),
        ("split-00001-of-00002.gguf", shard.to_bytes(), "split-00002-of-00002.gguf is missing"),
    ]);
}

#[test]
fn the_wrong_kind_of_model_is_refused_by_name() {
    let of = |architecture: &str| model().builder().set("general.architecture", architecture).to_bytes();
    assert_refused(&[
        ("embedder.gguf", of("bert"), "embedding model"),
        ("mmproj.gguf", of("clip"), "projector"),
        ("novel.gguf", of("wombat"), "\"wombat\" is not supported"),
    ]);
}

#[test]
fn a_fault_that_shows_only_in_use_is_caught_by_warming() {
    let not_a_number =
        model().builder().without("output_norm.weight").floats("output_norm.weight", &[64], &[f32::NAN; 64]);
    assert_refused(&[
        ("damaged.gguf", not_a_number.to_bytes(), "not a number"),
        ("template.gguf", model().template("{% if %}").builder().to_bytes(), "template"),
    ]);
}

#[test]
fn with_its_only_model_missing_the_daemon_stays_up_and_says_why() {
    let setup = Setup::default().toml("[[model]]\nname = \"chat\"\npath = \"absent.gguf\"");
    let _daemon = setup.spawn();
    assert!(setup.fail(&["status", "--wait-ready", "60"]).contains("absent.gguf: No such file"));
    assert_eq!(setup.status()["ready"], Value::Bool(false));
    assert!(setup.fail(&["ask", "?"]).contains("absent.gguf: No such file"));
}

#[test]
fn a_model_on_a_device_that_cannot_be_driven_answers_from_the_cpu() {
    let setup = Setup::default().model("chat", &model()).toml("device = \"axcl:0\"");
    let _daemon = setup.start();
    let model = &setup.status()["models"][0];
    assert_eq!([&model["state"], &model["device"]], ["degraded", "cpu"]);
    assert!(model["reason"].as_str().unwrap().contains("axcl:0"), "{model}");
    assert_eq!(setup.succeed(&["ask", "?"]), "Hi.\n");
}

#[test]
fn a_context_past_the_trained_one_is_cut_to_it() {
    let setup = Setup::default().model("chat", &model().context(4096)).toml("context = 8192");
    let daemon = setup.start();
    let model = &setup.status()["models"][0];
    assert_eq!((model["state"].as_str(), model["context"].as_u64()), (Some("ready"), Some(4096)));
    assert!(daemon.log().contains("cut from 8192 to the 4096 tokens"));
    assert_eq!(setup.succeed(&["ask", &"a".repeat(4000)]), "Hi.\n");
    assert!(setup.fail(&["ask", &"a".repeat(4200)]).contains("4096"));
}

#[test]
fn a_model_that_is_changed_in_place_gives_a_clear_error_until_a_reload() {
    let setup = Setup::default().model("chat", &long_winded());
    let _daemon = setup.start();
    let mut asker = setup.occupy();
    fs::File::options().write(true).open(setup.path("chat.gguf")).unwrap().set_len(1000).unwrap();
    assert!(!asker.wait().success() && asker.log().contains("chat.gguf: its file was changed"), "{}", asker.log());
    assert_eq!(setup.status()["models"][0]["state"], "failed");

    Scripted::says(["old"]).write(setup.path("chat.gguf"));
    setup.succeed(&["reload"]);
    assert_eq!(setup.succeed(&["ask", "?"]), "old\n");
    // As `cp` does it. Nothing faults, since the file is whole again by the time that it is read.
    fs::write(setup.path("chat.gguf"), Scripted::says(["new"]).builder().to_bytes()).unwrap();
    assert!(setup.fail(&["ask", "?"]).contains("changed in place"));
}
