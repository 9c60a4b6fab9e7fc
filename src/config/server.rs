//! The keys of a `[[model]]` that a server answers.

use std::time::Duration;

use promptd_config_reader::value::{Parsed, integer, located, word};
use promptd_config_reader::{Located, Node, Problem, Table};
use promptd_remote::{Address, Credentials, Settings};

use super::secret::SecretFile;
use super::tls::{self, Files};

const KEYS: [&str; 3] = ["remote_model", "api_key_file", "silence_s"];
/// Room for a cluster of boards to read a long prompt.
const DEFAULT_SILENCE_S: u64 = 120;
const MAX_SILENCE_S: u64 = 3600;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub address: Address,
    remote_model: Option<String>,
    silence_s: u64,
    api_key_file: Option<SecretFile>,
    tls: Option<Files>,
}

impl Server {
    pub(super) fn read(table: &mut Table<'_>) -> Option<Self> {
        let url = table.get("url", located(address));
        let remote_model = table.get("remote_model", word);
        let silence_s = table.get("silence_s", integer(1..=MAX_SILENCE_S)).unwrap_or(DEFAULT_SILENCE_S);
        let api_key_file = SecretFile::get(table, "api_key_file");
        if let Some(key) = KEYS.into_iter().chain(tls::KEYS).find(|key| table.has(key) && !table.has("url")) {
            table.reject(key, "is for a model on a server, so it needs a url beside it");
        }
        let secure = url.as_ref().filter(|url| url.value.is_tls());
        let tls = Files::read(table, secure.map(|url| Located { value: (), origin: url.origin.clone() }), "https");
        Some(Self { address: url?.value, remote_model, silence_s, api_key_file, tls })
    }

    /// Reads its files.
    pub fn credentials(&self) -> Result<Credentials, Problem> {
        let key = self.api_key_file.as_ref().map(SecretFile::api_key).transpose()?;
        Ok(Credentials { key, tls: self.tls.as_ref().map(Files::load).transpose()?.map(|tls| tls.client) })
    }

    /// `name` is the model's own.
    pub fn settings(&self, name: &str) -> Settings {
        let server = self.clone();
        Settings {
            address: self.address.clone(),
            model: self.remote_model.as_deref().unwrap_or(name).to_owned(),
            is_model_chosen: self.remote_model.is_some(),
            silence: Duration::from_secs(self.silence_s),
            credentials: Box::new(move || server.credentials().map_err(|problem| problem.to_string())),
        }
    }
}

fn address(node: &Node) -> Parsed<Address> {
    Ok(word(node)?.parse::<Address>()?)
}
