use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use promptd_audio::{resample, to_pcm};
use promptd_test_support::daemon::long_winded;
use promptd_test_support::port::Port;
use promptd_test_support::process::Process;
use serde_json::{Value, json};

use super::*;

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn new(port: &Port) -> Self {
        Self(BufReader::new(port.connect()))
    }

    fn send_with(&mut self, kind: &str, data: &Value, payload: &[u8]) {
        let line = json!({ "type": kind, "data_length": data.to_string().len(), "payload_length": payload.len() });
        self.0.get_mut().write_all(&[format!("{line}\n{data}").as_bytes(), payload].concat()).unwrap();
    }

    pub fn send(&mut self, kind: &str, data: Value) {
        self.send_with(kind, &data, &[]);
    }

    fn next(&mut self) -> (String, Value, Vec<u8>) {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let line: Value = serde_json::from_str(&line).expect("the server hung up");
        let [data, payload] = ["data_length", "payload_length"].map(|length| {
            let mut bytes = vec![0; line[length].as_u64().unwrap_or(0) as usize];
            self.0.read_exact(&mut bytes).unwrap();
            bytes
        });
        (line["type"].as_str().unwrap().into(), serde_json::from_slice(&data).unwrap(), payload)
    }

    #[track_caller]
    pub fn expect(&mut self, expected: &str) -> Value {
        let (kind, data, _) = self.next();
        assert_eq!(kind, expected, "{data}");
        data
    }

    pub fn record(&mut self, pcm: &[u8], rate: u32, channels: usize) {
        let format = json!({ "rate": rate, "width": 2, "channels": channels });
        self.send("audio-start", format.clone());
        pcm.chunks(2048).for_each(|chunk| self.send_with("audio-chunk", &format, chunk));
        self.send("audio-stop", json!({}));
    }

    /// Reads a whole sound, and returns its samples.
    pub fn listen(&mut self) -> usize {
        self.expect("audio-start");
        std::iter::repeat_with(|| self.next())
            .take_while(|(kind, ..)| kind != "audio-stop")
            .map(|it| it.2.len() / 2)
            .sum()
    }

    /// Reads at least so many samples.
    fn listen_for(&mut self, samples: usize) -> usize {
        let mut heard = 0;
        while heard < samples {
            let (kind, data, payload) = self.next();
            assert!(kind == "audio-chunk" && data["rate"] == RATE, "{kind} {data}");
            heard += payload.len() / 2;
        }
        heard
    }
}

pub fn with_wyoming(setup: Setup, port: &Port) -> Setup {
    setup.toml(&format!("[wyoming]\nlisten = \"{}\"", port.address()))
}

fn serve(setup: Setup) -> (Port, Process, Setup) {
    let port = Port::reserve();
    let setup = with_wyoming(setup, &port);
    (port, setup.start(), setup)
}

#[test]
fn describe_lists_each_kind_that_there_is_and_is_answered_while_all_is_busy() {
    let french = TinyVoice::default().with("language", json!({ "code": "fr_FR" }));
    let french = french.with("speaker_id_map", json!({ "zoe": 0, "eve": 1 }));
    let setup =
        Setup::default().model("chat", &long_winded()).voice("mouth", &TinyVoice::default()).voice("fr", &french);
    let (port, _daemon, setup) = serve(setup);
    let (_occupant, mut client) = (setup.occupy(), Client::new(&port));
    client.send("synthesize", json!({ "text": sermon() }));
    client.expect("audio-start");
    client.send("describe", json!({}));
    let (kind, info, _) = std::iter::repeat_with(|| client.next()).find(|(kind, ..)| kind != "audio-chunk").unwrap();
    assert_eq!((&*kind, &info["asr"]), ("info", &json!([])));
    let voices = &info["tts"][0]["voices"];
    assert_eq!(
        [&voices[0]["name"], &voices[0]["languages"][0], &voices[1]["speakers"][1]["name"]],
        ["mouth", "en_US", "eve"]
    );

    let mut client = Client::new(&port);
    client.send("synthesize", json!({ "text": "Oui.", "voice": { "language": "fr", "speaker": "eve" } }));
    client.expect("audio-start");
}

#[test]
fn audio_of_any_usual_format_is_transcribed_and_requests_may_follow_without_waiting() {
    let (port, ..) = &serve(assistant());
    let mut client = Client::new(port);
    client.send("transcribe", json!({ "language": "en" }));
    client.send_with("a-later-event", &json!({ "text": 7 }), b"{\n");
    client.record(&to_pcm(&babble(1.0)), 16_000, 1);
    let stereo = Vec::from_iter(resample(&babble(1.0), 16_000, 44_100).into_iter().flat_map(|sample| [sample; 2]));
    client.record(&to_pcm(&stereo), 44_100, 2);
    client.record(&[0; 16_000], 16_000, 1);
    client.record(&[], 16_000, 1);
    assert_eq!([(); 4].map(|()| client.expect("transcript")["text"].clone()), [HEARD, HEARD, "", ""]);
}

