//! Models with a `url`, on a mock server.

mod faults;
mod mock;
mod probe;
mod sibling;

use std::io;
use std::sync::mpsc;

use promptd_fixtures::images::{base64, in_each_format, jpeg, pattern, with_segment};
use promptd_test_support::broker::REPLY;
use promptd_test_support::bus::Bus;
use promptd_test_support::daemon::Setup;
use promptd_test_support::port::Port;
use promptd_test_support::process::{Process, wait_for};
use serde_json::{Value, json};

use self::mock::{Call, MODEL, Mock};
use crate::axera::{SPARE, from_fallback, with_fallback};
use crate::served::Served;

fn with_server(setup: Setup, port: &Port) -> Setup {
    setup.toml(&format!("[[model]]\nname = {MODEL:?}\nurl = \"http://{}/v1\"", port.address()))
}

/// For a daemon whose first model is on a server.
impl Served {
    /// Returns once the first probe has ended.
    fn probed(setup: Setup) -> Self {
        let served = Self::start(setup);
        served.setup.run(&["status", "--wait-ready", "60"]);
        served
    }

    /// `more` adds to the model's table.
    fn by(
        more: fn(Setup) -> Setup,
        chat: impl Fn(&mut Call) -> io::Result<()> + Send + Sync + 'static,
    ) -> (Self, Mock, Port) {
        let port = Port::reserve();
        let mock = Mock::sound(port.address(), chat);
        (Self::probed(more(with_server(Setup::default(), &port))), mock, port)
    }

    /// Returns the reason.
    #[track_caller]
    fn wait_for_state(&self, state: &str) -> String {
        wait_for(state, || {
            let model = &self.setup.status()["models"][0];
            (model["state"] == state).then(|| model["reason"].as_str().unwrap().to_owned())
        })
    }

    /// The text, the device and whether it fell back, or else the kind of error.
    fn result_of(&mut self, request: Value) -> Value {
        let reply = self.caller.ask(request);
        match &reply["error"] {
            Value::Null => json!([reply["text"], reply["device"], reply["fallback"]]),
            kind => kind.clone(),
        }
    }
}

fn from_server(text: &str) -> Value {
    json!([text, "remote", false])
}

fn level() -> Value {
    json!({ "type": "object", "properties": { "level": { "type": "integer", "maximum": 100 } }, "required": ["level"] })
}

fn lamp() -> Value {
    json!([{ "name": "lamp", "parameters": level() }])
}

#[tokio::test]
async fn a_server_answers_on_every_transport_and_in_a_command() {
    let (server, http, bus) = (Port::reserve(), Port::reserve(), Bus::running());
    let mock = Mock::sound(server.address(), |call| {
        call.delta(json!({ "reasoning_content": "Hm." }))?;
        call.say(&["It is", " on."])
    });
    let mut served = Served::probed(http.add_to(with_server(Setup::default(), &server).dbus(&bus)));
    let shown =
        json!({ "name": MODEL, "kind": "chat", "state": "ready", "device": "remote", "reason": "", "context": 32768 });
    assert_eq!(served.setup.status()["models"][0], shown);

    served.caller.request(json!({ "prompt": "Is it?", "stream": true, "think": true, "seed": u64::MAX - 1, "top_k": 3,
        "stop": ["Hm"] }));
    let [first, second, last] = [(); 3].map(|()| served.caller.json(REPLY));
    assert_eq!(
        [&first["text"], &second["text"], &last["text"], &last["thinking"]],
        ["It is", " on.", "It is on.", "Hm."]
    );
    assert_eq!([&last["prompt_tokens"], &last["completion_tokens"]], [11, 3]);
    let expected = json!({
        "model": MODEL, "stream": true, "stream_options": { "include_usage": true },
        "messages": [{ "role": "user", "content": "Is it?" }],
        "chat_template_kwargs": { "enable_thinking": true, "thinking": true },
        "max_tokens": 1024, "top_k": 3, "seed": u32::MAX - 1, "loop_detect_window": 0,
    });
    assert_eq!(mock.asked(), [expected], "a server would heed a stop string in the reasoning too");
    assert_eq!(served.caller.ask(json!({ "prompt": "Is it?", "stop": ["1", "2", "3", "4", " on"] }))["text"], "It is");
    assert_eq!(mock.asked().last().unwrap()["stop"], json!(["1", "2", "3", "4"]));

    let reply = bus.client().await.ask("Is it?", &[]).await.unwrap();
    assert_eq!([&reply["text"], &reply["device"]], ["It is on.", "remote"]);
    let chat = json!({ "messages": [{ "role": "user", "content": "Is it?" }], "stream": false });
    assert_eq!(
        http.post("/v1/chat/completions", chat.clone()).json(200)["choices"][0]["message"]["content"],
        "It is on."
    );
    assert_eq!(http.post("/api/chat", chat).json(200)["message"]["content"], "It is on.");
    assert_eq!(http.get("/api/tags").json(200)["models"][0]["name"], MODEL);
    for command in [&["ask", "Is it?"][..], &["run", MODEL, "Is it?"]] {
        assert_eq!(served.setup.succeed(command).trim(), "It is on.");
    }
    assert!(served.setup.succeed(&["check"]).contains("/v1 on remote"));
    assert!(served.setup.fail(&["tokenize", MODEL]).contains("runs on a server"));
}

