//! Brings a model from Hugging Face into the store.

use std::path::{Path, PathBuf};

use super::choose::{Choice, choose};
use super::download::Download;
use super::hub::{Hub, RemoteFile};
use super::record::Record;
use super::workshop::Workshop;
use super::{Model, Reference, Store, StoreError};
use crate::format::disk;
use crate::format::gguf::{Gguf, ShardName};
use crate::format::import::{DESCRIPTION_FILES, Import, ImportError, MAX_TEXT_BYTES, Quant};
use crate::format::progress::Progress;

impl Store {
    /// Downloads, imports or updates a model. The store gains either the whole model or nothing.
    pub fn pull(&self, hub: &Hub, reference: &Reference, progress: &mut dyn Progress) -> Result<Model, StoreError> {
        let choice = choose(&hub.list(&reference.repository, progress)?, reference.quant.as_deref())?;
        let name = reference.model_name(&choice.variant);
        let record = Record::new(&reference.repository, &choice.variant);
        // Asked first without the lock, so that confirming a model needs no right to write.
        if let Some(model) = self.current(&name, &record, &choice, progress)? {
            return Ok(model);
        }
        let waiting = || {
            progress.note(&format!("waiting for another pull of {name}"));
            Ok(())
        };
        let workshop = Workshop::enter(&self.models, &name, waiting).map_err(StoreError::at(&self.models))?;
        if let Some(model) = self.current(&name, &record, &choice, progress)? {
            return Ok(model);
        }

        let mut job = Job { hub, repository: &reference.repository, name: &name, workshop: &workshop, progress };
        let made = match choice.import {
            Some(quant) => job.import(&choice.files, quant).map(|files| (files, choice.files.clone())),
            None if choice.is_axera => job.fetch_axera(&choice.files).map(|(folder, sources)| (vec![folder], sources)),
            None => job.download(&choice.files).map(|files| (files, choice.files.clone())),
        };
        let result = made.and_then(|(files, sources)| self.install(&name, &files, record, sources));
        if !result.as_ref().is_err_and(StoreError::is_resumable) {
            workshop.sweep(|_| false).map_err(StoreError::at(&workshop.path))?;
        }
        result
    }

    /// The stored model if it is up to date and sound. It is an error if another model has the name.
    fn current(
        &self,
        name: &str,
        wanted: &Record,
        choice: &Choice,
        progress: &mut dyn Progress,
    ) -> Result<Option<Model>, StoreError> {
        let Some(model) = self.named(name)? else { return Ok(None) };
        let origin = match &model.record {
            Some(record) if record.is_from(&wanted.reference()) => {
                let is_still_listed =
                    !record.files.is_empty() && record.files.iter().all(|it| choice.files.contains(it));
                let is_same = if choice.is_axera { is_still_listed } else { record.files == choice.files };
                let is_current = is_same && model.fault().is_none();
                if is_current {
                    progress.note(&format!("{name} is up to date"));
                }
                return Ok(is_current.then_some(model));
            }
            Some(record) => format!("from {}", record.reference()),
            None => "which was not pulled".to_owned(),
        };
        Err(StoreError::Taken { name: model.name, origin })
    }

    /// Moves finished files into place, in an order that leaves no wrong model wherever it is cut short.
    fn install(
        &self,
        name: &str,
        made: &[PathBuf],
        mut record: Record,
        sources: Vec<RemoteFile>,
    ) -> Result<Model, StoreError> {
        let failed = StoreError::at(&self.models);
        let files: Vec<_> = made.iter().map(|path| self.models.join(path.file_name().unwrap_or_default())).collect();
        record.write(&self.record_path(name)).map_err(failed)?;
        // A single file is replaced in one step. Old and new shards must never meet, and the first comes last.
        for old in self.named(name)?.into_iter().flat_map(|model| model.files) {
            if files != [old.as_path()] || old.is_dir() {
                super::axera::remove(old).map_err(failed)?;
            }
        }
        made.iter().zip(&files).rev().try_for_each(|(from, to)| disk::rename(from, to)).map_err(failed)?;
        record.files = sources;
        record.write(&self.record_path(name)).map_err(failed)?;
        Ok(Model { name: name.to_owned(), files, record: Some(record) })
    }
}

