//! Opens the files of a folder, and names the one that is missing or is not what it should be.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use promptd_gguf::{Bytes, Foreign};
use serde::de::DeserializeOwned;

use super::builds::{is_tokenizer_folder, join};
use super::manifest::{CONFIG, Manifest};
use super::{FolderError, Graph};

/// For the tokenizer, a template or a JSON file. Gemma's `tokenizer.json`, the largest in use, has 33 MB.
pub const MAX_TEXT_BYTES: u64 = 64 << 20;

/// Enough of a file's start to tell what a failed download left in its place.
const SNIFF_BYTES: u64 = 512;

/// Entries looked at in one folder, and in all. A model has a few hundred at most.
const MAX_ENTRIES: usize = 4096;
const MAX_PATHS: usize = 4 * MAX_ENTRIES;

/// A build's subfolder may have the tokenizer's below it.
const MAX_DEPTH: usize = 2;

#[derive(Debug)]
pub(super) struct Files(PathBuf);

/// Whether `path` is meant as an Axera folder, however broken it may be.
pub fn is_folder(path: &Path) -> bool {
    let has_graph = |folder: &Path| entries(folder).any(|file| file.extension().is_some_and(|end| end == "axmodel"));
    let is_described = || Files(path.to_owned()).text(CONFIG).is_ok_and(|text| text.contains("axmodel"));
    // A folder that is meant for scripts keeps its graphs in a subfolder.
    path.is_dir() && (has_graph(path) || is_described() || entries(path).any(|entry| has_graph(&entry)))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES).map(|entry| entry.path())
}

impl Files {
    pub fn new(path: &Path) -> Result<Self, FolderError> {
        std::path::absolute(path).map(Self).map_err(|error| FolderError::new(CONFIG, error))
    }

    /// Its files, breadth first. Those of a tokenizer's folder beside it come too, since it may be one build of a download.
    pub fn paths(&self) -> Vec<String> {
        let names = |folder: &str| {
            let names = entries(&self.0.join(folder)).filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
            Vec::from_iter(names.filter(|name| !name.starts_with('.')).map(|name| join(folder, &name)))
        };
        let beside = names("..").into_iter().filter(|path| is_tokenizer_folder(path)).map(|path| (path, MAX_DEPTH));
        let mut folders = VecDeque::from_iter([(String::new(), 0)].into_iter().chain(beside));
        let mut paths = Vec::new();
        while let Some((folder, depth)) = folders.pop_front().filter(|_| paths.len() < MAX_PATHS) {
            for path in names(&folder) {
                if depth < MAX_DEPTH && self.0.join(&path).is_dir() {
                    folders.push_back((path.clone(), depth + 1));
                }
                paths.push(path);
            }
        }
        paths.sort();
        paths
    }

    pub fn manifest(&self, paths: &[String]) -> Result<Manifest, FolderError> {
        Manifest::find(paths, None, |name| self.config(name))
    }

    /// The text of a configuration, which may be empty.
    pub fn config(&self, name: &str) -> Result<String, FolderError> {
        let is_empty = fs::metadata(self.0.join(name)).is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0);
        if is_empty { Ok(String::new()) } else { self.text(name) }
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

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T, FolderError> {
        serde_json::from_str(&self.text(name)?).map_err(|error| FolderError::new(name, error))
    }

    pub fn graph(&self, name: &str) -> Result<Graph, FolderError> {
        Ok(Graph { name: name.to_owned(), path: self.0.join(name), bytes: self.size(name)? })
    }

    pub fn map(&self, name: &str) -> Result<Bytes, FolderError> {
        self.open(name)?;
        Bytes::map(&self.0.join(name)).map_err(|error| FolderError::new(name, error))
    }

    /// A file of nothing but bf16 values. It may have further rows.
    pub fn table(&self, name: &str, rows: usize, columns: usize) -> Result<Bytes, FolderError> {
        let table = self.map(name)?;
        let expected = rows as u64 * columns as u64 * 2;
        if (table.len() as u64) < expected || !table.len().is_multiple_of(columns * 2) {
            let cause =
                format!("it has {} bytes, and {rows} rows of {columns} bf16 values take {expected}", table.len());
            return Err(FolderError::new(name, cause));
        }
        Ok(table)
    }
}
