//! `promptd run`.

use std::fs::{self, File};
use std::process::{Command, Output, Stdio};

use promptd_fixtures::scripted::{CHATML, Scripted};
use promptd_test_support::daemon::Setup;

fn chat(setup: &Setup, stdin: impl AsRef<[u8]>) -> Output {
    fs::write(setup.path("stdin"), stdin).unwrap();
    setup.command(&["run", "chat"]).stdin(File::open(setup.path("stdin")).unwrap()).output().unwrap()
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn a_path_needs_no_configuration() {
    let folder = tempfile::tempdir().unwrap();
    Scripted::spells("Küche 🫠").write(folder.path().join("m.gguf"));
    let mut command = Command::new(env!("CARGO_BIN_EXE_promptd"));
    let output = command.current_dir(&folder).args(["run", "m.gguf", "?", "--temperature", "0"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stdout, "Küche 🫠\n".as_bytes());
}

#[test]
fn a_name_finds_the_configured_model_with_its_defaults_or_else_the_stored_one() {
    let setup = Setup::default().model("chat", &Scripted::spells("Hello.")).toml("max_tokens = 2");
    fs::create_dir_all(setup.path("state/models")).unwrap();
    Scripted::spells("Stored.").write(setup.path("state/models/tiny.gguf"));
    assert_eq!(setup.succeed(&["run", "chat", "?"]), "He\n");
    assert_eq!(setup.succeed(&["run", "chat", "?", "--max-tokens", "4"]), "Hell\n");
    assert_eq!(setup.succeed(&["run", "tiny", "?"]), "Stored.\n");
    assert!(setup.fail(&["run", "tini", "?"]).contains("did you mean \"tiny\"?"));
    assert!(setup.fail(&["run", "absent.gguf", "?"]).contains("absent.gguf: No such file"));
}

#[test]
fn bad_arguments_are_usage_errors() {
    let setup = Setup::default();
    for arguments in [&[" "][..], &["?", "--temperature", "nan"], &["?", "--max-tokens", "0"]] {
        assert_eq!(setup.run(&[&["run", "chat"], arguments].concat()).status.code(), Some(2), "{arguments:?}");
    }
}

#[test]
fn each_line_from_a_pipe_is_a_turn_of_one_conversation() {
    // The template refuses a third question by quoting all that it was given.
    let quote = "{% if messages | length > 5 %}{{ raise_exception(messages | map(attribute='content') | join('/')) }}\
                 {% endif %}";
    let model = Scripted::spells("Hi.").template(&format!("{quote}{CHATML}"));
    let setup = Setup::default().model("chat", &model).toml("system = \"Be brief.\"");
    let output = chat(&setup, "\u{feff}one \r\n\r\ntwo\nthree");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b"Hi.\nHi.\n"[..]));
    assert!(stderr(&output).contains("Be brief./one/Hi./two/Hi./three"), "{output:?}");
}

#[test]
fn a_chat_goes_on_past_the_end_of_its_context() {
    let setup = Setup::default().model("chat", &Scripted::spells("Hi.").context(256));
    let output = chat(&setup, "a question\n".repeat(50));
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stdout, "Hi.\n".repeat(50).as_bytes());
}

#[test]
fn input_that_is_not_lines_of_text_is_refused() {
    let setup = Setup::default().model("chat", &Scripted::spells("Hi."));
    assert!(stderr(&chat(&setup, b"caf\xe9\n")).contains("not UTF-8"));
    assert!(stderr(&chat(&setup, vec![b'a'; 2 << 20])).contains("longer than the limit"));
}

#[test]
fn a_closed_pipe_ends_the_answer_quietly() {
    let setup = Setup::default().model("chat", &Scripted::rambles(1000));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = setup.command(&["run", "chat", "?"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!(stderr(&output), "");
}
