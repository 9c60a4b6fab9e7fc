use std::io::{Read, Write};

use promptd_test_support::port::{Answer, Port};
use promptd_test_support::process::wait_for;
use serde_json::{Value, json};

use super::*;

const SPEECH: &str = "/v1/audio/speech";

pub fn transcribe(port: &Port, file: &[u8], fields: &[(&str, &str)]) -> Answer {
    let part = |name: &str| format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
    let fields = String::from_iter(fields.iter().map(|(name, value)| format!("{}{value}\r\n", part(name))));
    let body = [fields.as_bytes(), part("file").as_bytes(), file, b"\r\n--b--\r\n"].concat();
    port.call("POST", "/v1/audio/transcriptions", &[("content-type", "multipart/form-data; boundary=b")], body)
}

/// Waits until the voice has nothing to do, and returns how many sentences it has made.
pub fn sentences_made(port: &Port) -> usize {
    wait_for("the voice to rest", || {
        let metrics = port.get("/metrics").body;
        let made = metrics
            .lines()
            .find_map(|line| line.strip_prefix("promptd_requests_total{model=\"mouth\",outcome=\"stop\"} "));
        made?.parse().ok().filter(|_| metrics.contains("promptd_requests_active{model=\"mouth\"} 0"))
    })
}

#[test]
fn a_transcription_comes_in_each_of_openais_formats() {
    let port = Port::reserve();
    let setup = port.add_to(assistant());
    let _daemon = setup.start();
    let with = |fields: &[(&str, &str)]| transcribe(&port, &question(), fields);
    assert_eq!(with(&[("model", "whisper-1"), ("language", "en-GB"), ("temperature", "0")]).json(200)["text"], HEARD);
    assert_eq!(with(&[("response_format", "text")]).body, format!("{HEARD}\n"));
    assert_eq!(
        with(&[("response_format", "vtt")]).body,
        format!("WEBVTT\n\n1\n00:00:00.000 --> 00:00:01.000\n{HEARD}\n\n")
    );
    let verbose = with(&[("response_format", "verbose_json")]).json(200);
    assert!(verbose["duration"] == 1.0 && verbose["segments"][0]["text"] == HEARD, "{verbose}");
    assert!(
        with(&[("stream", "true")]).body.ends_with(&format!("\"transcript.text.done\",\"text\":\"{HEARD}\"}}\n\n"))
    );
    assert_eq!(transcribe(&port, &silence(), &[]).json(200)["text"], "");

    let refusals = [
        (with(&[("model", "chat")]), 400, "use the model ears"),
        (with(&[("model", "absent")]), 404, "no model named"),
        (with(&[("language", "fr")]), 400, "does not know the language"),
        (transcribe(&port, &question()[..999], &[]), 400, "truncated"),
        (port.post("/v1/audio/transcriptions", json!({})), 400, "multipart/form-data"),
        (
            port.post(
                "/v1/chat/completions",
                json!({ "model": "ears", "messages": [{ "role": "user", "content": "Hi" }] }),
            ),
            400,
            "use the model chat",
        ),
    ];
    for (answer, status, cause) in refusals {
        assert!(answer.json(status)["error"]["message"].as_str().unwrap().contains(cause), "{}", answer.body);
    }
    assert_eq!(port.get("/v1/models").json(200)["data"].as_array().unwrap().len(), 3);
    assert_eq!(port.get("/api/tags").json(200)["models"].as_array().unwrap().len(), 1);
}

#[test]
fn speech_is_wav_or_pcm_in_the_voice_and_at_the_speed_asked_for() {
    let port = Port::reserve();
    let duo = TinyVoice { seed: 2, ..TinyVoice::default() }.with("speaker_id_map", json!({ "ann": 0, "echo": 1 }));
    let setup = port.add_to(assistant().voice("duo", &duo));
    let _daemon = setup.start();
    let say = |mut body: Value| {
        body["input"] = body["input"].as_str().unwrap_or("Hi.").into();
        port.post(SPEECH, body)
    };
    let usual = say(json!({}));
    assert_eq!(usual.headers["content-type"], "audio/wav");
    assert_eq!(usual.bytes[40..44], (2 * samples_for("Hi.") as u32).to_le_bytes());
    assert_eq!(say(json!({ "model": "tts-1", "voice": "alloy" })).bytes, usual.bytes);
    assert_eq!(
        samples_in(&say(json!({ "input": ANSWER.concat() })).bytes),
        ANSWER.map(samples_for).iter().sum::<usize>()
    );
    assert_eq!(samples_in(&say(json!({ "speed": 0.5 })).bytes), samples_for("Hi.") + 9 * SAMPLES_PER_ID);
    assert_eq!(
        say(json!({ "response_format": "pcm" })).bytes.len() / 2,
        (samples_for("Hi.") * 24_000).div_ceil(RATE as usize)
    );

    let ann = say(json!({ "voice": "duo" })).bytes;
    assert!(ann != usual.bytes && ann == say(json!({ "model": "duo", "voice": "Ann" })).bytes);
    assert_ne!(say(json!({ "model": "duo", "voice": "echo" })).bytes, ann);

    let refusals = [
        (json!({ "input": " " }), 400, "no input"),
        (json!({ "model": "duo", "voice": "bob" }), 400, "such as: ann, echo."),
        (json!({ "model": "ears" }), 400, "use the model mouth"),
        (json!({ "response_format": "mp3" }), 400, "only wav and pcm"),
        (json!({ "speed": 5 }), 400, "from 0.25 to 4"),
        (json!({ "input": sermon().repeat(2) }), 413, "longer than the limit"),
    ];
    for (body, status, cause) in refusals {
        let answer = say(body);
        assert!(answer.json(status)["error"]["message"].as_str().unwrap().contains(cause), "{}", answer.body);
    }
}

#[test]
fn speech_starts_with_the_first_sentence_and_stops_when_the_client_hangs_up() {
    let port = Port::reserve();
    let setup = port.add_to(assistant());
    let _daemon = setup.start();
    let (body, mut socket) = (json!({ "input": sermon() }).to_string(), port.connect());
    write!(socket, "POST {SPEECH} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        .unwrap();
    socket.read_exact(&mut [0; 4000]).unwrap();
    drop(socket);
    assert!(sentences_made(&port) < 3000);
}
