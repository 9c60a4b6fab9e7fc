//! The `[mqtt]` table.

use axum::http::Uri;
use promptd_config_reader::Node;
use promptd_config_reader::Table;
use promptd_config_reader::value::{Parsed, boolean, choice, integer, list, located, text, word};
use promptd_config_reader::{Located, Problem};
use promptd_util::suggest::quoted;

use super::secret::SecretFile;
use super::tls::{Files, Tls};

const DEFAULT_PORT: u16 = 1883;
const DEFAULT_TLS_PORT: u16 = 8883;
/// Paho and the clients built on it write the later ones.
const PLAIN_SCHEMES: [&str; 2] = ["mqtt", "tcp"];
const TLS_SCHEMES: [&str; 3] = ["mqtts", "ssl", "tls"];
const MAX_NODE_BYTES: usize = 64;
const MAX_REPLY_PREFIXES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mqtt {
    /// From `url`: a name, or an address with IPv6 in square brackets.
    pub host: String,
    pub port: u16,
    tls: Option<Files>,
    /// `None` takes the board's default.
    pub node: Option<String>,
    pub username: Option<String>,
    password_file: Option<SecretFile>,
    pub client_id: Option<String>,
    pub keepalive_s: u16,
    pub protocol: Protocol,
    pub fleet: bool,
    pub reply_prefixes: Vec<String>,
    /// 0 answers every request anew.
    pub dedup_s: u32,
    /// With no slash at its end.
    pub discovery_prefix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    V5,
    V311,
}

impl Mqtt {
    pub(super) fn read(table: &mut Table<'_>) -> Self {
        let (host, port, tls) = match table.get("url", located(broker)) {
            Some(Located { value: (host, port, is_tls), origin }) => {
                (host, port, is_tls.then_some(Located { value: (), origin }))
            }
            None => ("127.0.0.1".into(), DEFAULT_PORT, None),
        };
        if table.has("password_file") && !table.has("username") {
            table.reject("password_file", "needs a username beside it");
        }
        let protocols = [("5", Protocol::V5), ("3.1.1", Protocol::V311)];
        Self {
            host,
            port,
            tls: Files::read(table, tls, "mqtts"),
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
            fleet: table.get("fleet", boolean).unwrap_or(false),
            dedup_s: table.get("dedup_s", integer(0..=86_400)).unwrap_or(600),
            discovery_prefix: table.get("discovery_prefix", discovery_prefix),
        }
    }

    /// Reads the certificates and the key, if `url` asks for TLS.
    pub fn tls(&self) -> Result<Option<Tls>, Problem> {
        self.tls.as_ref().map(Files::load).transpose()
    }

    /// Reads `password_file`.
    pub fn password(&self) -> Result<Option<String>, Problem> {
        self.password_file.as_ref().map(|file| file.read("password")).transpose()
    }
}

/// The host, the port and whether to use TLS. No message repeats the URL, in case it holds a password.
fn broker(node: &Node) -> Parsed<(String, u16, bool)> {
    let url = word(node)?.to_lowercase();
    if url.contains('@') {
        return Err("must not hold a user or a password; set username and password_file".into());
    }
    let malformed =
        || "must look like \"mqtt://HOST:PORT\" or \"mqtts://HOST:PORT\", where the port is optional".to_owned();
    let uri: Uri = url.parse().map_err(|_| malformed())?;
    let scheme = uri.scheme_str().unwrap_or_default();
    let is_tls = TLS_SCHEMES.contains(&scheme);
    let is_broker = (is_tls || PLAIN_SCHEMES.contains(&scheme)) && uri.path() == "/" && !url.contains(['?', '#']);
    let authority = uri.authority().filter(|_| is_broker).ok_or_else(malformed)?;
    let default = if is_tls { DEFAULT_TLS_PORT } else { DEFAULT_PORT };
    let port = if authority.as_str() == authority.host() { Some(default) } else { authority.port_u16() };
    match (authority.host(), port) {
        ("", _) | (_, None | Some(0)) => Err(malformed()),
        (host, Some(port)) => Ok((host.into(), port, is_tls)),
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

fn discovery_prefix(node: &Node) -> Parsed<String> {
    match topic_prefix(node)?.trim_end_matches('/') {
        prefix if prefix.is_empty() || prefix.starts_with('$') || prefix.len() > MAX_NODE_BYTES => {
            Err(format!("must be the start of a topic, of up to {MAX_NODE_BYTES} bytes, as in \"homeassistant\""))
        }
        prefix => Ok(prefix.into()),
    }
}

fn topic_prefix(node: &Node) -> Parsed<String> {
    if text(node)?.contains(['+', '#']) {
        return Err("holds a wildcard; give the plain start of a topic, as in \"robot/\"".into());
    }
    word(node)
}

#[cfg(test)]
mod tests {
    use promptd_config_reader::Document;

    use super::*;

    #[test]
    fn a_url_may_have_the_schemes_of_other_clients() {
        let read = |url| broker(&Document::parse("".as_ref(), &format!("url = {url:?}")).unwrap().entries["url"]).ok();
        assert_eq!(read("tcp://host:1884"), Some(("host".into(), 1884, false)));
        assert_eq!([read("ssl://host"), read("TLS://host/")], [(); 2].map(|()| Some(("host".into(), 8883, true))));
        assert_eq!([read("ws://host"), read("http://host:1883")], [None, None]);
    }
}
