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
use crate::format::picture::{Family, projector_beside};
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
            Some(quant) => job.import(&choice.files, quant),
            None if choice.is_axera => job.fetch_axera(&choice.files).map(|(folder, sources)| Made {
                files: vec![folder],
                projector: None,
                sources,
            }),
            None => job.download(&choice),
        };
        let result = made.and_then(|made| self.install(&name, made, record));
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
                let family = Gguf::open(model.path()).ok().and_then(|gguf| Family::of(&gguf));
                let projector = choice.projector.as_ref().filter(|_| family.is_some());
                let is_same = record.files.iter().eq(choice.files.iter().chain(projector));
                let needs_projector = projector.is_some() || choice.import.is_some() && family == Some(Family::SmolVlm);
                let is_sound = model.fault().is_none() && (model.projector.is_some() || !needs_projector);
                let is_current = is_sound && if choice.is_axera { is_still_listed } else { is_same };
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
    fn install(&self, name: &str, made: Made, mut record: Record) -> Result<Model, StoreError> {
        let Made { files: made, projector, sources } = made;
        let failed = StoreError::at(&self.models);
        let files: Vec<_> = made.iter().map(|path| self.models.join(path.file_name().unwrap_or_default())).collect();
        record.write(&self.record_path(name)).map_err(failed)?;
        // A single file is replaced in one step. Old and new shards must never meet, and the first comes last.
        for old in self.named(name)?.into_iter().flat_map(|model| model.files) {
            if files != [old.as_path()] || old.is_dir() {
                super::axera::remove(old).map_err(failed)?;
            }
        }
        let beside = projector_beside(&files[0]);
        projector.iter().try_for_each(|made| disk::rename(made, &beside)).map_err(failed)?;
        made.iter().zip(&files).rev().try_for_each(|(from, to)| disk::rename(from, to)).map_err(failed)?;
        record.files = sources;
        record.write(&self.record_path(name)).map_err(failed)?;
        Ok(Model { name: name.to_owned(), files, projector: projector.map(|_| beside), record: Some(record) })
    }
}

/// A model's files in its workshop.
struct Made {
    files: Vec<PathBuf>,
    projector: Option<PathBuf>,
    /// What they were made from.
    sources: Vec<RemoteFile>,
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
    fn download(&mut self, choice: &'a Choice) -> Result<Made, StoreError> {
        let shards = &choice.files;
        let file_name = |number| match ShardName::parse(&shards[0].path) {
            Some(first) => ShardName { stem: self.name, number, count: first.count }.file_name(),
            None => format!("{}.gguf", self.name),
        };
        let beside = projector_beside(Path::new(&file_name(1))).display().to_string();
        let downloads =
            self.prepare(shards.iter().zip((1..).map(file_name)).chain(choice.projector.iter().zip([beside])))?;
        let (model, projector) = downloads.split_at(shards.len());
        let open = |download: &Download<'_>| {
            let file = download.remote.path.clone();
            Gguf::open(&download.target).map_err(|cause| StoreError::Unusable { file, cause })
        };
        self.fetch(model.iter(), 0)?;
        // Another family's projector would be a long download of something that cannot be used.
        let projector = if Family::of(&open(&model[0])?).is_some() { projector } else { &[] };
        self.fetch(projector.iter(), 0)?;
        projector.first().map(open).transpose()?;
        Ok(Made {
            files: model.iter().map(|download| download.target.clone()).collect(),
            projector: projector.first().map(|download| download.target.clone()),
            sources: model.iter().chain(projector).map(|download| download.remote.clone()).collect(),
        })
    }

    /// Gets the small files first, so that a model that cannot be imported costs no long download.
    fn import(&mut self, sources: &'a [RemoteFile], quant: Quant) -> Result<Made, StoreError> {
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
        let projector = import.write(&output, self.progress)?;
        Ok(Made { files: vec![output], projector, sources: sources.to_vec() })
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
