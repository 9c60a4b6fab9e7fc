//! `NAME.source.json`: where a pulled model came from. A model works without it.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Reference;
use super::hub::RemoteFile;
use crate::format::disk::Staged;

const VERSION: u32 = 1;
const MAX_RECORD_BYTES: u64 = 1 << 20;

/// A stored format: fields may be added, and none may change its meaning without a new version.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    pub repository: String,
    /// What follows the colon in a reference to this model.
    pub variant: String,
    /// What the model was made from. Empty while it is being put in place.
    pub files: Vec<RemoteFile>,
}

impl Record {
    pub fn new(repository: &str, variant: &str) -> Self {
        Self { version: VERSION, repository: repository.to_owned(), variant: variant.to_owned(), files: Vec::new() }
    }

    /// A model whose record cannot be understood counts as copied by hand, which protects it from being replaced.
    pub fn read(path: &Path) -> Option<Self> {
        let reader = BufReader::new(File::open(path).ok()?.take(MAX_RECORD_BYTES));
        serde_json::from_reader(reader).ok().filter(|record: &Self| record.version == VERSION)
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut staged = Staged::create(path)?;
        writeln!(staged.file, "{}", serde_json::to_string_pretty(self)?)?;
        staged.commit()
    }

    pub fn reference(&self) -> Reference {
        Reference { repository: self.repository.clone(), quant: Some(self.variant.clone()) }
    }

    pub fn is_from(&self, reference: &Reference) -> bool {
        self.repository.eq_ignore_ascii_case(&reference.repository)
            && reference.quant.as_ref().is_none_or(|quant| *quant == self.variant)
    }
}
