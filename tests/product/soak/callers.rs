//! A caller for each transport. All give their results in the fields of MQTT's final message.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use promptd_audio::to_pcm;
use promptd_fixtures::speech::{RATE, babble};
use promptd_test_support::broker::{Broker, Caller};
use promptd_test_support::bus::BusClient;
use promptd_test_support::port::{Answer, Port};
use promptd_test_support::process::PATIENCE;
use serde_json::{Value, json};
use zbus::Variant;

use super::fleet::{Board, LONG_WORDS, NODES};
use super::kinds::Kind;
use super::ledger::Ledger;
use super::order::{NO_BUS, NO_NAME, Order, Route};
use crate::speech::http::transcribe;
use crate::speech::wyoming::Client;
use crate::speech::{question, samples_for, samples_in};

const ANSWERS: &str = "promptd/robot/answers";
const SYNC: &str = "promptd/robot/sync";
/// A silence that shows that nothing is on its way.
const LULL: Duration = Duration::from_millis(300);

/// The ways to a board that do not lead through the broker.
pub struct Doors {
    pub port: Port,
    pub wyoming: Port,
    pub bus: String,
    pub socket: PathBuf,
}

pub fn send(order: &Order, doors: &Doors) -> Value {
    std::thread::sleep(order.delay);
    match (order.route, order.kind) {
        (Route::Dbus, _) => over_dbus(order, &doors.bus),
        (Route::Control, _) => read_events(ask_locally(doors, &order.fields())),
        (Route::Ollama | Route::OpenAi, None | Some((Kind::Picture, _))) => chat_over_http(order, &doors.port),
        (Route::Ollama | Route::OpenAi, Some((kind, _))) => over_http(order, kind, &doors.port),
        (Route::Wyoming, _) => over_wyoming(&order.fields(), &doors.wyoming),
        (Route::Mqtt | Route::Fleet, _) => unreachable!("the robot sends these"),
    }
}

fn chat_over_http(order: &Order, port: &Port) -> Value {
    let fields = order.fields();
    let messages = json!([{ "role": "user", "content": fields["prompt"] }]);
    let mut body = json!({ "model": fields["model"], "messages": messages, "stream": order.stream });
    if order.route == Route::Ollama {
        body["messages"][0]["images"] = fields["images"].clone();
        body["options"] = json!({ "num_predict": fields["max_tokens"] });
        return from_http(&port.post("/api/chat", body), &["/message/content"], "/prompt_eval_count");
    }
    if let Some(image) = fields["images"][0].as_str() {
        let image = json!({ "type": "image_url", "image_url": { "url": format!("data:image/png;base64,{image}") } });
        body["messages"][0]["content"] = json!([image, { "type": "text", "text": fields["prompt"] }]);
    }
    body["max_tokens"] = fields["max_tokens"].clone();
    body["stream_options"] = json!({ "include_usage": true });
    let texts = ["/choices/0/message/content", "/choices/0/delta/content"];
    from_http(&port.post("/v1/chat/completions", body), &texts, "/usage/prompt_tokens")
}

fn over_http(order: &Order, kind: Kind, port: &Port) -> Value {
    let fields = order.fields();
    match kind {
        Kind::Transcription => transcribe(port, &question(), &[]).json(200),
        Kind::Speech => {
            let sound = port.post("/v1/audio/speech", json!({ "input": fields["prompt"] }));
            spoken(&fields, samples_in(&sound.bytes))
        }
        Kind::Embedding if order.route == Route::Ollama => {
            json!({ "embeddings": port.post("/api/embed", fields).json(200)["embeddings"] })
        }
        Kind::Embedding => {
            json!({ "embeddings": [port.post("/v1/embeddings", fields).json(200)["data"][0]["embedding"]] })
        }
        Kind::Reranking => {
            let mut results = port.post("/v1/rerank", fields).json(200)["results"].as_array().unwrap().clone();
            results.sort_by_key(|result| result["index"].as_u64());
            json!({ "scores": Value::from_iter(results.iter().map(|result| result["relevance_score"].clone())) })
        }
        Kind::Picture | Kind::Spoken => unreachable!("it has another route"),
    }
}

