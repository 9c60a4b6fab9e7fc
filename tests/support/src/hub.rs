//! A double of Hugging Face on loopback: one repository, with pages, redirects, ranges and faults on demand.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use percent_encoding::percent_decode_str;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};

use super::daemon::Setup;

const FILES_PER_PAGE: usize = 2;

/// What goes wrong with one request for a large file.
#[derive(Clone, Copy)]
pub enum Fault {
    /// Hangs up after so many bytes.
    Cut(usize),
    /// Falls silent after so many bytes, until the client leaves or [`Hub::hang_up`] is called.
    Stall(usize),
    Corrupt,
    IgnoreRange,
    Status(u16),
    /// 429, with so many seconds in `Retry-After`.
    RateLimit(u32),
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// As it stands in an address, if the files are not on the main branch.
    pub revision: Option<&'static str>,
    /// A token that gets 401.
    pub expired_token: Option<&'static str>,
    /// Used up in order.
    pub faults: VecDeque<Fault>,
    /// Changes each entry of the listing.
    pub edit_entry: Option<fn(&mut Value)>,
    /// A raw response to give in place of the listing.
    pub listing: Option<String>,
    pub requests: Vec<Request>,
    stalled: Vec<TcpStream>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    pub offset: usize,
    pub authorization: Option<String>,
}

/// Large files are redirected to a second port, as the real ones are to another host.
#[derive(Clone)]
pub struct Hub {
    pub endpoint: String,
    storage: String,
    state: Arc<Mutex<State>>,
}

impl Hub {
    pub fn start(files: impl IntoIterator<Item = (impl Into<String>, Vec<u8>)>) -> Self {
        let files = files.into_iter().map(|(name, bytes)| (name.into(), bytes)).collect();
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").expect("a free port"));
        let [endpoint, storage] = listeners.each_ref().map(|it| format!("http://{}", it.local_addr().expect("a port")));
        let hub = Self { endpoint, storage, state: Arc::new(Mutex::new(State { files, ..State::default() })) };
        for listener in listeners {
            let hub = hub.clone();
            // A client that leaves early is part of several tests.
            thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(hub.serve(stream))));
        }
        hub
    }

    /// `promptd pull` with these arguments, from this hub alone.
    pub fn pull(&self, setup: &Setup, arguments: &[&str]) -> Command {
        let mut command = setup.command(&["pull"]);
        command.args(arguments).env_clear().env("HF_ENDPOINT", &self.endpoint);
        command
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the server has not panicked")
    }

    /// Where each request for a large file began, since the last call.
    pub fn take_downloads(&self) -> Vec<usize> {
        let requests = std::mem::take(&mut self.state().requests).into_iter();
        requests.filter(|request| request.target.starts_with("/storage/")).map(|request| request.offset).collect()
    }

    pub fn hang_up(&self) {
        self.state().stalled.clear();
    }

    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let lines: Vec<_> =
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        let target = lines.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        let offset = header("range").and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
        let offset = offset.unwrap_or(0);
        let mut state = self.state();
        let authorization = header("authorization").map(str::to_owned);
        state.requests.push(Request { target: target.to_owned(), offset, authorization });

        if state.expired_token.is_some_and(|token| header("authorization") == Some(&format!("Bearer {token}"))) {
            return stream.write_all(&response(401, "", b""));
        }
        let revision = state.revision.unwrap_or("main");
        if let Some((route, query)) =
            target.split_once('?').filter(|(route, _)| route.ends_with(&format!("/tree/{revision}")))
        {
            return match &state.listing {
                Some(response) => stream.write_all(response.as_bytes()),
                None => stream.write_all(&self.page(&state, route, query)),
            };
        }
        if let Some((_, path)) = target.split_once(&format!("/resolve/{revision}/")) {
            let place = if is_large(path) { format!("{}/storage", self.storage) } else { "/cache".to_owned() };
            return stream.write_all(&response(302, &format!("location: {place}/{path}\r\n"), b""));
        }
        let path = percent_decode_str(target.splitn(3, '/').nth(2).unwrap_or_default()).decode_utf8_lossy();
        let Some(mut bytes) = state.files.get(&*path).cloned() else {
            return stream.write_all(&response(404, "", b""));
        };
        let fault = if is_large(&path) { state.faults.pop_front() } else { None };
        if let (Some(Fault::Corrupt), Some(last)) = (fault, bytes.last_mut()) {
            *last ^= 1;
        }
        let range = format!("content-range: bytes {offset}-{}/{}\r\n", bytes.len().saturating_sub(1), bytes.len());
        let whole = match fault {
            Some(Fault::Status(status)) => response(status, "", b""),
            Some(Fault::RateLimit(seconds)) => response(429, &format!("retry-after: {seconds}\r\n"), b""),
            Some(Fault::IgnoreRange) => response(200, "", &bytes),
            _ => response(if offset > 0 { 206 } else { 200 }, &range, &bytes[offset..]),
        };
        let unsent =
            if let Some(Fault::Cut(sent) | Fault::Stall(sent)) = fault { bytes.len() - offset - sent } else { 0 };
        stream.write_all(&whole[..whole.len() - unsent])?;
        if let Some(Fault::Stall(_)) = fault {
            state.stalled.push(stream);
        }
        Ok(())
    }

    fn page(&self, state: &State, route: &str, query: &str) -> Vec<u8> {
        let first = query.strip_prefix("cursor=").and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
        let hex = |algorithm, bytes: &[u8]| -> String {
            digest(algorithm, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
        };
        let mut entries = vec![json!({"type": "directory", "path": "folder.gguf", "size": 0, "oid": ""})];
        for (path, bytes) in state.files.iter().skip(first).take(FILES_PER_PAGE) {
            let blob = [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
            let oid = hex(&SHA1_FOR_LEGACY_USE_ONLY, &blob);
            let mut entry = json!({"type": "file", "path": path, "size": bytes.len(), "oid": oid});
            if is_large(path) {
                entry["oid"] = json!("0".repeat(40));
                entry["lfs"] = json!({"oid": hex(&SHA256, bytes), "size": bytes.len()});
            }
            state.edit_entry.inspect(|edit| edit(&mut entry));
            entries.push(entry);
        }
        let next = first + FILES_PER_PAGE;
        let link = format!("link: <{}{route}?cursor={next}>; rel=\"next\"\r\n", self.endpoint);
        response(200, if next < state.files.len() { &link } else { "" }, json!(entries).to_string().as_bytes())
    }
}

fn is_large(path: &str) -> bool {
    path.ends_with(".gguf") || path.ends_with(".safetensors")
}

fn response(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    [head.as_bytes(), body].concat()
}
