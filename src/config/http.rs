//! The `[http]` table.

use std::net::{Ipv4Addr, SocketAddr};

use axum::http::Uri;
use promptd_config_reader::Node;
use promptd_config_reader::Problem;
use promptd_config_reader::Table;
use promptd_config_reader::value::{Parsed, boolean, list, word};
use promptd_util::suggest::quoted;

use super::secret::SecretFile;

/// Ollama's, where its clients look first.
const DEFAULT_PORT: u16 = 11434;
const MAX_ORIGINS: usize = 64;
const ANY_ORIGIN: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Http {
    pub listen: SocketAddr,
    pub allowed_origins: Origins,
    api_key_file: Option<SecretFile>,
}

/// Of web pages, as a browser writes them in the `Origin` header.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origins(Vec<String>);

impl Origins {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, origin: &[u8]) -> bool {
        self.0.iter().any(|allowed| allowed == ANY_ORIGIN || allowed.as_bytes().eq_ignore_ascii_case(origin))
    }
}

impl Http {
    pub(super) fn read(table: &mut Table<'_>) -> Self {
        let listen = table.get("listen", address(DEFAULT_PORT)).unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
        match (table.has("api_key_file"), table.get("allow_anonymous", boolean) == Some(true)) {
            (true, true) => table.reject("allow_anonymous", "cannot be true beside api_key_file; remove one of them"),
            (false, false) if !listen.ip().to_canonical().is_loopback() => {
                table.reject("listen", "lets other machines in, so it needs api_key_file, or allow_anonymous = true");
            }
            _ => {}
        }
        let origins = table.get("allowed_origins", list(MAX_ORIGINS, origin)).unwrap_or_default();
        if origins.iter().any(|origin| origin == ANY_ORIGIN) && !table.has("api_key_file") {
            table.reject("allowed_origins", "lets every web page in with \"*\", so it needs api_key_file");
        }
        Self { listen, allowed_origins: Origins(origins), api_key_file: SecretFile::get(table, "api_key_file") }
    }

    /// Reads `api_key_file`.
    pub fn api_key(&self) -> Result<Option<String>, Problem> {
        self.api_key_file.as_ref().map(SecretFile::api_key).transpose()
    }
}

/// A refusal gives examples with the `usual` port.
pub(super) fn address(usual: u16) -> impl Fn(&Node) -> Parsed<SocketAddr> {
    move |node| {
        let given = word(node)?;
        let address = given.to_lowercase().replace("localhost:", "127.0.0.1:").parse::<SocketAddr>();
        address.ok().filter(|address| address.port() != 0).ok_or_else(|| {
            let example = format!("\"127.0.0.1:{usual}\" or \"[::]:{usual}\"");
            format!("cannot be {}; give an IP address and a port, as in {example}", quoted(&given))
        })
    }
}

/// Drops what an address bar has and the header lacks: a last slash, and a scheme's own port.
fn origin(node: &Node) -> Parsed<String> {
    let given = word(node)?.to_lowercase();
    if given == ANY_ORIGIN {
        return Ok(given);
    }
    let origin = given.trim_end_matches('/');
    let is_bare = |uri: Uri| {
        let port = uri.port_u16().map(|port| format!(":{port}")).unwrap_or_default();
        Some(format!("{}://{}{port}", uri.scheme()?, uri.host()?) == origin && !origin.contains('*'))
    };
    if origin.parse().ok().and_then(is_bare) != Some(true) {
        let example = "\"http://localhost:3000\"";
        return Err(format!("cannot be {}; give a scheme, a host and any port, as in {example}", quoted(&given)));
    }
    let own_port = [("http:", ":80"), ("https:", ":443")].into_iter().find(|(scheme, _)| origin.starts_with(scheme));
    Ok(own_port.and_then(|(_, port)| origin.strip_suffix(port)).unwrap_or(origin).to_owned())
}
