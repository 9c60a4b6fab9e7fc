//! The `[http]` table.

use std::net::{Ipv4Addr, SocketAddr};

use promptd_config_reader::Node;
use promptd_config_reader::Problem;
use promptd_config_reader::Table;
use promptd_config_reader::value::{Parsed, boolean, word};
use promptd_util::suggest::quoted;

use super::secret::SecretFile;

/// Ollama's, where its clients look first.
const DEFAULT_PORT: u16 = 11434;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Http {
    pub listen: SocketAddr,
    api_key_file: Option<SecretFile>,
}

impl Http {
    pub(super) fn read(table: &mut Table<'_>) -> Self {
        let listen = table.get("listen", address).unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
        match (table.has("api_key_file"), table.get("allow_anonymous", boolean) == Some(true)) {
            (true, true) => table.reject("allow_anonymous", "cannot be true beside api_key_file; remove one of them"),
            (false, false) if !listen.ip().to_canonical().is_loopback() => {
                table.reject("listen", "lets other machines in, so it needs api_key_file, or allow_anonymous = true");
            }
            _ => {}
        }
        Self { listen, api_key_file: SecretFile::get(table, "api_key_file") }
    }

    /// Reads `api_key_file`.
    pub fn api_key(&self) -> Result<Option<String>, Problem> {
        let Some(file) = &self.api_key_file else { return Ok(None) };
        // A header loses the spaces around it, and clients send only ASCII in one.
        match file.read("key")?.trim() {
            "" => Err(file.problem("is empty")),
            key if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Some(key.into())),
            _ => Err(file.problem("must hold a key of ASCII letters, digits and signs, with no spaces")),
        }
    }
}

fn address(node: &Node) -> Parsed<SocketAddr> {
    let given = word(node)?;
    let address = given.to_lowercase().replace("localhost:", "127.0.0.1:").parse::<SocketAddr>();
    address.ok().filter(|address| address.port() != 0).ok_or_else(|| {
        let example = format!("\"127.0.0.1:{DEFAULT_PORT}\" or \"[::]:{DEFAULT_PORT}\"");
        format!("cannot be {}; give an IP address and a port, as in {example}", quoted(&given))
    })
}