#[test]
fn a_streamed_text_is_spoken_from_its_first_sentence_and_only_once() {
    let (port, ..) = &serve(assistant());
    let mut client = Client::new(port);
    client.send("synthesize-start", json!({ "voice": { "name": "mouth" } }));
    for text in ["It is op", "en. Come"] {
        client.send("synthesize-chunk", json!({ "text": text }));
    }
    assert_eq!(client.expect("audio-start"), json!({ "rate": RATE, "width": 2, "channels": 1 }));
    assert_eq!(client.listen_for(samples_for(ANSWER[0])), samples_for(ANSWER[0]));
    client.send("synthesize-chunk", json!({ "text": " in." }));
    client.send("synthesize", json!({ "text": ANSWER.concat() }));
    client.send("synthesize-stop", json!({}));
    assert_eq!(client.listen_for(samples_for(ANSWER[1])), samples_for(ANSWER[1]));
    client.expect("audio-stop");
    client.expect("synthesize-stopped");

    client.send("synthesize", json!({ "text": "" }));
    client.expect("audio-start");
    client.expect("audio-stop");
    client.send("ping", json!({ "text": "a" }));
    assert_eq!(client.expect("pong")["text"], "a");
}

#[test]
fn a_bad_request_gets_one_error_and_leaves_the_connection_usable() {
    let (port, ..) = &serve(assistant());
    let mut client = Client::new(port);
    let mut check = |send: &dyn Fn(&mut Client), code: &str, cause: &str| {
        send(&mut client);
        let error = client.expect("error");
        assert!(error["code"] == code && error["text"].as_str().unwrap().contains(cause), "{error}");
        client.send("describe", json!({}));
        client.expect("info");
    };
    check(&|client| client.record(&[0; 9000], 0, 1), "bad_request", "sample rate of 0");
    check(&|client| client.record(&[0; 9001], 16_000, 1), "bad_request", "truncated");
    check(&|client| client.record(&vec![0; 21 * 60 * 8000], 4000, 1), "too_large", "longer than 20 minutes");
    check(
        &|client| client.send("synthesize", json!({ "text": "Hi", "voice": { "name": "chat" } })),
        "unsupported",
        "mouth",
    );
    let stream = |client: &mut Client| {
        client.send("synthesize-start", json!({ "voice": { "name": "absent" } }));
        ["synthesize-chunk", "synthesize", "synthesize-stop"]
            .iter()
            .for_each(|kind| client.send(kind, json!({ "text": "Hi" })));
    };
    check(&stream, "model_not_found", "absent");

    client.0.get_mut().write_all(b"POST / HTTP/1.1\r\n\r\n{\"type\": \"describe\"}\n").unwrap();
    assert_eq!(client.expect("error")["code"], "bad_request");
    assert_eq!(client.0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_client_that_hangs_up_cancels_its_speech_and_its_transcription() {
    let http = Port::reserve();
    let (port, ..) = &serve(http.add_to(assistant()));
    let mut client = Client::new(port);
    client.send("synthesize", json!({ "text": sermon() }));
    client.expect("audio-start");
    drop(client);
    assert!(super::http::sentences_made(&http) < 3000);

    Client::new(port).record(&to_pcm(&babble(1.0)).repeat(480), 16_000, 1);
    let ended = || Some(http.get("/metrics").body).filter(|metrics| metrics.contains("model=\"ears\",outcome"));
    let metrics = promptd_test_support::process::wait_for("the transcription to end", ended);
    assert!(metrics.contains("model=\"ears\",outcome=\"cancelled\"} 1"), "{metrics}");
}

#[test]
fn only_loopback_is_open_by_default_and_a_reload_moves_the_port() {
    let (port, _daemon, setup) = serve(assistant());
    setup.drop_in("[wyoming]\nlisten = \"0.0.0.0:10300\"");
    assert!(setup.fail(&["check"]).contains("has no login, so it needs allow_anonymous = true"));
    let other = Port::reserve();
    setup.drop_in(&format!("[wyoming]\nlisten = \"{}\"", other.address()));
    setup.succeed(&["reload"]);
    let mut client = Client::new(&other);
    client.send("describe", json!({}));
    assert_eq!(client.expect("info")["asr"][0]["models"][0]["languages"], json!(["en"]));
    assert!(TcpStream::connect(port.address()).is_err());
}
