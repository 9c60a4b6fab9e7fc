//! Brings a model from Hugging Face into the store.

use std::path::{Path, PathBuf};

use promptd_gguf::Gguf;
use promptd_image::Family;
use promptd_util::disk::Stamp;
use promptd_util::progress::Progress;
use promptd_util::{CancelToken, disk};

use super::choose::{Choice, choose};
use super::hub::Hub;
use super::job::{Job, Made};
use super::names::record_path;
use super::record::Record;
use super::staging::StagingFolder;
use super::verify::Findings;
use super::{Model, Reference, Store, StoreError, compiled, switch};

pub enum Pulled {
    /// The model was current already, or is new to the store.
    Stored(Box<Model>),
    /// The store still has an earlier one of its name.
    Update(Box<Update>),
}

/// A whole model in its staging folder, where it can be tried. If it is dropped, the next pull takes it up.
pub struct Update {
    pub staged: Model,
    pub earlier: Option<Model>,
    staging: StagingFolder,
}

impl Store {
    /// Downloads or imports a model, unless the stored one is current and sound.
    pub fn pull(&self, hub: &Hub, reference: &Reference, progress: &mut dyn Progress) -> Result<Pulled, StoreError> {
        let choice = choose(&hub.list(reference, progress)?, reference.quant.as_deref())?;
        let name = reference.model_name(&choice.variant);
        let record = Record::new(reference, &choice.variant);
        let record_stamp = || Stamp::at(&record_path(&self.models, &name)).ok();

        // Asked first without the lock, so that confirming a model needs no right to write.
        let seen = record_stamp();
        let mut is_current = self.is_current(&name, &record, &choice, progress)?;
        let waiting = || {
            progress.note(&format!("waiting for another pull of {name}"));
            Ok(())
        };
        let staging = match StagingFolder::enter(&self.models, &name, waiting) {
            Ok(staging) => staging,
            Err(error) => {
                let model = self.named(&name)?.filter(|_| is_current);
                return model.map(|model| confirm(model, progress)).ok_or_else(|| StoreError::at(&self.models)(error));
            }
        };
        if record_stamp() != seen {
            is_current = self.is_current(&name, &record, &choice, progress)?;
        }
        let earlier = match self.named(&name)? {
            Some(model) if is_current => {
                staging.clear().map_err(StoreError::at(&staging.path))?;
                return Ok(confirm(model, progress));
            }
            earlier => earlier,
        };

        let made = Job { hub, source: reference, name: &name, staging: &staging, progress }.make(&choice);
        let staged = match made.and_then(|made| stage(name, made, record, progress)) {
            Ok(staged) => staged,
            Err(error) if error.is_resumable() => return Err(error),
            Err(error) => return staging.clear().map_err(StoreError::at(&staging.path)).and(Err(error)),
        };
        let update = Update { staged, earlier, staging };
        if update.earlier.is_some() {
            Ok(Pulled::Update(Box::new(update)))
        } else {
            Ok(Pulled::Stored(Box::new(update.install()?)))
        }
    }

    /// Whether the stored model is up to date and sound. It is an error if a model from elsewhere has the name.
    fn is_current(
        &self,
        name: &str,
        wanted: &Record,
        choice: &Choice,
        progress: &mut dyn Progress,
    ) -> Result<bool, StoreError> {
        let Some(model) = self.named(name)? else { return Ok(false) };
        let taken = |origin| Err(StoreError::Taken { name: name.to_owned(), origin });
        let record = match &model.record {
            Some(record) if record.is_from(&wanted.reference()) => record,
            Some(record) => return taken(format!("from {}", record.reference())),
            None => return taken("which was not pulled".to_owned()),
        };
        if model.fault().is_some() || record.files.is_empty() {
            return Ok(false);
        }
        let Findings { damaged, replaced, .. } = model.verify(&CancelToken::default(), progress);
        if let Some(file) = replaced {
            return taken(format!("whose {file} was replaced by hand"));
        }
        if let Some(damage) = damaged {
            progress.note(&format!("{name} is damaged: {damage}"));
            return Ok(false);
        }
        if choice.is_compiled {
            return Ok(compiled::is_whole(choice, &record.files, model.path()));
        }
        let family = Gguf::open(model.path()).ok().and_then(|gguf| Family::of(&gguf));
        let projector = choice.projector.as_ref().filter(|_| family.is_some());
        let needs_projector = projector.is_some() || choice.import.is_some() && family == Some(Family::SmolVlm);
        Ok(record.files.iter().eq(choice.files.iter().chain(projector))
            && (model.projector.is_some() || !needs_projector))
    }
}

