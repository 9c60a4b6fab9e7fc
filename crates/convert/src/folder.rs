//! Reads the files of a Hugging Face model folder.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use promptd_gguf::Foreign;
use serde::de::DeserializeOwned;

use super::ImportError;

/// For each JSON file, template and safetensors header. The largest `tokenizer.json` in use has 33 MB.
pub const MAX_TEXT_BYTES: u64 = 64 << 20;

pub(super) struct Folder(PathBuf);

impl Folder {
    pub fn new(path: &Path) -> Result<Self, ImportError> {
        if path.is_dir() { Ok(Self(path.to_owned())) } else { Err(ImportError::NotAFolder) }
    }

    /// The names of the files at its top.
    pub fn listing(&self) -> Result<Vec<String>, ImportError> {
        let entries = fs::read_dir(&self.0).map_err(|error| ImportError::file(".", error))?;
        // macOS leaves a hidden twin of each file on a memory stick.
        Ok(entries
            .flatten()
            .filter_map(|it| it.file_name().into_string().ok())
            .filter(|it| !it.starts_with('.'))
            .collect())
    }

    /// A file and its size, if it is there.
    pub fn open(&self, name: &str) -> Result<Option<(File, u64)>, ImportError> {
        let path = self.0.join(name);
        let opened = match fs::metadata(&path) {
            Ok(metadata) if metadata.is_file() => File::open(path).map(|file| Some((file, metadata.len()))),
            Ok(_) => return Err(ImportError::file(name, "it is not a regular file")),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        };
        opened.map_err(|error| ImportError::file(name, error))
    }

    /// A file's text, without any byte-order mark.
    pub fn text(&self, name: &str) -> Result<Option<String>, ImportError> {
        let Some((mut file, size)) = self.open(name)? else { return Ok(None) };
        if size > MAX_TEXT_BYTES {
            return Err(ImportError::too_large(name));
        }
        let mut text = String::new();
        file.read_to_string(&mut text).map_err(|error| ImportError::file(name, error))?;
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Ok(Some(text))
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ImportError> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        serde_json::from_str(&text).map_err(|error| unreadable(name, text.as_bytes(), error))
    }

    pub fn required_json<T: DeserializeOwned>(&self, name: &str) -> Result<T, ImportError> {
        self.json(name)?.ok_or_else(|| ImportError::Missing(name.to_owned()))
    }
}

/// Blames a failed download where `content` shows one, and else gives the parser's own `cause`.
pub(super) fn unreadable(name: &str, content: &[u8], cause: impl ToString) -> ImportError {
    match Foreign::of_file(Path::new(name), content) {
        stand_in @ (Foreign::Empty | Foreign::Zeros | Foreign::LfsPointer | Foreign::Html) => {
            ImportError::file(name, stand_in)
        }
        _ => ImportError::file(name, cause),
    }
}
