//! What `ask` and `run` have in common: their options and standard input. And the chat at a terminal.

use std::fs;
use std::process::{Command, Stdio};

use promptd_fixtures::scripted::{CHATML, Scripted};
use promptd_test_support::daemon::Setup;
use promptd_test_support::terminal::Terminal;
use serde_json::Value;

const COMMANDS: [&str; 2] = ["ask", "run chat"];

/// Its model says "Hi.", but refuses a conversation that ends in "?" by quoting all of it.
fn quoter() -> Setup {
    let quote = "{% if messages[-1].content.endswith('?') %}\
                 {{ raise_exception('[' ~ messages | map(attribute='content') | join('/') ~ ']') }}{% endif %}";
    Setup::default()
        .model("chat", &Scripted::spells("Hi.").template(&format!("{quote}{CHATML}")))
        .toml("system = \"Own\"")
}

/// The stdout and the stderr of a script in which `promptd` has this configuration.
fn shell(setup: &Setup, script: &str) -> [String; 2] {
    let promptd = format!("{} --config promptd.toml", env!("CARGO_BIN_EXE_promptd"));
    let mut shell = Command::new("sh");
    let output = shell.args(["-c", &script.replace("promptd", &promptd)]).current_dir(setup.path("")).output().unwrap();
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn standard_input_is_the_prompt_or_follows_it() {
    let setup = quoter();
    let _daemon = setup.start();
    fs::write(setup.path("notes"), "\u{feff}one\r\ntwo?\r\n").unwrap();
    for (script, expected) in [
        ("cat notes | COMMAND -", "[Own/one two?]"),
        ("COMMAND Sum < notes; true", "[Own/Sum one two?]"),
        ("(sleep 0.5; cat notes) | COMMAND Sum --system Mine", "[Mine/Sum one two?]"),
        ("printf 'caf\\351' | COMMAND Sum", "not UTF-8"),
        ("cat notes | { sleep 0.2; COMMAND Sum; true; }", "standard input is not read"),
        (": | COMMAND -", "is empty"),
    ] {
        for command in COMMANDS {
            let [_, said] = shell(&setup, &script.replace("COMMAND", &format!("promptd {command}")));
            let said = Vec::from_iter(said.split_whitespace()).join(" ");
            assert!(said.contains(expected), "{command}: {script}: {said}");
        }
    }
    assert_eq!(shell(&setup, "echo Hello | promptd ask")[0], "Hi.\n");
}

#[test]
fn input_that_a_command_merely_inherits_is_left_alone() {
    let setup = quoter();
    let _daemon = setup.start();
    for command in COMMANDS {
        let script = format!("printf 'a\\nb\\n' | while read -r line; do promptd {command} $line; done");
        assert_eq!(shell(&setup, &script)[0], "Hi.\nHi.\n");
        let script = format!("printf 'a\\nb\\n' > lines; while read -r line; do promptd {command} $line; done < lines");
        assert_eq!(shell(&setup, &script)[0], "Hi.\nHi.\n");

        let arguments = Vec::from_iter(command.split(' ').chain(["Hello"]));
        let mut child = setup.command(&arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let _never_closed = child.stdin.take();
        assert_eq!(child.wait_with_output().unwrap().stdout, b"Hi.\n");
    }
}

#[test]
fn a_schema_is_a_file_or_json_and_the_whole_reply_can_be_json_too() {
    let setup = Setup::default().model("chat", &Scripted::says(["true"]));
    let _daemon = setup.start();
    fs::write(setup.path("flag.json"), "\u{feff}{\r\n  \"type\": \"boolean\"\r\n}\r\n").unwrap();
    fs::write(setup.path("cut.json"), "{\n  \"type\": ").unwrap();
    for command in COMMANDS {
        let with = |options: &str| shell(&setup, &format!("promptd {command} Well {options}"));
        let reply: Value = serde_json::from_str(&with("--schema flag.json --json")[0]).unwrap();
        assert!(reply["text"] == "true" && reply["confidence"].is_number() && reply["device"] == "cpu", "{reply}");
        assert_eq!(with(r#"--schema ' {"type": "boolean"}'"#)[0], "true\n");
        assert!(
            with("--schema cut.json")[1].contains("cut.json is not valid JSON: EOF while parsing a value at line 2")
        );
        assert!(with("--schema absent.json")[1].contains("absent.json: No such file"));
        let refusal: Value = serde_json::from_str(&with(r#"--json --schema '{"type": 7}'"#)[0]).unwrap();
        assert_eq!(refusal["error"], "bad_request");
    }
}

#[test]
fn a_chat_at_a_terminal_has_editing_history_and_commands() {
    const LEFT: &str = "\x1b[D";
    const UP: &str = "\x1b[A";
    let setup = quoter();
    let mut chat = Terminal::start(setup.command(&["run", "chat"]));
    for (keys, expected) in [
        (format!("Kche{}ü\r", LEFT.repeat(3)), "Hi."),
        (format!("{UP}?\r"), "[Own/Küche/Hi./Küche?]"),
        ("/help\r".into(), "forget the conversation"),
        ("/hlep\r".into(), "no command /hlep"),
        ("dropped\x03".into(), "To leave"),
        ("/clear\r".into(), "\n"),
        ("/etc/hosts?\r".into(), "[Own//etc/hosts?]"),
        ("/bye\r".into(), "\n"),
    ] {
        chat.expect("> ");
        chat.press(&keys);
        chat.expect(expected);
    }
    assert!(chat.wait().success());
    assert_eq!(Terminal::start(setup.command(&["ask"])).wait().code(), Some(2));
}
