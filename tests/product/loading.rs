//! Models that cannot be loaded, or not as they were configured.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use promptd_fixtures::scripted::Scripted;
use promptd_test_support::daemon::{Setup, long_winded};
use promptd_test_support::process::{Process, wait_for};
use serde_json::Value;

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
        ("embedder.gguf", of("jina-bert-v2"), "embedding model"),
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
fn ready_means_that_the_default_model_answers() {
    let setup = Setup::default().toml("[[model]]\nname = \"chat\"\npath = \"absent.gguf\"").model("other", &model());
    let _daemon = setup.spawn();
    assert!(setup.fail(&["status", "--wait-ready", "60"]).contains("other: ready"));
    assert!(setup.fail(&["reload"]).contains("absent.gguf: No such file"));
    setup.drop_in("default_model = \"other\"");
    setup.succeed(&["reload"]);
    assert_eq!(setup.status()["ready"], true);

    setup.drop_in("default_model = \"chat\"");
    assert!(setup.fail(&["reload"]).contains("the earlier configuration is back"));
    assert_eq!(setup.succeed(&["ask", "?"]), "Hi.\n");
}

pub fn touch(path: &Path) {
    fs::File::open(path).unwrap().set_modified(SystemTime::now() + Duration::from_secs(9)).unwrap();
}

fn wait_for_answer(setup: &Setup, answer: &str) {
    wait_for(answer, || (setup.run(&["ask", "?"]).stdout == answer.as_bytes()).then_some(()));
}

#[test]
fn a_model_that_is_being_copied_over_gives_a_clear_error_and_then_loads_by_itself() {
    let setup = Setup::default().model("chat", &long_winded());
    let daemon = setup.start();
    let mut asker = setup.occupy();
    let new = Scripted::says(["new"]).builder().to_bytes();
    fs::write(setup.path("chat.gguf"), &new[..new.len() / 2]).unwrap();
    assert!(!asker.wait().success() && asker.log().contains("chat.gguf: the file is truncated"), "{}", asker.log());
    assert_eq!(setup.status()["models"][0]["state"], "failed");

    fs::write(setup.path("chat.gguf"), new).unwrap();
    wait_for_answer(&setup, "new\n");
    assert!(daemon.log().matches("model chat failed").count() <= 2, "{}", daemon.log());
}

#[test]
fn a_change_in_place_is_noticed_although_the_size_and_the_date_stay() {
    let setup = Setup::default().model("chat", &Scripted::says(["old"])).model("other", &model());
    let daemon = setup.start();
    let path = setup.path("chat.gguf");
    let before = path.metadata().unwrap();
    fs::write(&path, Scripted::says(["new"]).builder().to_bytes()).unwrap();
    fs::File::open(&path).unwrap().set_modified(before.modified().unwrap()).unwrap();
    assert_eq!(path.metadata().unwrap().len(), before.len());
    assert_eq!(setup.succeed(&["ask", "?"]), "new\n");
    assert_eq!(daemon.log().matches("model other loaded").count(), 1);
}

#[test]
fn touch_chmod_ln_mv_and_rm_cost_no_request() {
    let setup = Setup::default().model("chat", &model());
    let _daemon = setup.start();
    Scripted::says(["next"]).write(setup.path("next.gguf"));
    let changes: [fn(&Path); 5] = [
        touch,
        |path| fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap(),
        |path| fs::hard_link(path, path.with_extension("backup")).unwrap(),
        |path| fs::rename(path.with_file_name("next.gguf"), path).unwrap(),
        |path| fs::remove_file(path.with_extension("backup")).unwrap(),
    ];
    for change in changes {
        change(&setup.path("chat.gguf"));
        assert_eq!(setup.succeed(&["ask", "?"]), "Hi.\n");
    }
}

#[test]
fn a_stream_goes_on_through_a_touch_and_ends_if_the_new_model_would_have_said_otherwise() {
    let setup = Setup::default().model("chat", &long_winded());
    let daemon = setup.start();
    let path = setup.path("chat.gguf");
    let asker = setup.occupy();
    touch(&path);
    wait_for("the second load", || (daemon.log().matches("loaded in").count() == 2).then_some(()));
    let words = |asker: &Process| asker.log().split_inclusive(' ').map(String::from).collect::<Vec<_>>();
    let sent = words(&asker).len();
    let all = wait_for("more words", || Some(words(&asker)).filter(|all| all.len() > sent + 1));
    assert!(all.iter().enumerate().all(|(index, word)| format!("w{index} ").starts_with(word)), "{all:?}");
    drop(asker);

    let mut asker = setup.occupy();
    daemon.signal(Signal::SIGSTOP);
    Scripted::says(["other"]).write(&path);
    daemon.signal(Signal::SIGCONT);
    assert!(!asker.wait().success() && asker.log().contains("changed in place"), "{}", asker.log());
    assert!(!asker.log().contains("other"));
    assert_eq!(setup.succeed(&["ask", "?"]), "other\n");
}

#[test]
fn a_chat_keeps_the_turns_that_one_long_line_left_no_room_for() {
    let guard = "{% if messages[-1].content == 'last' and messages[0].content != 'first' %}\
                 {{ raise_exception('the first turn is gone') }}{% endif %}";
    // As a template drops old reasoning, this one shortens all but the latest message.
    let shortened =
        "{% for message in messages %}<|im_start|>{{ message.content[:505 if loop.last else 9] }}{% endfor %}";
    let setup = Setup::default().model("chat", &model().template(&format!("{guard}{shortened}"))).toml("context = 512");
    fs::write(setup.path("lines"), format!("first\n{}\nlast\n", "x".repeat(505))).unwrap();
    let mut run = setup.command(&["run", "chat", "--max-tokens", "4"]);
    let output = run.stdin(fs::File::open(setup.path("lines")).unwrap()).output().unwrap();
    assert_eq!(output.stdout, b"Hi.\nHi.\nHi.\n", "{output:?}");
}
