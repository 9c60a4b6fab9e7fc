//! `promptd check`, and what the configuration does to a running daemon.

use std::fs;

use promptd_fixtures::scripted::Scripted;
use promptd_test_support::daemon::Setup;

fn chat() -> Setup {
    Setup::default().model("chat", &Scripted::spells("Hi."))
}

fn drop_in(setup: &Setup, name: &str, text: &str) {
    fs::create_dir_all(setup.path("promptd.d")).unwrap();
    fs::write(setup.path("promptd.d").join(name), text).unwrap();
}

#[test]
fn a_misspelt_device_stops_both_check_and_serve_with_the_nearest_name() {
    let setup = chat();
    drop_in(&setup, "npu.toml", "[[model]]\nname = \"chat\"\ndevice = \"rknup\"\n");
    for command in ["check", "serve"] {
        let error = setup.fail(&[command]);
        assert!(error.contains("npu.toml:3: device cannot be \"rknup\"; did you mean \"rknpu\"?"), "{error}");
    }
}

#[test]
fn check_knows_the_built_in_profiles() {
    let error = chat().toml("[board]\nprofile = \"rk3588x\"").fail(&["check"]);
    assert!(error.contains("promptd.toml:") && error.contains("did you mean \"rk3588\"?"), "{error}");
}

#[test]
fn check_only_warns_of_what_may_exist_on_the_board_alone() {
    let setup = Setup::default()
        .toml("strict = false\ncolour = \"red\"\n[[model]]\nname = \"chat\"\npath = \"later.gguf\"\ndevice = \"rknpu\"")
        .toml(
            "[board]\nprofile = \"rk3588\"\ncpus = [700]\n[mqtt]\nusername = \"u\"\npassword_file = \"mqtt-password\"",
        );
    let output = setup.run(&["check"]);
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{stderr}");
    assert!(stdout.contains(&format!("chat: {} on rknpu, the default", setup.path("later.gguf").display())));
    for warning in ["unknown key \"colour\"", "later.gguf: No such file", "mqtt-password cannot be read"] {
        assert!(stderr.contains(warning), "{stderr}");
    }
}

#[test]
fn a_bare_password_file_is_found_among_the_credentials() {
    let setup = chat().toml("[mqtt]\nusername = \"u\"\npassword_file = \"mqtt-password\"");
    fs::create_dir(setup.path("credentials")).unwrap();
    fs::write(setup.path("credentials/mqtt-password"), "secret\n").unwrap();
    let output = setup.command(&["check"]).env("CREDENTIALS_DIRECTORY", setup.path("credentials")).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn drop_ins_choose_the_default_model_and_set_its_defaults() {
    let setup = chat().model("other", &Scripted::spells("Hello there."));
    drop_in(&setup, "a.toml", "default_model = \"other\"\n[[model]]\nname = \"other\"\nmax_tokens = 5\n");
    let _daemon = setup.start();
    assert_eq!(setup.succeed(&["ask", "?"]), "Hello\n");
    assert_eq!(setup.succeed(&["ask", "?", "--max-tokens", "50"]), "Hello there.\n");
    assert_eq!(setup.succeed(&["ask", "?", "--model", "chat"]), "Hi.\n");
}

#[test]
fn a_state_folder_that_cannot_be_written_is_only_reported() {
    let setup = chat();
    drop_in(&setup, "a.toml", "state_dir = \"../chat.gguf/state\"\n");
    let daemon = setup.start();
    assert_eq!(setup.succeed(&["ask", "?"]), "Hi.\n");
    assert!(daemon.log().contains("is not writable; serving anyway"));
}
