//! Files that hold a password or a key. Loading does not read them, since the users who run `promptd ask` may not.

use std::path::{Path, PathBuf};

use promptd_config_reader::Table;
use promptd_config_reader::value::{Parsed, located, path, word};
use promptd_config_reader::{Located, Problem};
use promptd_config_reader::{Node, read_text};

const MAX_SECRET_BYTES: u64 = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretFile {
    key: &'static str,
    file: Located<PathBuf>,
}

impl SecretFile {
    pub fn get(table: &mut Table<'_>, key: &'static str) -> Option<Self> {
        table.get(key, located(secret_path)).map(|file| Self { key, file })
    }

    pub fn text(&self, limit: u64) -> Result<String, Problem> {
        read_text(&self.file.value, limit).map_err(|error| self.problem(&format!("cannot be read: {error}")))
    }

    /// The file's one line, which messages call `noun`.
    pub fn read(&self, noun: &str) -> Result<String, Problem> {
        let text = self.text(MAX_SECRET_BYTES)?;
        // Spaces can be part of a password, so only what an editor adds is taken off.
        match text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']) {
            "" => Err(self.problem("is empty")),
            secret if secret.contains('\n') => Err(self.problem(&format!("must hold one line, the {noun} alone"))),
            secret => Ok(secret.into()),
        }
    }

    /// A header loses the spaces around it, and clients send only ASCII in one.
    pub fn api_key(&self) -> Result<String, Problem> {
        match self.read("key")?.trim() {
            "" => Err(self.problem("is empty")),
            key if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(key.into()),
            _ => Err(self.problem("must hold a key of ASCII letters, digits and signs, with no spaces")),
        }
    }

    pub fn problem(&self, what: &str) -> Problem {
        self.file.origin.problem(format!("{} {} {what}", self.key, self.file.value.display()))
    }
}

/// A bare name is a systemd credential, if the service was given one of that name.
fn secret_path(node: &Node) -> Parsed<PathBuf> {
    let name = word(node)?;
    let credential = std::env::var_os("CREDENTIALS_DIRECTORY").map(|folder| Path::new(&folder).join(&name));
    credential.filter(|file| !name.contains('/') && file.exists()).map_or_else(|| path(node), Ok)
}