#[test]
fn calls_and_json_are_checked_against_the_bounds_that_the_server_never_sees() {
    let (mut served, mock, _port) = Served::by(with_fallback, |call| {
        let number = call.seen.prompt().to_owned();
        if call.seen.body["tools"].is_array() {
            return call.call("lamp", json!({ "level": number.parse::<u32>().unwrap() }));
        }
        for (token, logprob) in [("{\"level\": ", -3.0), (&number, 0.5_f64.ln()), ("}", -3.0)] {
            let logprobs = json!({ "content": [{ "token": token, "logprob": logprob }] });
            call.choice(json!({ "delta": { "content": token }, "logprobs": logprobs }))?;
        }
        call.end("stop")
    });
    let reply = served.caller.ask(json!({ "prompt": "40", "schema": level() }));
    assert_eq!(json!([reply["text"], reply["confidence"], reply["logprobs"]]), json!(["{\"level\": 40}", 0.5, null]));
    let reply = served.caller.ask(json!({ "prompt": "40", "tools": lamp() }));
    assert_eq!(json!([reply["tool_calls"][0]["arguments"], reply["confidence"]]), json!([{ "level": 40 }, null]));
    for request in [json!({ "prompt": "150", "schema": level() }), json!({ "prompt": "150", "tools": lamp() })] {
        let reply = served.caller.ask(request);
        assert_eq!(reply["error"], "out_of_range");
        assert!(
            ["level", "150", "100"].iter().all(|part| reply["message"].as_str().unwrap().contains(part)),
            "{reply}"
        );
    }
    assert!(!json!(mock.asked()).to_string().contains("maximum"));
}

#[test]
fn a_session_sends_as_much_of_its_history_as_the_server_takes() {
    let (mut served, mock, _port) = Served::by(with_fallback, |call| {
        match call.seen.body["messages"].as_array().unwrap().len() > 5 || call.seen.prompt() == "long" {
            true => call.refuse(400, "This model's maximum context length is 9 tokens."),
            false => call.say(&["Yes."]),
        }
    });
    let dropped = ["a", "b", "c", "d"]
        .map(|it| served.caller.ask(json!({ "prompt": it, "session": "s" }))["dropped_turns"].take());
    assert_eq!(json!(dropped), json!([null, null, null, 1]));
    let sent = mock.asked().pop().unwrap();
    let contents = Vec::from_iter(sent["messages"].as_array().unwrap().iter().map(|message| &message["content"]));
    assert_eq!(contents, ["b", "Yes.", "c", "Yes.", "d"]);
    assert_eq!(served.result_of(json!({ "prompt": "long" })), from_fallback());
    served.wait_for_state("ready");
}

#[test]
fn a_picture_goes_as_an_upright_jpeg_or_png() {
    let (mut served, mock, _port) = Served::by(|setup| setup, |call| call.say(&["Stripes."]));
    let exif = b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0";
    let turned = with_segment(&jpeg(pattern(16, 24, 0)), 0xe1, exif);
    for file in in_each_format(&pattern(24, 16, 0)).map(|(_, file)| file).into_iter().chain([turned]) {
        assert_eq!(served.result_of(json!({ "prompt": "What?", "images": [base64(&file)] })), from_server("Stripes."));
        let parts = mock.asked().pop().unwrap()["messages"][0]["content"].take();
        assert_eq!(parts[1], json!({ "type": "text", "text": "What?" }));
        let (kind, data) = parts[0]["image_url"]["url"].as_str().unwrap().split_once(";base64,").unwrap();
        let bytes = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, data).unwrap();
        let format = image::guess_format(&bytes).unwrap().to_mime_type();
        assert!(["image/jpeg", "image/png"].contains(&format) && kind == format!("data:{format}"));
        assert_eq!(image::load_from_memory(&bytes).unwrap().into_rgb8().dimensions(), (24, 16));
    }
}

#[test]
fn a_cancellation_or_a_deadline_closes_the_connection_while_others_are_answered() {
    let (sender, closed) = mpsc::channel();
    let (mut served, _mock, _port) = Served::by(with_fallback, move |call| {
        if call.seen.prompt() == "quick" {
            return call.say(&["Yes."]);
        }
        let outcome = call.text("It is").and_then(|()| call.hang());
        let _ = sender.send(());
        outcome
    });
    served.caller.request(json!({ "id": 1, "prompt": "slow", "stream": true }));
    assert_eq!(served.caller.json(REPLY)["text"], "It is");
    served.caller.subscribe("promptd/other");
    served.caller.request(json!({ "prompt": "quick", "reply_to": "promptd/other" }));
    assert_eq!(served.caller.final_message("promptd/other")["text"], "Yes.");
    served.caller.publish("promptd/test/cancel", "1");
    let reply = served.caller.final_message(REPLY);
    assert_eq!([&reply["text"], &reply["finish_reason"]], ["It is", "cancelled"]);
    wait_for("the connection to close", || closed.try_recv().ok());

    assert_eq!(served.result_of(json!({ "prompt": "slow", "timeout_ms": 100 })), "timeout");
    assert_eq!(served.result_of(json!({ "prompt": "quick" })), from_server("Yes."));
}

#[test]
fn a_raw_prompt_is_completed_and_a_reply_in_one_piece_is_read() {
    let (mut served, mock, _port) = Served::by(
        |setup| setup,
        |call| call.json(200, json!({ "choices": [{ "text": " a time", "finish_reason": "length" }] })),
    );
    let reply = served.caller.ask(json!({ "prompt": "Once upon", "raw": true }));
    assert_eq!([&reply["text"], &reply["finish_reason"]], [" a time", "length"]);
    let seen = mock.seen().pop().unwrap();
    assert_eq!((&seen.path[..], &seen.body["prompt"]), ("/v1/completions", &json!("Once upon")));
}
