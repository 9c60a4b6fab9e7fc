//! The `[mqtt]` table.

use ureq::http::Uri;

use super::document::Node;
use super::error::Problem;
use super::secret::SecretFile;
use super::suggest::quoted;
use super::table::Table;
use super::value::{Parsed, choice, integer, list, text, word};

const DEFAULT_PORT: u16 = 1883;
const MAX_NODE_BYTES: usize = 64;
const MAX_REPLY_PREFIXES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mqtt {
    /// From `url`: a name, or an address with IPv6 in square brackets.
    pub host: String,
    pub port: u16,
    /// `None` takes the board's default.
    pub node: Option<String>,
    pub username: Option<String>,
    password_file: Option<SecretFile>,
    pub client_id: Option<String>,
    pub keepalive_s: u16,
    pub protocol: Protocol,
    pub reply_prefixes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    V5,
    V311,
}

impl Mqtt {
    pub(super) fn read(table: &mut Table<'_>) -> Self {
        let (host, port) = table.get("url", broker).unwrap_or_else(|| ("127.0.0.1".into(), DEFAULT_PORT));
        if table.has("password_file") && !table.has("username") {
            table.reject("password_file", "needs a username beside it");
        }
        let protocols = [("5", Protocol::V5), ("3.1.1", Protocol::V311)];
        Self {
            host,
            port,
            node: table.get("node", node_name),
            username: table.get("username", word),
            password_file: SecretFile::get(table, "password_file"),
            client_id: table.get("client_id", word),
            // The MQTT 5 client allows no less than 5.
            keepalive_s: table.get("keepalive_s", integer(5..=u16::MAX)).unwrap_or(30),
            protocol: table.get("protocol", choice(&protocols)).unwrap_or(Protocol::V5),
            reply_prefixes: table
                .get("reply_prefixes", list(MAX_REPLY_PREFIXES, topic_prefix))
                .unwrap_or_else(|| vec!["promptd/".into()]),
        }
    }

    /// Reads `password_file`.
    pub fn password(&self) -> Result<Option<String>, Problem> {
        self.password_file.as_ref().map(|file| file.read("password")).transpose()
    }
}

/// No message repeats the URL, in case it holds a password.
fn broker(node: &Node) -> Parsed<(String, u16)> {
    let url = word(node)?.to_lowercase();
    if url.contains('@') {
        return Err("must not hold a user or a password; set username and password_file".into());
    }
    let malformed = || "must look like \"mqtt://HOST:PORT\", where the port is optional".to_owned();
    let uri: Uri = url.parse().map_err(|_| malformed())?;
    let authority = match (uri.scheme_str(), uri.authority()) {
        (Some("mqtt"), Some(authority)) if uri.path() == "/" && !url.contains(['?', '#']) => authority,
        (Some("mqtts"), _) => return Err("asks for TLS, which this release does not have; use mqtt://".into()),
        _ => return Err(malformed()),
    };
    let port = if authority.as_str() == authority.host() { Some(DEFAULT_PORT) } else { authority.port_u16() };
    match (authority.host(), port) {
        ("", _) | (_, None | Some(0)) => Err(malformed()),
        (host, Some(port)) => Ok((host.into(), port)),
    }
}

fn node_name(node: &Node) -> Parsed<String> {
    let name = word(node)?;
    if name.eq_ignore_ascii_case("fleet") {
        Err("cannot be \"fleet\", which is reserved for the topics that all boards share".into())
    } else if name.len() > MAX_NODE_BYTES {
        Err(format!("is longer than the limit of {MAX_NODE_BYTES} bytes"))
    } else if !name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
        Err(format!("cannot be {}; it goes into topics, so use letters, digits, \"-\", \"_\" and \".\"", quoted(&name)))
    } else {
        Ok(name)
    }
}

fn topic_prefix(node: &Node) -> Parsed<String> {
    if text(node)?.contains(['+', '#']) {
        return Err("holds a wildcard; give the plain start of a topic, as in \"robot/\"".into());
    }
    word(node)
}
