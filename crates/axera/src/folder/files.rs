//! Opens the files of a folder, and names the one that is missing or is not what it should be.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use promptd_gguf::{Bytes, Foreign};
use serde_json::Value;

use super::manifest::{self, CONFIG, is_tokenizer_folder};
use super::{FolderError, Graph};

/// For the tokenizer, a template or a JSON file. Gemma 4's tokenizer, the largest in use, is about 10 MB.
pub const MAX_TEXT_BYTES: u64 = 64 << 20;

/// Enough of a file's start to tell what a failed download left in its place.
const SNIFF_BYTES: u64 = 512;

/// Entries looked at in one folder. A model has a few hundred at most.
const MAX_ENTRIES: usize = 4096;

#[derive(Debug)]
pub(super) struct Files(PathBuf);

/// Whether `path` is meant as an Axera folder, however broken it may be.
pub fn is_folder(path: &Path) -> bool {
    let has_graph = |folder: &Path| entries(folder).any(|file| file.extension().is_some_and(|end| end == "axmodel"));
    let is_described = || Files(path.to_owned()).text(CONFIG).is_ok_and(|text| text.contains("axmodel"));
    // Older downloads keep their graphs in a subfolder.
    path.is_dir() && (has_graph(path) || is_described() || entries(path).any(|entry| has_graph(&entry)))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES).map(|entry| entry.path())
}

impl Files {
    pub fn new(path: &Path) -> Result<Self, FolderError> {
        std::path::absolute(path).map(Self).map_err(|error| FolderError::new(CONFIG, error))
    }

    /// The files called `name` in the subfolders that hold the original tokenizer.
    pub fn in_tokenizer_folders(&self, name: &str) -> impl Iterator<Item = String> + use<> {
        let holders = entries(&self.0).filter(|folder| folder.join(name).is_file());
        let folders = holders.filter_map(|folder| folder.file_name()?.to_str().map(String::from));
        let mut found: Vec<_> = folders.filter(|folder| is_tokenizer_folder(folder)).map(|f| f + "/" + name).collect();
        found.sort();
        found.into_iter()
    }

    pub fn size(&self, name: &str) -> Result<u64, FolderError> {
        self.open(name).map(|(_, size)| size)
    }

    fn open(&self, name: &str) -> Result<(File, u64), FolderError> {
        let path = self.0.join(name);
        let failed = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => FolderError::new(name, "the file is missing"),
            _ => FolderError::new(name, error),
        };
        let metadata = fs::metadata(&path).map_err(failed)?;
        if !metadata.is_file() {
            return Err(FolderError::new(name, "it is not a regular file"));
        }
        if name == CONFIG && metadata.len() == 0 {
            return Err(manifest::empty());
        }
        let mut head = Vec::new();
        File::open(&path).and_then(|file| file.take(SNIFF_BYTES).read_to_end(&mut head)).map_err(failed)?;
        match Foreign::of_file(&path, &head) {
            stand_in @ (Foreign::Empty | Foreign::LfsPointer | Foreign::Html) => Err(FolderError::new(name, stand_in)),
            _ => Ok((File::open(&path).map_err(failed)?, metadata.len())),
        }
    }

    /// Without any byte-order mark.
    pub fn text(&self, name: &str) -> Result<String, FolderError> {
        let (file, size) = self.open(name)?;
        if size > MAX_TEXT_BYTES {
            return Err(FolderError::new(name, format!("it is larger than {MAX_TEXT_BYTES} bytes")));
        }
        let text = std::io::read_to_string(file).map_err(|error| FolderError::new(name, error))?;
        Ok(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text))
    }

    pub fn json(&self, name: &str) -> Result<Value, FolderError> {
        serde_json::from_str(&self.text(name)?).map_err(|error| FolderError::new(name, error))
    }

    pub fn graph(&self, name: &str) -> Result<Graph, FolderError> {
        Ok(Graph { name: name.to_owned(), path: self.0.join(name), bytes: self.size(name)? })
    }

    pub fn map(&self, name: &str) -> Result<Bytes, FolderError> {
        self.open(name)?;
        Bytes::map(&self.0.join(name)).map_err(|error| FolderError::new(name, error))
    }

    /// A file of nothing but bf16 values.
    pub fn table(&self, name: &str, rows: usize, columns: usize) -> Result<Bytes, FolderError> {
        let table = self.map(name)?;
        let expected = rows as u64 * columns as u64 * 2;
        if table.len() as u64 != expected {
            let cause =
                format!("it has {} bytes, and {rows} rows of {columns} bf16 values take {expected}", table.len());
            return Err(FolderError::new(name, cause));
        }
        Ok(table)
    }
}
