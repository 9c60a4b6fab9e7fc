//! The model store: `models/` in the state folder.
//!
//! The layout is a stored format, so it is plain, and the files themselves are the index:
//!
//! | Entry | Holds |
//! |---|---|
//! | `NAME.gguf`, or `NAME-00001-of-0000N.gguf` and on | a model, pulled or copied there |
//! | `mmproj-NAME.gguf` | its projector, if it is a vision model |
//! | `NAME.axera/` | an Axera model folder |
//! | `NAME.onnx` and `NAME.onnx.json` | a Piper voice |
//! | `NAME.source.json` | where a pulled model came from, and its hashes |
//! | `.NAME.pull/` | an unfinished pull |

mod checksum;
mod choose;
mod compiled;
mod download;
mod error;
mod header;
mod hub;
mod job;
mod names;
mod provenance;
mod pull;
mod quant;
mod record;
mod reference;
mod retry;
mod staging;
mod switch;
#[cfg(test)]
mod tests;
mod token;
mod verify;
mod voices;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use promptd_axera::folder::Folder;
use promptd_gguf::Gguf;
use promptd_image::projector_beside;
use promptd_util::disk::folder_of;
use promptd_util::suggest::hint;
use promptd_voice::{VoiceFile, is_voice};

pub use self::error::StoreError;
pub use self::hub::Hub;
use self::names::{RECORD_SUFFIX, model_of, record_path};
pub use self::names::{follow, record_for};
pub use self::pull::{Pulled, Update};
use self::record::Record;
pub use self::reference::Reference;
use self::staging::StagingFolder;

pub struct Store {
    models: PathBuf,
}

/// A model in the store, which need not be sound.
#[derive(Debug)]
pub struct Model {
    pub name: String,
    /// In shard order, or a voice and then its configuration. Never empty.
    files: Vec<PathBuf>,
    projector: Option<PathBuf>,
    record: Option<Record>,
}

impl Model {
    /// The pulled model that `path` names, links to or is the projector of, in whichever store that lies.
    pub fn pulled_at(path: &Path) -> Option<Self> {
        let record = record_for(path)?;
        let name = record.file_name()?.to_str()?.strip_suffix(RECORD_SUFFIX)?;
        Store { models: folder_of(&record).to_owned() }.named(name).ok()?
    }

    /// The path to open, or to put in the configuration.
    pub fn path(&self) -> &Path {
        &self.files[0]
    }

    pub fn projector(&self) -> Option<&Path> {
        self.projector.as_deref()
    }

    pub fn size(&self) -> u64 {
        self.files.iter().chain(&self.projector).map(|path| compiled::size_of(path)).sum()
    }

    /// Why it cannot be opened, if it cannot.
    pub fn fault(&self) -> Option<String> {
        match self.path().is_dir() {
            true => Folder::open(self.path()).err().map(|error| error.to_string()),
            false if is_voice(self.path()) => VoiceFile::open(self.path()).err().map(|error| error.to_string()),
            false => Gguf::open(self.path())
                .err()
                .map(|error| error.to_string())
                .or_else(|| Gguf::open(self.projector.as_ref()?).err().map(|error| format!("its projector: {error}"))),
        }
    }

    /// What would pull it again, unless it was copied here.
    pub fn source(&self) -> Option<Reference> {
        self.record.as_ref().map(Record::reference)
    }

    /// What to do if it is damaged.
    pub fn remedy(&self) -> String {
        self.source().map_or("copy it again".to_owned(), |source| format!("`promptd pull {source}` repairs it"))
    }

    fn folder(&self) -> &Path {
        folder_of(self.path())
    }
}

impl Store {
    /// Touches nothing: the folder is made by the first pull.
    pub fn new(state_dir: &Path) -> Self {
        Self { models: state_dir.join("models") }
    }

    pub fn folder(&self) -> &Path {
        &self.models
    }