fn confirm(model: Model, progress: &mut dyn Progress) -> Pulled {
    let name = &model.name;
    progress.note(&match model.recorded_files().is_empty() {
        true => format!("{name} is up to date but unverified, as no hash was recorded; `rm` and `pull` record one"),
        false => format!("{name} is up to date"),
    });
    Pulled::Stored(Box::new(model))
}

/// Writes the record beside the files, which makes them a model as the store would hold it.
fn stage(name: String, made: Made, mut record: Record, progress: &mut dyn Progress) -> Result<Model, StoreError> {
    let Made { files, projector, sources } = made;
    let mut model = Model { name, files, projector, record: None };
    let failed = StoreError::at(model.folder());
    record.files = sources;
    record.describe(&model, progress).map_err(failed)?;
    record.write(&record_path(model.folder(), &model.name)).map_err(failed)?;
    model.record = Some(record);
    Ok(model)
}

impl Pulled {
    /// Where it lies for now.
    pub fn model(&self) -> &Model {
        match self {
            Self::Stored(model) => model,
            Self::Update(update) => &update.staged,
        }
    }

    /// Its path once it is installed.
    pub fn destination(&self) -> PathBuf {
        match self {
            Self::Stored(model) => model.path().to_owned(),
            Self::Update(update) => update.destination(),
        }
    }

    pub fn install(self) -> Result<Model, StoreError> {
        match self {
            Self::Stored(model) => Ok(*model),
            Self::Update(update) => update.install(),
        }
    }
}

impl Update {
    /// Where [`Model::path`] will be once it is installed.
    pub fn destination(&self) -> PathBuf {
        self.in_store(self.staged.path())
    }

    /// Wherever this is cut short, the store has the earlier model or this one, whole.
    fn install(self) -> Result<Model, StoreError> {
        let staged = &self.staged;
        let new: Vec<_> = staged.files.iter().chain(&staged.projector).map(|path| self.in_store(path)).collect();
        // A projector that its owner added stays.
        let old = self.earlier.iter().flat_map(|model| {
            let recorded = model.recorded_files();
            let is_recorded = move |path: &&PathBuf| recorded.iter().any(|file| path.ends_with(&file.path));
            model.files.iter().chain(model.projector.iter().filter(is_recorded))
        });
        let obsolete: Vec<_> = old.filter(|path| !new.contains(path)).cloned().collect();

        let models = disk::folder_of(&self.staging.path);
        let record = record_path(models, &staged.name);
        let installed = switch::replace(&self.staging.path, &new, &record, &obsolete);
        installed.and_then(|()| self.staging.clear()).map_err(StoreError::at(models))?;
        Ok(Model {
            files: staged.files.iter().map(|path| self.in_store(path)).collect(),
            projector: staged.projector.as_deref().map(|path| self.in_store(path)),
            ..self.staged
        })
    }

    pub fn discard(self) -> Result<(), StoreError> {
        self.staging.clear().map_err(StoreError::at(&self.staging.path))
    }

    fn in_store(&self, staged: &Path) -> PathBuf {
        self.staging.path.with_file_name(staged.file_name().unwrap_or_default())
    }
}