fn over_wyoming(fields: &Value, port: &Port) -> Value {
    let mut client = Client::new(port);
    if fields["audio"].is_null() {
        client.send("synthesize", json!({ "text": fields["prompt"] }));
        return spoken(fields, client.listen());
    }
    client.send("transcribe", json!({}));
    client.record(&to_pcm(&babble(1.0)), RATE, 1);
    client.expect("transcript")
}

/// A sound counts as its text if it is as long as that must be.
fn spoken(fields: &Value, samples: usize) -> Value {
    let text = fields["prompt"].as_str().unwrap();
    if samples == samples_for(text) { json!({ "text": text }) } else { json!({ "samples": samples }) }
}

fn over_dbus(order: &Order, address: &str) -> Value {
    let fields = order.fields();
    let variant = |value: &Value| match value {
        Value::Number(number) => Variant::from(number.as_u64().unwrap()),
        Value::Bool(flag) => Variant::from(*flag),
        Value::Array(_) => Variant::from(serde_json::from_value::<Vec<String>>(value.clone()).unwrap()),
        text => Variant::from(text.as_str().unwrap().to_owned()),
    };
    let options = fields.as_object().unwrap().iter().filter(|(name, _)| *name != "prompt");
    let options = Vec::from_iter(options.map(|(name, value)| (name.as_str(), variant(value))));
    let call = async {
        let mut result =
            BusClient::connect(address).await?.ask(fields["prompt"].as_str().unwrap_or(""), &options).await?;
        for list in ["embeddings", "scores"] {
            result[list] = result[list].as_str().map_or(Value::Null, |json| serde_json::from_str(json).unwrap());
        }
        zbus::Result::Ok(result)
    };
    let (start, runtime) = (Instant::now(), tokio::runtime::Builder::new_current_thread().enable_all().build());
    runtime.unwrap().block_on(call).unwrap_or_else(|error| {
        let message = error.to_string();
        let error = match message.split(':').next().unwrap() {
            "org.promptd.Error.Timeout" => "timeout",
            "org.promptd.Error.Unavailable" => "unavailable",
            "org.freedesktop.DBus.Error.ServiceUnknown" => NO_NAME,
            name if name.starts_with("org.promptd.") || start.elapsed() >= PATIENCE => "other",
            _ => NO_BUS,
        };
        json!({ "error": error, "message": message })
    })
}

fn ask_locally(doors: &Doors, request: &Value) -> UnixStream {
    let mut socket = UnixStream::connect(&doors.socket).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    writeln!(socket, "ask {request}").unwrap();
    socket
}

/// The final message, whose text must be that of the chunks, if there were any.
fn read_events(socket: UnixStream) -> Value {
    let mut events: Vec<Value> =
        BufReader::new(socket).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    let last = events.pop().expect("no final message");
    assert!(last["done"] == true && events.iter().all(|chunk| chunk["done"] == false), "{events:?} {last}");
    let chunks: String = events.iter().filter_map(|chunk| chunk["text"].as_str()).collect();
    assert!(
        events.iter().all(|event| event["seq"].is_null()) || last["error"].is_string() || last["text"] == chunks,
        "{chunks} {last}"
    );
    last
}

