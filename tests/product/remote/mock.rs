//! An OpenAI-style server on loopback, which does as each test tells it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

pub const MODEL: &str = "big";
const PROBE: &str = "Say hello.";

/// Stops listening when it is dropped.
pub struct Mock {
    /// The listening socket, in the type that can shut it down.
    socket: TcpStream,
    seen: Arc<Mutex<Vec<Seen>>>,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub path: String,
    pub authorization: Option<String>,
    pub body: Value,
}

/// A request, and the connection on which to answer it.
pub struct Call<'a> {
    pub seen: Seen,
    stream: &'a mut dyn Duplex,
    has_head: bool,
}

trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

impl Mock {
    /// It lists its model and passes the probe. `chat` gets all other requests.
    pub fn sound(address: SocketAddr, chat: impl Fn(&mut Call) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self::start(address, None, move |call| if call.seen.is_callers() { chat(call) } else { call.pass() })
    }

    pub fn start(
        address: SocketAddr,
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&mut Call) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let socket = OwnedFd::from(listener.try_clone().unwrap()).into();
        let log = seen.clone();
        let serve = Arc::new(move |stream: &mut dyn Duplex| {
            let seen = read_request(stream)?;
            log.lock().unwrap().push(seen.clone());
            answer(&mut Call { seen, stream, has_head: false })
        });
        thread::spawn(move || {
            while let Ok((mut stream, _)) = listener.accept() {
                let (serve, tls) = (serve.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => serve(&mut StreamOwned::new(ServerConnection::new(tls).unwrap(), stream)),
                    None => serve(&mut stream),
                });
            }
        });
        Self { socket, seen }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// The bodies of the requests that were no part of a probe.
    pub fn asked(&self) -> Vec<Value> {
        self.seen().into_iter().filter(Seen::is_callers).map(|seen| seen.body).collect()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        // Closing would not do: a child that another test has just forked holds a copy until its exec.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn read_request(stream: &mut dyn Duplex) -> io::Result<Seen> {
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let path = head.first().and_then(|line| line.split(' ').nth(1)).ok_or(io::ErrorKind::UnexpectedEof)?.to_owned();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    Ok(Seen { path, authorization: header("authorization: "), body: serde_json::from_slice(&body).unwrap_or_default() })
}

impl Seen {
    /// The text of the last message.
    pub fn prompt(&self) -> &str {
        let last = self.body["messages"].as_array().and_then(|messages| messages.last());
        last.and_then(|message| message["content"].as_str()).unwrap_or_default()
    }

    fn is_callers(&self) -> bool {
        self.path.ends_with("completions") && self.prompt() != PROBE
    }
}

impl Call<'_> {
    /// Answers a probe's requests as a sound server does.
    pub fn pass(&mut self) -> io::Result<()> {
        match self.seen.path.as_str() {
            "/v1/models" => self.json(200, json!({ "data": [{ "id": MODEL, "max_model_len": 32768 }] })),
            "/v1/chat/completions" => self.say(&["Hello."]),
            _ => self.json(404, json!({ "detail": "Not Found" })),
        }
    }

    pub fn json(&mut self, status: u16, body: Value) -> io::Result<()> {
        self.raw(&format!("HTTP/1.1 {status} X\r\ncontent-type: application/json\r\n\r\n{body}"))
    }

    pub fn refuse(&mut self, status: u16, message: &str) -> io::Result<()> {
        self.json(status, json!({ "error": { "message": message } }))
    }

    pub fn raw(&mut self, text: &str) -> io::Result<()> {
        self.stream.write_all(text.as_bytes()).and_then(|()| self.stream.flush())
    }

    /// A part of a stream's body.
    pub fn stream(&mut self, text: &str) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_head, true) {
            self.raw("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")?;
        }
        self.raw(text)
    }

    pub fn choice(&mut self, choice: Value) -> io::Result<()> {
        self.stream(&format!("data: {}\n\n", json!({ "choices": [choice] })))
    }

    pub fn delta(&mut self, delta: Value) -> io::Result<()> {
        self.choice(json!({ "delta": delta }))
    }

    pub fn text(&mut self, text: &str) -> io::Result<()> {
        self.delta(json!({ "content": text }))
    }

    pub fn end(&mut self, reason: &str) -> io::Result<()> {
        self.choice(json!({ "delta": {}, "finish_reason": reason }))?;
        let usage = json!({ "choices": [], "usage": { "prompt_tokens": 11, "completion_tokens": 3 } });
        self.stream(&format!("data: {usage}\n\ndata: [DONE]\n\n"))
    }

    pub fn say(&mut self, pieces: &[&str]) -> io::Result<()> {
        pieces.iter().try_for_each(|piece| self.text(piece))?;
        self.end("stop")
    }

    pub fn call(&mut self, name: &str, arguments: Value) -> io::Result<()> {
        self.delta(
            json!({ "tool_calls": [{ "index": 0, "id": "a", "function": { "name": name, "arguments": "" } }] }),
        )?;
        self.delta(json!({ "tool_calls": [{ "index": 0, "function": { "arguments": arguments.to_string() } }] }))?;
        self.end("tool_calls")
    }

    /// Says nothing until the daemon closes the connection.
    pub fn hang(&mut self) -> io::Result<()> {
        self.stream.read(&mut [0]).map(drop)
    }
}
