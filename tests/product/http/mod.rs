//! The HTTP routes, called over loopback.

mod access;
mod connections;
mod ollama;
mod openai;
mod pictures;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use serde_json::{Value, json};
use tokio::net::TcpSocket;
use ureq::http::{HeaderMap, Request};

use crate::support::daemon::{EVERYTHING, Setup};
use crate::support::process::{PATIENCE, Process, wait_for};
use crate::support::scripted::Scripted;

/// The daemon's port, and a client for it.
struct Port {
    /// Bound but not listening, which keeps the port from other tests.
    reservation: TcpSocket,
}

struct Answer {
    status: u16,
    headers: HeaderMap,
    body: String,
}

impl Port {
    fn reserve() -> Self {
        let reservation = TcpSocket::new_v4().unwrap();
        reservation.set_reuseaddr(true).unwrap();
        reservation.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self { reservation }
    }

    fn address(&self) -> SocketAddr {
        self.reservation.local_addr().unwrap()
    }

    fn add_to(&self, setup: Setup) -> Setup {
        setup.toml(&format!("[http]\nlisten = \"{}\"", self.address()))
    }

    fn call(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address()));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response =
            if body.is_empty() { agent.run(request.body(()).unwrap()) } else { agent.run(request.body(body).unwrap()) };
        let (head, mut body) = response.unwrap().into_parts();
        Answer { status: head.status.as_u16(), headers: head.headers, body: body.read_to_string().unwrap() }
    }

    fn get(&self, path: &str) -> Answer {
        self.call("GET", path, &[], "")
    }

    fn post(&self, path: &str, body: Value) -> Answer {
        self.call("POST", path, &[], &body.to_string())
    }

    fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    /// Asks a long-winded model for everything, and does not read the response.
    fn begin(&self, path: &str, stream: bool) -> TcpStream {
        let body =
            hello(json!({ "stream": stream, "max_tokens": EVERYTHING, "options": { "num_predict": EVERYTHING } }));
        let (body, mut socket) = (body.to_string(), self.connect());
        write!(socket, "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        socket
    }

    /// `line` is given without the prefix that all metrics have.
    #[track_caller]
    fn wait_for_metric(&self, line: &str) {
        wait_for(line, || self.get("/metrics").body.contains(&format!("\npromptd_{line}\n")).then_some(()));
    }
}

impl Answer {
    #[track_caller]
    fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        assert_eq!(self.headers["content-type"], "application/json");
        serde_json::from_str(&self.body).unwrap()
    }

    /// The objects of Ollama's stream.
    #[track_caller]
    fn lines(&self) -> Vec<Value> {
        assert_eq!(self.headers["content-type"], "application/x-ndjson", "{}", self.body);
        self.body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The objects of OpenAI's stream, which must have ended well.
    #[track_caller]
    fn events(&self) -> Vec<Value> {
        assert_eq!(self.headers["content-type"], "text/event-stream", "{}", self.body);
        let events = self.body.strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n");
        events.map(|event| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap()).collect()
    }
}

/// A daemon whose one model is named `chat`.
fn serve(model: &Scripted) -> (Port, Process, Setup) {
    let port = Port::reserve();
    let setup = port.add_to(Setup::default().model("chat", model));
    (port, setup.start(), setup)
}

fn greeter() -> Scripted {
    Scripted::says(["Good", " day", "."])
}

/// A chat request for either API, with these fields added or replaced.
fn hello(fields: Value) -> Value {
    let mut body = json!({ "model": "chat", "messages": [{ "role": "user", "content": "Hi" }] });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

/// The text at `pointer` in all of a stream's objects.
fn joined(parts: &[Value], pointer: &str) -> String {
    parts.iter().filter_map(|part| part.pointer(pointer)?.as_str()).collect()
}

fn read_to_end(mut socket: TcpStream) -> String {
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    text
}
