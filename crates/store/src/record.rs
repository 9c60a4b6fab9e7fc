//! `NAME.source.json`: where a pulled model came from, and the hashes of its files. A model works without it.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use promptd_util::disk::{Staged, Stamp};
use promptd_util::progress::Progress;
use serde::{Deserialize, Serialize};

use super::checksum::Checksum;
use super::hub::RemoteFile;
use super::names::gguf_names;
use super::provenance::Provenance;
use super::{Model, Reference, quant, voices};

const VERSION: u32 = 1;
const MAX_RECORD_BYTES: u64 = 1 << 20;

/// A stored format: fields may be added, and none may change its meaning without a new version.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    pub repository: String,
    /// `None` for the main branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    revision: Option<String>,
    /// What follows the colon in a reference to this model.
    pub variant: String,
    /// What the model was made from. Empty while it is being put in place.
    pub files: Vec<RemoteFile>,
    /// The files as they lie in the store. Release 0.1.0 wrote none.
    #[serde(default)]
    stored: Vec<StoredFile>,
    /// The record's own, when it was written. If it has another now, the store has been copied or restored.
    #[serde(default)]
    pub inode: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct StoredFile {
    /// From the store's folder.
    pub path: PathBuf,
    pub size: u64,
    /// Of either kind that [`RemoteFile::hash`] can be.
    pub hash: String,
    pub provenance: Option<Provenance>,
}

impl Record {
    pub fn new(source: &Reference, variant: &str) -> Self {
        Self {
            version: VERSION,
            repository: source.repository.clone(),
            revision: source.revision.clone(),
            variant: variant.to_owned(),
            files: Vec::new(),
            stored: Vec::new(),
            inode: None,
        }
    }

    /// A model whose record cannot be understood counts as copied by hand, which protects it from being replaced.
    pub fn read(path: &Path) -> Option<Self> {
        let reader = BufReader::new(File::open(path).ok()?.take(MAX_RECORD_BYTES));
        serde_json::from_reader(reader).ok().filter(|record: &Self| record.version == VERSION)
    }

    pub fn write(&mut self, path: &Path) -> io::Result<()> {
        let mut staged = Staged::create(path)?;
        self.inode = Some(Stamp::of(&staged.file)?.inode);
        writeln!(staged.file, "{}", serde_json::to_string_pretty(self)?)?;
        staged.commit()
    }

    /// Notes the files of `model`, which has just been made from [`Self::files`]. Only an import has to be hashed.
    pub fn describe(&mut self, model: &Model, progress: &mut dyn Progress) -> io::Result<()> {
        self.stored = self.downloads(model);
        if self.stored.is_empty() {
            for path in model.files.iter().chain(&model.projector) {
                self.stored.push(StoredFile::hashed(path, progress)?);
            }
        }
        for file in &mut self.stored {
            file.provenance = Some(Provenance::of(&File::open(model.folder().join(&file.path))?)?);
        }
        Ok(())
    }

    /// Those whose hashes are known.
    pub fn stored_files(&self, model: &Model) -> Vec<StoredFile> {
        if self.stored.is_empty() { self.downloads(model) } else { self.stored.clone() }
    }

    /// The sources under their names in the store, if they are stored as they came and were not imported.
    fn downloads(&self, model: &Model) -> Vec<StoredFile> {
        let stored = |source: &RemoteFile, path| StoredFile {
            path,
            size: source.size,
            hash: source.hash.clone(),
            provenance: None,
        };
        if model.path().is_dir() {
            let folder = file_name(model.path());
            return self.files.iter().map(|source| stored(source, folder.join(&source.path))).collect();
        }
        let names = match self.files.first().map(|first| &first.path) {
            Some(first) if first.to_lowercase().ends_with(".gguf") => gguf_names(&model.name, first),
            Some(first) if voices::name_of(first).is_some() => voices::file_names(&model.name),
            _ => Vec::new(),
        };
        self.files.iter().zip(names).map(|(source, name)| stored(source, name.into())).collect()
    }

    pub fn reference(&self) -> Reference {
        Reference {
            repository: self.repository.clone(),
            revision: self.revision.clone(),
            quant: Some(self.variant.clone()),
        }
    }

    pub fn is_from(&self, reference: &Reference) -> bool {
        let is_chosen_by = |wanted: &String| {
            quant::names(wanted, &self.variant) || self.files.iter().any(|file| file.path.to_lowercase() == *wanted)
        };
        self.repository.eq_ignore_ascii_case(&reference.repository)
            && self.revision == reference.revision
            && reference.quant.as_ref().is_none_or(is_chosen_by)
    }
}

impl StoredFile {
    fn hashed(path: &Path, progress: &mut dyn Progress) -> io::Result<Self> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let mut checksum = Checksum::sha256();
        progress.start("hashing", 0, size);
        checksum.read(file, |count| {
            progress.advance(count);
            Ok(())
        })?;
        Ok(Self { path: file_name(path), size, hash: checksum.to_hex(), provenance: None })
    }
}

fn file_name(path: &Path) -> PathBuf {
    path.file_name().unwrap_or_default().into()
}
