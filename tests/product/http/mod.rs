//! The HTTP routes, called over loopback.

mod access;
mod connections;
mod ollama;
mod openai;
mod responses;
mod sampling;
mod vision;

use std::io::{Read, Write};
use std::net::TcpStream;

use promptd_fixtures::scripted::Scripted;
use promptd_test_support::daemon::{EVERYTHING, Setup};
use promptd_test_support::port::Port;
use promptd_test_support::process::{Process, wait_for};
use serde_json::{Value, json};

const FAN_CALL: &str = "<tool_call>\n{\"name\": \"fan\", \"arguments\": {}}\n</tool_call>";

/// Asks a long-winded model for everything, and does not read the response.
fn begin(port: &Port, path: &str, stream: bool) -> TcpStream {
    let body = hello(json!({ "stream": stream, "max_tokens": EVERYTHING, "options": { "num_predict": EVERYTHING } }));
    let (body, mut socket) = (body.to_string(), port.connect());
    write!(socket, "POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    socket
}

/// `line` is given without the prefix that all metrics have.
#[track_caller]
fn wait_for_metric(port: &Port, line: &str) {
    wait_for(line, || port.get("/metrics").body.contains(&format!("\npromptd_{line}\n")).then_some(()));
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
