//! Downloads or imports a model's files into its staging folder.

use std::fs;
use std::path::{Path, PathBuf};

use promptd_convert::{DESCRIPTION_FILES, Import, ImportError, MAX_TEXT_BYTES, Quant};
use promptd_gguf::Gguf;
use promptd_image::Family;
use promptd_util::disk;
use promptd_util::progress::Progress;

use super::choose::Choice;
use super::download::Download;
use super::hub::{Hub, RemoteFile};
use super::names::gguf_names;
use super::staging::StagingFolder;
use super::{Reference, StoreError};

/// A model's files in its staging folder.
pub(super) struct Made {
    pub files: Vec<PathBuf>,
    pub projector: Option<PathBuf>,
    /// What they were made from.
    pub sources: Vec<RemoteFile>,
}

/// Makes a model's files in its staging folder, under the names that they will have in the store.
pub(super) struct Job<'a> {
    pub hub: &'a Hub,
    pub source: &'a Reference,
    pub name: &'a str,
    pub staging: &'a StagingFolder,
    pub progress: &'a mut dyn Progress,
}

impl<'a> Job<'a> {
    pub fn make(&mut self, choice: &'a Choice) -> Result<Made, StoreError> {
        match choice.import {
            Some(quant) => self.import(&choice.files, quant),
            None if choice.is_compiled => self.fetch_compiled(choice),
            None if choice.is_voice => self.fetch_voice(choice),
            None => self.download(choice),
        }
    }

    fn download(&mut self, choice: &'a Choice) -> Result<Made, StoreError> {
        let shards = &choice.files;
        let names = gguf_names(self.name, &shards[0].path);
        let mut downloads = self.prepare(shards.iter().chain(&choice.projector).zip(names))?;
        for download in &mut downloads[..shards.len()] {
            download.checks_header = true;
        }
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
        let model_name = self.source.repository.rsplit('/').next().unwrap_or_default();
        let import = Import::plan(&self.staging.path, model_name, quant)?;

        let listing = Vec::from_iter(sources.iter().map(|file| file.path.clone()));
        let find = |path: String| {
            downloads.iter().find(|download| download.remote.path == path).ok_or(StoreError::Incomplete(path))
        };
        let weights = import.weight_files(&listing)?.into_iter().map(find).collect::<Result<Vec<_>, _>>()?;
        self.fetch(weights.into_iter(), import.size())?;
        let output = self.staging.path.join(format!("{}.gguf", self.name));
        let projector = import.write(&output, self.progress)?;
        Ok(Made { files: vec![output], projector, sources: sources.to_vec() })
    }

    /// Pairs files with their local names, and clears away what an earlier pull left of any others.
    pub(super) fn prepare(
        &self,
        files: impl Iterator<Item = (&'a RemoteFile, String)>,
    ) -> Result<Vec<Download<'a>>, StoreError> {
        let download = |(file, name)| Download::new(self.hub, self.source, file, self.staging.path.join(name));
        let downloads = files.map(download).collect::<Result<Vec<_>, _>>()?;
        let is_wanted =
            |path: &Path| downloads.iter().any(|download| download.part == path || download.target.starts_with(path));
        self.staging.retain(is_wanted).map_err(StoreError::at(&self.staging.path))?;
        for folder in downloads.iter().map(|download| disk::folder_of(&download.target)) {
            fs::create_dir_all(folder).map_err(StoreError::at(folder))?;
        }
        Ok(downloads)
    }

    /// Runs downloads, if the disk has room for them and for `spare` more bytes.
    pub(super) fn fetch<'b>(
        &mut self,
        mut downloads: impl Iterator<Item = &'b Download<'b>> + Clone,
        spare: u64,
    ) -> Result<(), StoreError> {
        let needed = downloads.clone().map(Download::missing_bytes).fold(spare, u64::saturating_add);
        disk::ensure_room(&self.staging.path, needed).map_err(StoreError::at(disk::folder_of(&self.staging.path)))?;
        downloads.try_for_each(|download| download.run(self.progress))
    }
}
