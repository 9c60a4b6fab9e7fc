//! A caller for each transport. All give their results in the fields of MQTT's final message.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use promptd_test_support::broker::{Broker, Caller};
use promptd_test_support::bus::BusClient;
use promptd_test_support::port::{Answer, Port};
use promptd_test_support::process::PATIENCE;
use serde_json::{Value, json};

use super::fleet::{Board, LONG_WORDS, NODES};
use super::ledger::Ledger;
use super::order::{NO_BUS, NO_NAME, Order, Route};

const ANSWERS: &str = "promptd/robot/answers";
const SYNC: &str = "promptd/robot/sync";
/// A silence that shows that nothing is on its way.
const LULL: Duration = Duration::from_millis(300);

/// The ways to a board that do not lead through the broker.
pub struct Doors {
    pub port: Port,
    pub bus: String,
    pub socket: PathBuf,
}

pub fn send(order: &Order, doors: &Doors) -> Value {
    std::thread::sleep(order.delay);
    let mut body = json!({ "messages": [{ "role": "user", "content": order.prompt }], "stream": order.stream });
    match order.route {
        Route::Dbus => over_dbus(order, &doors.bus),
        Route::Control => read_events(ask_locally(doors, &order.fields())),
        Route::Ollama => {
            body["options"] = json!({ "num_predict": order.max_tokens });
            from_http(&doors.port.post("/api/chat", body), &["/message/content"], "/prompt_eval_count")
        }
        Route::OpenAi => {
            body["max_tokens"] = json!(order.max_tokens);
            body["stream_options"] = json!({ "include_usage": true });
            let texts = ["/choices/0/message/content", "/choices/0/delta/content"];
            from_http(&doors.port.post("/v1/chat/completions", body), &texts, "/usage/prompt_tokens")
        }
        Route::Mqtt | Route::Fleet => unreachable!("the robot sends these"),
    }
}

fn over_dbus(order: &Order, address: &str) -> Value {
    let numbers =
        [("max_tokens", order.max_tokens as u64), ("priority", order.priority)].into_iter().chain(order.deadline);
    let options: Vec<_> = numbers.map(|(name, number)| (name, number.into())).collect();
    let call = async { BusClient::connect(address).await?.ask(&order.prompt, &options).await };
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
    assert!(events.is_empty() || last["error"].is_string() || last["text"] == chunks, "{chunks} {last}");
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
