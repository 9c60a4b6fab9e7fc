//! A server that goes away, stalls or writes nonsense.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

/// Each prompt names a way of going wrong.
fn misbehave(call: &mut Call) -> io::Result<()> {
    let filler = "x".repeat(60_000);
    match call.seen.prompt() {
        "loop" => (0..).try_for_each(|_| call.text("la ")),
        "loop and stop" => call.say(&[&"I am sorry. ".repeat(200)]),
        "words without end" => (0..).try_for_each(|n| call.text(&format!("{n} "))),
        "line without end" => (0..).try_for_each(|_| call.stream(&filler)),
        "comments without end" => (0..).try_for_each(|_| call.stream(&format!(":{filler}\n\n"))),
        "call without end" => {
            (0..).try_for_each(|_| call.delta(json!({ "tool_calls": [{ "function": { "arguments": filler } }] })))
        }
        "garbage" => call.stream("data: {]\n\n"),
        "prose" => call.say(&["Sure!"]),
        "wrong shape" => call.say(&["{\"level\": \"high\"}"]),
        "other tool" => call.call("door", json!({})),
        "error" => call.refuse(500, "the device is lost"),
        "refusal" => call.refuse(400, "no such role"),
        "break" => call.text("It"),
        "stall" => call.hang(),
        _ => call.say(&["Yes."]),
    }
}

const NONSENSE: [&str; 7] = [
    "loop",
    "loop and stop",
    "words without end",
    "line without end",
    "comments without end",
    "call without end",
    "garbage",
];

#[test]
fn nonsense_ends_in_an_error_within_bounded_memory_and_the_server_stays_in_service() {
    let (mut served, _mock, _port) = Served::by(|setup| setup, misbehave);
    assert_eq!(served.result_of(json!({ "prompt": "prose", "schema": level() })), "incomplete");
    let before = served.daemon.kib("VmHWM");
    for (prompt, stream) in NONSENSE.into_iter().flat_map(|prompt| [(prompt, false), (prompt, true)]) {
        assert_eq!(served.result_of(json!({ "prompt": prompt, "stream": stream })), "incomplete", "{prompt}");
    }
    assert_eq!(served.result_of(json!({ "prompt": "call without end", "max_tokens": 1 << 20 })), "incomplete");
    assert!(served.daemon.kib("VmHWM") < before + (16 << 10));
    assert_eq!(served.result_of(json!({ "prompt": "wrong shape", "schema": level() })), "incomplete");
    assert_eq!(served.result_of(json!({ "prompt": "other tool", "tools": lamp() })), "out_of_range");
    assert_eq!(served.result_of(json!({ "prompt": "other tool" })), "out_of_range");
    assert_eq!(served.result_of(json!({ "prompt": "refusal" })), "bad_request");
    let reply = served.caller.ask(json!({ "prompt": "error" }));
    assert!(
        reply["error"] == "unavailable" && reply["message"].as_str().unwrap().contains("device is lost"),
        "{reply}"
    );
    assert_eq!(served.result_of(json!({ "prompt": "Hi" })), from_server("Yes."));
    assert!(!served.daemon.log().contains("device is lost"));
}

#[test]
fn the_fallback_starts_again_unless_nonsense_was_sent_and_goes_on_from_a_clean_break() {
    let (mut served, _mock, _port) = Served::by(with_fallback, misbehave);
    for prompt in NONSENSE.into_iter().chain(["error", "refusal"]) {
        assert_eq!(served.result_of(json!({ "prompt": prompt })), from_fallback(), "{prompt}");
    }
    assert_eq!(served.result_of(json!({ "prompt": "loop", "stream": true })), "incomplete");
    let reply = served.caller.ask(json!({ "prompt": "prose", "schema": { "const": 7 } }));
    assert_eq!(json!([reply["text"], reply["fallback"]]), json!(["7", true]), "{reply}");

    served.caller.request(json!({ "prompt": "break", "stream": true }));
    let [first, second, last] = [(); 3].map(|()| served.caller.json(REPLY));
    assert_eq!([&first["text"], &second["text"], &last["text"]], ["It", SPARE, "It may be on."]);
    assert_eq!(json!([last["device"], last["fallback"]]), json!(["remote", true]));
    served.daemon.wait_for_log("broke off");
    served.wait_for_state("ready");
    assert_eq!(served.result_of(json!({ "prompt": "break" })), from_fallback());
}

#[test]
fn a_server_that_is_gone_is_not_asked_until_it_is_back() {
    let (mut served, mock, port) = Served::by(with_fallback, misbehave);
    drop(mock);
    assert_eq!(served.result_of(json!({ "prompt": "Hi" })), from_fallback());
    assert!(served.wait_for_state("degraded").ends_with("is down: connection refused"));

    let is_loaded = Arc::new(AtomicBool::new(false));
    let own = is_loaded.clone();
    let mock = Mock::start(port.address(), None, move |call| {
        if own.load(SeqCst) { call.pass() } else { call.refuse(503, "Loading model") }
    });
    served.daemon.wait_for_log("Loading model");
    assert_eq!(served.result_of(json!({ "prompt": "Hi" })), from_fallback());
    assert!(mock.asked().is_empty());
    is_loaded.store(true, SeqCst);
    served.wait_for_state("ready");
    assert_eq!(served.result_of(json!({ "prompt": "Hi" })), from_server("Hello."));
}

#[test]
fn a_server_that_sends_no_token_or_answers_nothing_at_all_is_given_up() {
    let (mut served, _mock, _port) = Served::by(|setup| setup.toml("silence_s = 1"), misbehave);
    let reply = served.caller.ask(json!({ "prompt": "stall" }));
    assert!(
        reply["error"] == "unavailable" && reply["message"].as_str().unwrap().contains("no token for 1 s"),
        "{reply}"
    );

    let (mut served, mock, port) = Served::by(with_fallback, misbehave);
    drop(mock);
    let _frozen = std::net::TcpListener::bind(port.address()).unwrap();
    assert_eq!(served.result_of(json!({ "prompt": "Hi" })), from_fallback());
    assert!(served.wait_for_state("degraded").contains("has answered none"));
}

#[test]
fn a_server_that_has_begun_to_loop_on_everything_is_taken_out_of_service() {
    let port = Port::reserve();
    let is_broken = AtomicBool::new(false);
    let _mock = Mock::start(port.address(), None, move |call| {
        is_broken.fetch_or(call.seen.prompt() == "Hi", SeqCst);
        if is_broken.load(SeqCst) && call.seen.body.is_object() {
            (0..).try_for_each(|_| call.text("G"))
        } else {
            call.pass()
        }
    });
    let mut served = Served::probed(with_fallback(with_server(Setup::default(), &port)));
    assert_eq!(served.result_of(json!({ "prompt": "Hi" })), from_fallback());
    assert!(served.wait_for_state("degraded").ends_with("kept repeating itself"));
}
