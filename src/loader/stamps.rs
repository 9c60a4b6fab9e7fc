//! Tells that a model's files have been added, replaced or removed since they were last looked at.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use promptd_axera::folder::Folder;
use promptd_gguf::shard_paths;
use promptd_image::projector_beside;
use promptd_store as store;
use promptd_util::disk::Stamp;
use promptd_voice::config_beside;

use crate::config::{self, Projector};

/// Files that stay the same for this long are taken to be completely written.
pub const POLL: Duration = Duration::from_millis(500);

/// For each of some configured paths, those of all the files that opening it reads, and of their record in the store.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Stamps(BTreeMap<PathBuf, Vec<Option<Stamp>>>);

impl Stamps {
    pub fn of<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        Self(paths.into_iter().map(|path| (path.clone(), stamps_under(path))).collect())
    }

    /// A default projector, the fallback's too, counts even while there is none.
    pub fn of_model(model: &config::Model) -> Self {
        let projector = match &model.projector {
            Projector::Beside => Some(projector_beside(&model.path)),
            Projector::File(path) => Some(path.clone()),
            Projector::None => None,
        };
        let fallback = model.fallback.iter().flat_map(|path| [path.clone(), projector_beside(path)]);
        let others = Vec::from_iter(fallback.chain(model.draft.clone()).chain(projector));
        Self::of([&model.path].into_iter().chain(&others))
    }

    /// Those of the same paths, as they are now.
    pub fn renewed(&self) -> Self {
        Self::of(self.0.keys())
    }

    /// Returns whether they have stayed the same.
    pub fn renew(&mut self) -> bool {
        let now = self.renewed();
        std::mem::replace(self, now) == *self
    }

    /// Whether these agree with `part` on all of its paths.
    pub fn contains(&self, part: &Self) -> bool {
        part.0.iter().all(|(path, stamps)| self.0.get(path) == Some(stamps))
    }
}

fn stamps_under(path: &Path) -> Vec<Option<Stamp>> {
    let path = store::follow(path);
    // Telling a voice from a GGUF would open the file, which can block the transports' thread.
    let files = if path.is_dir() {
        Folder::file_paths(&path)
    } else {
        [shard_paths(&path), vec![config_beside(&path)]].concat()
    };
    files.iter().chain(&store::record_for(&path)).map(|file| Stamp::at(file).ok()).collect()
}