/// Makes a model's files in its workshop, under the names that they will have in the store.
pub(super) struct Job<'a> {
    hub: &'a Hub,
    repository: &'a str,
    pub name: &'a str,
    pub workshop: &'a Workshop,
    progress: &'a mut dyn Progress,
}

impl<'a> Job<'a> {
    fn download(&mut self, shards: &'a [RemoteFile]) -> Result<Vec<PathBuf>, StoreError> {
        let file_name = |number| match ShardName::parse(&shards[0].path) {
            Some(first) => ShardName { stem: self.name, number, count: first.count }.file_name(),
            None => format!("{}.gguf", self.name),
        };
        let downloads = self.prepare(shards.iter().zip((1..).map(file_name)))?;
        self.fetch(downloads.iter(), 0)?;
        let unusable = |cause| StoreError::Unusable { file: shards[0].path.clone(), cause };
        Gguf::open(&downloads[0].target).map_err(unusable)?;
        Ok(downloads.into_iter().map(|download| download.target).collect())
    }

    /// Gets the small files first, so that a model that cannot be imported costs no long download.
    fn import(&mut self, sources: &'a [RemoteFile], quant: Quant) -> Result<Vec<PathBuf>, StoreError> {
        let is_description = |path: &str| DESCRIPTION_FILES.contains(&path);
        if let Some(file) = sources.iter().find(|file| is_description(&file.path) && file.size > MAX_TEXT_BYTES) {
            return Err(ImportError::too_large(&file.path).into());
        }
        let downloads = self.prepare(sources.iter().map(|file| (file, file.path.clone())))?;
        self.fetch(downloads.iter().filter(|download| is_description(&download.remote.path)), 0)?;
        let model_name = self.repository.rsplit('/').next().unwrap_or_default();
        let import = Import::plan(&self.workshop.path, model_name, quant)?;

        let find = |path: String| {
            downloads.iter().find(|download| download.remote.path == path).ok_or(StoreError::Incomplete(path))
        };
        let weights = import.weight_files()?.into_iter().map(find).collect::<Result<Vec<_>, _>>()?;
        self.fetch(weights.into_iter(), import.size())?;
        let output = self.workshop.path.join(format!("{}.gguf", self.name));
        import.write(&output, self.progress)?;
        Ok(vec![output])
    }

    /// Pairs files with their local names, and clears away what an earlier pull left of any others.
    pub(super) fn prepare(
        &self,
        files: impl Iterator<Item = (&'a RemoteFile, String)>,
    ) -> Result<Vec<Download<'a>>, StoreError> {
        let download = |(file, name)| Download::new(self.hub, self.repository, file, self.workshop.path.join(name));
        let downloads = files.map(download).collect::<Result<Vec<_>, _>>()?;
        let is_wanted = |path: &Path| downloads.iter().any(|download| download.part == path || download.target == path);
        self.workshop.sweep(is_wanted).map_err(StoreError::at(&self.workshop.path))?;
        Ok(downloads)
    }

    /// Runs downloads, if the disk has room for them and for `spare` more bytes.
    pub(super) fn fetch<'b>(
        &mut self,
        mut downloads: impl Iterator<Item = &'b Download<'b>> + Clone,
        spare: u64,
    ) -> Result<(), StoreError> {
        let needed = downloads.clone().map(Download::missing_bytes).fold(spare, u64::saturating_add);
        disk::ensure_room(&self.workshop.path, needed).map_err(StoreError::at(disk::folder_of(&self.workshop.path)))?;
        downloads.try_for_each(|download| download.run(self.progress))
    }
}
