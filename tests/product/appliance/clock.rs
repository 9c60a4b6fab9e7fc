//! A board with no battery wakes up in 1970, and leaps when it finds a time server. libfaketime plays its clock.

use std::fs;
use std::process::Command;

use promptd_fixtures::scripted::Scripted;
use promptd_test_support::broker::{Broker, REPLY};
use promptd_test_support::daemon::Setup;
use promptd_test_support::freeze::Frozen;
use promptd_test_support::process::{Process, wait_for};
use serde_json::json;

use super::{agreeable, assert_fails, pull};

const DAWN: &str = "1970-01-02";
const FUTURE: &str = "2200-01-01";
const DAY_MS: u64 = 86_400_000;

fn set_clock(setup: &Setup, date: &str) {
    // The file is read at every look at the clock, so it must never be half written.
    fs::write(setup.path("clock.new"), format!("{date} 00:00:00\n")).unwrap();
    fs::rename(setup.path("clock.new"), setup.path("clock")).unwrap();
}

/// Gives `command` the clock of [`set_clock`]. As on a real system, the monotonic one is not affected.
fn on_fake_clock(setup: &Setup, mut command: Command) -> Command {
    command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1").env("TZ", "UTC");
    command.env("FAKETIME_TIMESTAMP_FILE", setup.path("clock")).env("FAKETIME_NO_CACHE", "1");
    command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("NO_FAKE_STAT", "1");
    command
}

fn start(setup: &Setup, date: &str) -> Process {
    set_clock(setup, date);
    let daemon = Process::spawn(&mut on_fake_clock(setup, setup.command(&["serve"])), &setup.path("promptd.log"));
    setup.wait_until_ready();
    assert!(daemon.log().contains(date), "the clock is the real one; scripts/test installs libfaketime");
    daemon
}

#[test]
fn a_template_that_prints_the_date_works_on_any_day() {
    let template = "{{ strftime_now('%d %B %Y') }}{% for message in messages %}{{ message.content }}{% endfor %}";
    let setup = Setup::default().model("chat", &Scripted::says(["Yes."]).template(template));
    let _daemon = start(&setup, DAWN);
    for date in [DAWN, FUTURE, "1969-12-31"] {
        set_clock(&setup, date);
        assert_eq!(setup.succeed(&["ask", "Hi"]), "Yes.\n", "{date}");
    }
}

#[test]
fn a_leap_forward_ends_no_waiting_request_and_no_session() {
    let broker = Broker::running();
    let setup = Setup::default().one_long_winded_slot().mqtt(&broker);
    let daemon = start(&setup, DAWN);
    let mut caller = broker.caller();
    assert_eq!(caller.ask(json!({ "prompt": "Hi", "max_tokens": 1, "session": "a" }))["turn"], 1);

    let occupant = setup.occupy();
    caller.request(json!({ "id": 1, "prompt": "Hi", "max_tokens": 1, "timeout_ms": 600_000 }));
    caller.request(json!({ "id": 2, "prompt": "Hi", "max_tokens": 1, "deadline_unix_ms": 2 * DAY_MS }));
    assert_eq!(caller.ask(json!({ "id": "sync" }))["id"], "sync");
    set_clock(&setup, FUTURE);
    drop(occupant);
    for id in [1, 2] {
        let reply = caller.final_message(REPLY);
        assert!(reply["id"] == id && reply["text"] == "w0 " && reply["ttft_ms"].as_f64() < Some(6e5), "{reply}");
    }
    assert_eq!(caller.ask(json!({ "prompt": "Hi", "max_tokens": 1, "session": "a" }))["turn"], 2);
    assert!(!daemon.log().contains("not connected"));
}

#[test]
fn a_leap_back_does_not_put_off_a_timeout() {
    let broker = Broker::running();
    let setup = Setup::default().model("chat", &Scripted::says(["Yes."])).mqtt(&broker);
    let daemon = start(&setup, FUTURE);
    let mut caller = broker.caller();
    let _frozen = Frozen::workers_of(&daemon);
    caller.request(json!({ "id": "late", "prompt": "Hi", "timeout_ms": 2000 }));
    caller.request(json!({ "id": "sync" }));
    let first = caller.final_message(REPLY);
    set_clock(&setup, DAWN);
    let replies = [first, caller.final_message(REPLY)];
    assert!(replies.iter().any(|reply| reply["id"] == "late" && reply["error"] == "timeout"), "{replies:?}");
}

#[test]
fn a_deadline_that_a_fast_clock_has_passed_points_to_the_clock() {
    let broker = Broker::running();
    let setup = agreeable().mqtt(&broker);
    let _daemon = start(&setup, FUTURE);
    let mut caller = broker.caller();
    let request = json!({ "prompt": "Hi", "deadline_unix_ms": 30_000 * DAY_MS });
    let reply = caller.ask(request.clone());
    assert!(reply["error"] == "timeout" && reply["message"].to_string().contains("clock"), "{reply}");
    set_clock(&setup, DAWN);
    assert_eq!(caller.ask(request)["text"], "Yes.");
}

#[test]
fn a_certificate_that_seems_out_of_date_points_to_the_clock() {
    let setup = Setup::default();
    let openssl = |line: &str| {
        let mut command = Command::new("openssl");
        command.args(line.split(' ')).current_dir(setup.path(""));
        command
    };
    let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub -keyout key -out cert";
    assert!(openssl(certify).output().unwrap().status.success());
    let server =
        Process::spawn(&mut openssl("s_server -www -accept 127.0.0.1:0 -cert cert -key key"), &setup.path("hub.log"));
    let address = wait_for("the server", || Some(server.log().split_once("ACCEPT ")?.1.split_once('\n')?.0.to_owned()));

    for date in [DAWN, FUTURE] {
        set_clock(&setup, date);
        let mut pull = on_fake_clock(&setup, pull(&setup, &format!("https://{address}")));
        assert_fails(pull.env("SSL_CERT_FILE", setup.path("cert")), &["clock", date]);
    }
}
