//! What a model's entries in the store are called, and which model a path belongs to.

use std::path::{Path, PathBuf};

use promptd_gguf::{MAX_SHARDS, ShardName};
use promptd_image::projector_beside;
use promptd_util::disk::folder_of;

use super::{Model, compiled, voices};

pub(super) const RECORD_SUFFIX: &str = ".source.json";

/// `path`, unless an update has split that pulled model anew: then its first file, so that a configuration still works.
pub fn follow(path: &Path) -> PathBuf {
    let moved = (!path.exists()).then(|| Model::pulled_at(path)).flatten();
    let is_successor = |model: &Model| {
        let is_recorded = model.recorded_files().first().is_some_and(|first| model.path().ends_with(&first.path));
        is_recorded && !is_projector(&model.name, path)
    };
    moved.filter(is_successor).map_or_else(|| path.to_owned(), |model| model.path().to_owned())
}

/// The record of the model that [`Model::pulled_at`] finds.
pub fn record_for(path: &Path) -> Option<PathBuf> {
    let beside = |path: &Path| {
        let name = model_of(path.file_name()?.to_str()?)?;
        let names = [name].into_iter().chain(name.strip_prefix("mmproj-"));
        names.map(|name| record_path(folder_of(path), name)).find(|record| record.is_file())
    };
    beside(path).or_else(|| beside(&path.canonicalize().ok()?))
}

pub(super) fn record_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}{RECORD_SUFFIX}"))
}

/// What the shards of a model and then its projector are called in the store, given its first file in the repository.
pub(super) fn gguf_names(name: &str, first: &str) -> Vec<String> {
    let shard = |number, count| ShardName { stem: name, number, count }.file_name();
    let mut names = match ShardName::parse(first) {
        Some(ShardName { count, .. }) => (1..=count.min(MAX_SHARDS)).map(|number| shard(number, count)).collect(),
        None => vec![format!("{name}.gguf")],
    };
    names.push(projector_name(name).display().to_string());
    names
}

fn projector_name(model: &str) -> PathBuf {
    projector_beside(Path::new(&format!("{model}.gguf")))
}

pub(super) fn is_projector(model: &str, path: &Path) -> bool {
    let name = projector_name(model);
    path.ends_with(&name) || path.is_absolute() && path.canonicalize().is_ok_and(|target| target.ends_with(&name))
}

/// The model that a file of this name belongs to. Hidden files, such as the `._` twins that macOS makes, have none.
pub(super) fn model_of(file_name: &str) -> Option<&str> {
    let (stem, extension) = file_name.rsplit_once('.')?;
    let name = ShardName::parse(file_name).map_or(stem, |shard| shard.stem);
    let name = (extension.eq_ignore_ascii_case("gguf") || extension == compiled::VARIANT).then_some(name);
    name.or_else(|| voices::name_of(file_name)).filter(|_| !file_name.starts_with('.'))
}