    /// The path of a model, by its name in any letter case, or by what pulled it if that fits only one.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        Some(self.lookup(name).ok()??.path().to_owned())
    }

    /// The same, with an error that says what the store has instead.
    pub fn get(&self, wanted: &str) -> Result<Model, StoreError> {
        if let Some(model) = self.lookup(wanted)? {
            return Ok(model);
        }
        let models = self.list()?;
        let unfinished = self.unfinished()?;
        let names: Vec<_> = models.iter().map(|model| &model.name).chain(&unfinished).map(String::as_str).collect();
        let hint = if names.is_empty() { "it is empty".to_owned() } else { hint(wanted, &names) };
        Err(StoreError::NotFound { name: wanted.to_owned(), hint })
    }

    /// In name order.
    pub fn list(&self) -> Result<Vec<Model>, StoreError> {
        let mut models = BTreeMap::<_, Vec<_>>::new();
        for file_name in self.file_names()? {
            let path = self.models.join(&file_name);
            let is_model = path.is_dir() == file_name.ends_with(compiled::VARIANT) && !switch::is_placeholder(&path);
            if let Some(name) = model_of(&file_name).filter(|_| is_model) {
                models.entry(name.to_owned()).or_default().push(path);
            }
        }
        let model = |(name, files): (String, Vec<PathBuf>)| {
            let projector = Some(projector_beside(&files[0])).filter(|path| path.is_file());
            Model { record: Record::read(&record_path(&self.models, &name)), name, files, projector }
        };
        let mut models: Vec<_> = models.into_iter().map(model).collect();
        let projectors: Vec<_> = models.iter().filter_map(|model| model.projector.clone()).collect();
        models.retain(|model| !projectors.contains(&model.files[0]));
        Ok(models)
    }

    /// The names of the pulls that are running or were interrupted.
    pub fn unfinished(&self) -> Result<Vec<String>, StoreError> {
        Ok(self.file_names()?.iter().filter_map(|name| StagingFolder::model_of(name)).map(str::to_owned).collect())
    }

    /// Deletes a model, and any unfinished pull of it. Returns the paths that the model had.
    ///
    /// A process that has the model open keeps working, since a map outlives its file's name.
    pub fn remove(&self, wanted: &str) -> Result<Vec<PathBuf>, StoreError> {
        let unfinished = self.unfinished()?.into_iter().find(|name| name.eq_ignore_ascii_case(wanted));
        let name = match (self.get(wanted), unfinished) {
            (Err(StoreError::NotFound { .. }), Some(name)) => name,
            (found, _) => found?.name,
        };

        let failed = StoreError::at(&self.models);
        // The lock needs a new folder, and a full disk is just when people remove models.
        let staging = match StagingFolder::enter(&self.models, &name, || Err(ErrorKind::ResourceBusy.into())) {
            Ok(staging) => Some(staging),
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => None,
            Err(error) if error.kind() == ErrorKind::ResourceBusy => return Err(StoreError::Busy(name)),
            Err(error) => return Err(failed(error)),
        };
        let (mut files, projector) = self.named(&name)?.map(|model| (model.files, model.projector)).unwrap_or_default();
        files.extend(projector);
        files.iter().try_for_each(compiled::remove).map_err(failed)?;
        unless_absent(fs::remove_file(record_path(&self.models, &name))).map_err(failed)?;
        if let Some(staging) = &staging {
            staging.clear().map_err(failed)?;
        }
        Ok(files)
    }

    /// Only ever matches against the folder's listing, so no name can reach outside it.
    fn lookup(&self, wanted: &str) -> Result<Option<Model>, StoreError> {
        let wanted = wanted.trim();
        let name = model_of(wanted).unwrap_or(wanted);
        let reference = wanted.parse::<Reference>().ok();
        let mut models = self.list()?;
        if models.iter().any(|model| model.name == name) {
            models.retain(|model| model.name == name);
        }
        models.retain(|model| {
            let pulled_so =
                model.record.as_ref().zip(reference.as_ref()).is_some_and(|(record, it)| record.is_from(it));
            pulled_so || model.name.eq_ignore_ascii_case(name)
        });
        Ok(models.pop().filter(|_| models.is_empty()))
    }

    fn named(&self, name: &str) -> Result<Option<Model>, StoreError> {
        Ok(self.list()?.into_iter().find(|model| model.name == name))
    }

    /// Sorted. A store that does not exist yet is empty.
    fn file_names(&self) -> Result<Vec<String>, StoreError> {
        let read = || fs::read_dir(&self.models)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>();
        let names = unless_absent(read()).map_err(StoreError::at(&self.models))?;
        let mut names: Vec<_> = names.into_iter().filter_map(|name| name.into_string().ok()).collect();
        names.sort();
        Ok(names)
    }
}

fn unless_absent<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        result => result,
    }
}
