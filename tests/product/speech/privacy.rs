//! Neither audio nor a transcript reaches a log or the disk.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use promptd_audio::to_pcm;
use promptd_fixtures::images::base64;
use promptd_test_support::broker::Broker;
use promptd_test_support::port::Port;
use serde_json::json;

use super::wyoming::{Client, with_wyoming};
use super::*;

/// Whether any file under `path` holds `bytes`.
fn holds(path: &Path, bytes: &[u8]) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), bytes)),
        Err(_) => path.is_file() && fs::read(path).unwrap().windows(bytes.len()).any(|window| window == bytes),
    }
}

/// As the prompt cache saves it: the scripted model has a token for each byte.
fn as_ids(text: &str) -> Vec<u8> {
    text.bytes().flat_map(|byte| u32::from(byte).to_le_bytes()).collect()
}

#[test]
fn a_spoken_conversation_leaves_only_its_system_text_on_the_disk() {
    let system = "There is a lamp. ".repeat(20);
    // As Home Assistant goes on with a transcript: as text, in a request that knows nothing of speech.
    let go_on_in_text = |http: &Port| {
        let mut messages = vec![json!({ "role": "system", "content": system })];
        for _ in 0..4 {
            messages.push(json!({ "role": "user", "content": HEARD.repeat(8) }));
            messages.push(
                http.post("/api/chat", json!({ "messages": messages, "stream": false })).json(200)["message"].take(),
            );
        }
    };
    let stop = |mut daemon: promptd_test_support::process::Process| {
        daemon.signal(Signal::SIGTERM);
        assert!(daemon.wait().success());
    };
    let (broker, http, wyoming) = (Broker::running(), Port::reserve(), Port::reserve());

    let typed = http.add_to(Setup::default().model("chat", &Scripted::says(["Done."])));
    let daemon = typed.start();
    go_on_in_text(&http);
    stop(daemon);
    assert!(holds(&typed.path("state"), &as_ids(HEARD)), "this test would see no leak");

    let setup = with_wyoming(http.add_to(assistant()).mqtt(&broker), &wyoming);
    let daemon = setup.start();
    let mut caller = broker.caller();
    for _ in 0..4 {
        let request = json!({ "audio": base64(&question()), "system": system, "session": "s", "speak": true });
        assert_eq!(caller.ask(request)["transcript"], HEARD);
    }
    assert_eq!(super::http::transcribe(&http, &question(), &[]).json(200)["text"], HEARD);
    let mut client = Client::new(&wyoming);
    client.record(&to_pcm(&babble(1.0)), speech::RATE, 1);
    client.expect("transcript");
    client.send("synthesize", json!({ "text": HEARD, "voice": { "speaker": "absent" } }));
    client.expect("error");
    go_on_in_text(&http);
    stop(daemon);

    assert!(holds(&setup.path("state"), &as_ids(&system)));
    let sound = &question()[3000..3030];
    for place in ["state", "run", "promptd.log"] {
        for secret in [b"sesame", &as_ids("sesame")[..], sound, base64(sound).as_bytes()] {
            assert!(!holds(&setup.path(place), secret), "{place}");
        }
    }
}