/// Reads a body of either API, streamed or not.
fn from_http(answer: &Answer, texts: &[&str], prompt_tokens: &str) -> Value {
    let lines = answer.body.lines().map(|line| line.trim_start_matches("data: "));
    let parts: Vec<Value> = lines.filter_map(|line| serde_json::from_str(line).ok()).collect();
    let text: String = parts.iter().filter_map(|part| texts.iter().find_map(|at| part.pointer(at)?.as_str())).collect();
    let last = parts.last().expect("an empty body");
    match &last["error"] {
        Value::Null => json!({ "text": text, "prompt_tokens": last.pointer(prompt_tokens) }),
        // Ollama's errors have no code.
        Value::String(message) if answer.status == 200 => json!({ "error": "incomplete", "message": message }),
        error => json!({ "error": error["code"].as_str().unwrap_or("other"), "message": error }),
    }
}

/// The MQTT caller.
pub struct Robot(Caller);

impl Robot {
    pub fn connect(broker: &Broker) -> Self {
        Self(broker.client(&[ANSWERS, SYNC]))
    }

    pub fn publish(&self, order: &Order) {
        let (node, mut fields) =
            (if order.route == Route::Fleet { "fleet" } else { NODES[order.board] }, order.fields());
        fields["reply_to"] = ANSWERS.into();
        (0..=u8::from(order.is_doubled))
            .for_each(|_| self.0.publish(&format!("promptd/{node}/request"), fields.to_string()));
    }

    /// Returns when `node` has received all that was sent to it.
    pub fn sync(&mut self, node: &str) {
        self.0.publish(&format!("promptd/{node}/request"), json!({ "reply_to": SYNC }).to_string());
        self.0.next(SYNC);
    }

    /// Waits until all are answered. It sends one again only if the broker may have lost it.
    pub fn collect(&mut self, ledger: &mut Ledger, orders: &[&Order]) {
        let start = Instant::now();
        loop {
            let open: Vec<_> = orders.iter().filter(|order| !ledger.is_answered(order.id)).collect();
            let Some(first) = open.first() else { return };
            assert!(start.elapsed() < PATIENCE, "lost: {open:?}");
            if !self.listen(ledger, 4 * LULL) && first.fault.loses_requests() {
                ledger.resent += open.len();
                open.iter().for_each(|order| self.publish(order));
            }
        }
    }

    pub fn drain(&mut self, ledger: &mut Ledger) {
        while self.listen(ledger, LULL) {}
    }

    fn listen(&mut self, ledger: &mut Ledger, wait: Duration) -> bool {
        let Some((message, arrived_unix_ms)) = self.0.poll(wait) else { return false };
        let fields: Value = serde_json::from_slice(&message.payload).unwrap();
        if fields["done"] == true {
            ledger.enter(fields["id"].as_u64().unwrap() as usize, fields, arrived_unix_ms);
        } else {
            ledger.note_chunk(fields["id"].as_u64().unwrap() as usize, fields["seq"] == 0);
        }
        true
    }
}

/// Has asked for a long stream, and reads none of it until the round is over.
pub enum SlowReader {
    Control(UnixStream),
    Http(std::net::TcpStream),
}

impl SlowReader {
    pub fn both(board: &Board) -> [Self; 2] {
        let limit = json!({ "num_predict": 2 * LONG_WORDS });
        let body = json!({ "model": "long", "prompt": "Hi", "options": limit }).to_string();
        let mut http = board.doors.port.connect();
        write!(http, "POST /api/generate HTTP/1.0\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        let request = json!({ "model": "long", "prompt": "Hi", "max_tokens": 2 * LONG_WORDS, "stream": true });
        [Self::Http(http), Self::Control(ask_locally(&board.doors, &request))]
    }

    pub fn assert_whole(self) {
        let result = match self {
            Self::Control(socket) => read_events(socket),
            Self::Http(mut socket) => {
                let mut answer =
                    Answer { status: 200, headers: Default::default(), body: String::new(), bytes: Vec::new() };
                socket.read_to_string(&mut answer.body).unwrap();
                from_http(&answer, &["/response"], "/prompt_eval_count")
            }
        };
        assert!(result["text"] == (0..LONG_WORDS).map(|word| format!("w{word} ")).collect::<String>(), "{result}");
    }
}
