//! The file names of a split model: `STEM-00001-of-00003.gguf` and so on.

use std::path::{Path, PathBuf};

/// The most shards that one model may have.
pub const MAX_SHARDS: usize = 256;

/// A shard's file name, taken apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShardName<'a> {
    pub stem: &'a str,
    /// From 1.
    pub number: usize,
    pub count: usize,
}

impl<'a> ShardName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let shard = Self { stem, number: number.parse().ok()?, count: count.parse().ok()? };
        ((1..=shard.count).contains(&shard.number) && shard.file_name() == name).then_some(shard)
    }

    pub fn file_name(self) -> String {
        format!("{}-{:05}-of-{:05}.gguf", self.stem, self.number, self.count)
    }
}

/// The files of the model at `path`, as far as names tell: itself, and the later shards beside it or beside what it
/// links to.
pub fn shard_paths(path: &Path) -> Vec<PathBuf> {
    let later = |first: &Path| {
        let name = ShardName::parse(first.file_name()?.to_str()?)?;
        let sibling = |number| first.with_file_name(ShardName { number, ..name }.file_name());
        Some((2..=name.count.min(MAX_SHARDS)).map(sibling).collect::<Vec<_>>())
    };
    let later = later(path).or_else(|| later(&path.canonicalize().ok()?)).unwrap_or_default();
    [path.to_owned()].into_iter().chain(later).collect()
}
