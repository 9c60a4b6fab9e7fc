//! `promptd ask` and `promptd status`, and the socket between them and the daemon.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::Broker;
use promptd_test_support::daemon::Setup;
use promptd_test_support::process::wait_for;
use serde_json::json;

const SOCKET: &str = "run/control.sock";

fn agreeable() -> Setup {
    Setup::default().model("chat", &Scripted::says(["Yes", "."]))
}

#[test]
fn ask_prints_the_answer_or_fails_with_the_message() {
    let setup = agreeable().model("other", &Scripted::says(["No."]));
    assert!(setup.fail(&["ask", "Hi"]).contains("the daemon is not running"));
    let _daemon = setup.start();
    assert_eq!(setup.succeed(&["ask", "{ two\nlines"]), "Yes.\n");
    assert_eq!(setup.succeed(&["ask", "Hi", "--model", "other", "--temperature", "0"]), "No.\n");
    assert_eq!(setup.fail(&["ask", " "]), "promptd: The prompt is empty.\n");

    let cut = setup.run(&["ask", "Hi", "--max-tokens", "1"]);
    assert!(cut.stdout == b"Yes\n" && String::from_utf8_lossy(&cut.stderr).contains("cut short"), "{cut:?}");
}

#[test]
fn a_closed_pipe_ends_ask_quietly() {
    let setup = agreeable();
    let _daemon = setup.start();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = setup.command(&["ask", "Hi"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

#[test]
fn status_shows_the_models() {
    let setup = agreeable().toml("context = 512");
    assert!(setup.fail(&["status", "--wait-ready", "0.1"]).contains("the daemon is not running"));
    assert_eq!(setup.run(&["status", "--wait-ready", "soon"]).status.code(), Some(2));
    let _daemon = setup.start();
    assert!(setup.succeed(&["status"]).contains("model chat: ready on cpu, context 512\n"));
    let status = setup.status();
    assert!(status["ready"] == true && status["models"][0]["state"] == "ready", "{status}");
}

#[test]
fn waiting_fails_with_the_cause_when_no_model_can_answer() {
    let broken = agreeable();
    fs::write(broken.path("chat.gguf"), "<html>Not Found</html>").unwrap();
    for (setup, cause) in [(broken, "chat.gguf"), (Setup::default(), "model")] {
        let _daemon = setup.spawn();
        assert!(setup.fail(&["status", "--wait-ready", "60"]).contains(cause));
        assert!(setup.fail(&["ask", "Hi"]).contains("model"));
        assert_eq!(setup.status()["ready"], false);
    }
}

#[test]
fn hanging_up_cancels_even_a_request_that_is_still_queued() {
    let setup = Setup::default().one_long_winded_slot().toml("max_queue = 1");
    let _daemon = setup.start();
    let _occupant = setup.occupy();
    let probe = || setup.exchange(b"ask {\"prompt\": \"Hi\", \"timeout_ms\": 1}\n")["error"].clone();

    let mut queued = UnixStream::connect(setup.path(SOCKET)).unwrap();
    queued.write_all(b"ask Hi\n").unwrap();
    // The daemon takes clients in order, so once this one is served the other is in the queue.
    setup.status();
    assert_eq!(probe(), "busy");
    drop(queued);
    wait_for("room in the queue", || (probe() == "timeout").then_some(()));
}

#[test]
fn a_second_daemon_is_refused_and_a_dead_one_is_replaced() {
    let setup = agreeable();
    let first = setup.start();
    assert_eq!(fs::metadata(setup.path(SOCKET)).unwrap().permissions().mode() & 0o777, 0o660);
    assert!(setup.fail(&["serve"]).contains("another promptd is serving"));
    assert_eq!(setup.succeed(&["ask", "Hi"]), "Yes.\n");

    drop(first);
    assert!(setup.path(SOCKET).exists());
    let _second = setup.start();
    assert_eq!(setup.succeed(&["ask", "Hi"]), "Yes.\n");
}

#[test]
fn the_daemon_serves_without_a_usable_runtime_folder() {
    let broker = Broker::running();
    let setup = agreeable().mqtt(&broker);
    // Unlike a mode, a file in the way also stops root.
    fs::write(setup.path("run"), "").unwrap();
    let daemon = setup.spawn();
    daemon.wait_for_log("writable runtime_dir");
    assert_eq!(broker.caller().ask(json!({ "prompt": "Hi" }))["text"], "Yes.");
}

#[test]
fn garbage_an_endless_line_and_a_crowd_are_refused() {
    let setup = agreeable();
    let _daemon = setup.start();
    assert_eq!(setup.exchange(b"\xff\0\n")["error"], "bad_request");
    assert_eq!(setup.exchange(format!("ask {}", "a".repeat(17 << 20)).as_bytes())["error"], "too_large");

    let join = |_| {
        let mut stream = UnixStream::connect(setup.path(SOCKET)).unwrap();
        let _ = stream.write_all(b"status\n");
        stream
    };
    let crowd: Vec<_> = (0..128).map(join).collect();
    assert!(setup.fail(&["status"]).contains("too many local clients"));
    drop(crowd);
    wait_for("room for a client", || setup.status().as_object().map(drop));
}
