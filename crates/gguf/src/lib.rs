//! GGUF files, read from a memory map.
//!
//! Opening a file checks its whole structure, so that every tensor handed out is aligned, complete and of a known
//! type. Metadata and weights stay in the map. Never change an open file in place: [`map`] says why.

mod error;
mod foreign;
mod guard;
mod map;
mod metadata;
mod origin;
mod parse;
pub mod quant;
mod split;
#[cfg(test)]
mod tests;
mod value;
mod write;

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub use self::error::GgufError;
pub use self::foreign::Foreign;
pub use self::map::Bytes;
pub use self::metadata::Array;
use self::metadata::Metadata;
pub use self::parse::{MAGIC, read_architecture};
use self::parse::{MAX_TENSORS, Shard, at_most};
pub use self::split::{MAX_SHARDS, ShardName, shard_paths};
pub use self::value::FromValue;
pub use self::write::{HeaderWriter, padding};
use crate::quant::DType;
use twox_hash::XxHash3_128;

/// An open model: one file, or all the shards of a split one.
#[derive(Debug)]
pub struct Gguf {
    path: PathBuf,
    files: Vec<Bytes>,
    metadata: Metadata,
    tensors: BTreeMap<String, Tensor>,
}

/// A tensor, which keeps its file mapped.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub name: String,
    pub dtype: DType,
    /// The row length first, padded with ones. None is zero, and a row is a whole number of blocks.
    pub dims: [usize; 4],
    /// Exactly the tensor's bytes, aligned to at least 8.
    pub data: Bytes,
}

impl Gguf {
    /// Opens a file, or a split model by its first shard.
    pub fn open(path: &Path) -> Result<Self, GgufError> {
        let Shard { metadata, tensors, file } = open_shard(path)?;
        let (number, count) = shard_place(&metadata)?;
        let mut gguf = Self { path: path.to_owned(), files: vec![file], metadata, tensors: BTreeMap::new() };
        gguf.add(tensors)?;
        if number > 1 {
            let first = ShardName { stem: "", number: 1, count }.file_name();
            return Err(GgufError::NotFirstShard { number, first });
        }
        if count > 1 {
            gguf.add_other_shards(count)?;
        }
        Ok(gguf)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The bytes mapped, over all shards.
    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.len() as u64).sum()
    }

    pub fn files(&self) -> &[Bytes] {
        &self.files
    }

    /// A single value. It is an error if the key holds something that is not a `T`.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, GgufError> {
        self.metadata.get(key)
    }

    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, GgufError> {
        self.metadata.require(key)
    }

    /// An array's items, borrowed from the map. It is an error if any is not a `T`.
    pub fn array<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<Array<'a, T>>, GgufError> {
        self.metadata.array(key)
    }

    /// A value for each layer, from a key that holds either that many or one for all.
    pub fn per_layer<'a, T>(&'a self, key: &str, layers: usize) -> Result<Option<Vec<T>>, GgufError>
    where
        T: FromValue<'a> + Clone,
    {
        self.metadata.per_layer(key, layers)
    }

    pub fn tensor(&self, name: &str) -> Option<Tensor> {
        self.tensors.get(name).cloned()
    }

    /// In alphabetical order.
    pub fn tensor_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// Tells one model from another without reading it all: by its metadata, a few samples of each tensor, and when
    /// its files last changed. Images give every file the same time, and a patch can miss the samples.
    pub fn fingerprint(&self) -> u128 {
        const SAMPLE: usize = 256;
        let mut hasher = XxHash3_128::new();
        for stamp in self.files.iter().filter_map(Bytes::stamp) {
            hasher.write(format!("{} {} {}", stamp.size, stamp.mtime, stamp.ctime).as_bytes());
        }
        for (key, entry) in self.metadata.0.iter().collect::<BTreeMap<_, _>>() {
            hasher.write(key.as_bytes());
            hasher.write(&entry.bytes);
        }
        for Tensor { data, .. } in self.tensors.values() {
            let last = data.len().saturating_sub(SAMPLE);
            [0, last / 2, last].into_iter().for_each(|at| hasher.write(&data[at..data.len().min(at + SAMPLE)]));
        }
        hasher.finish_128()
    }

    fn add(&mut self, tensors: Vec<Tensor>) -> Result<(), GgufError> {
        at_most(self.tensors.len() + tensors.len(), MAX_TENSORS, "tensors")?;
        for tensor in tensors {
            if let Some(twin) = self.tensors.insert(tensor.name.clone(), tensor) {
                return Err(GgufError::Damaged(format!("tensor {:?} appears twice", twin.name)));
            }
        }
        Ok(())
    }

    fn add_other_shards(&mut self, count: usize) -> Result<(), GgufError> {
        let suffix = ShardName { stem: "", number: 1, count }.file_name();
        let stem = |path: &Path| Some(path.file_name()?.to_str()?.strip_suffix(&suffix)?.to_owned());
        // A link such as `chat.gguf` has its siblings where it points, but in Hugging Face's cache the links are the
        // ones with the names.
        let first = if stem(&self.path).is_some() { self.path.clone() } else { fs::canonicalize(&self.path)? };
        let stem = stem(&first).ok_or(GgufError::RenamedShard(suffix))?;

        for number in 2..=count {
            let name = ShardName { stem: &stem, number, count }.file_name();
            self.add_shard(&first.with_file_name(&name), (number, count)).map_err(|error| match error {
                GgufError::Io(error) if error.kind() == ErrorKind::NotFound => GgufError::MissingShard { name, count },
                // Only the first shard names the architecture.
                GgufError::TensorType { tensor, id, .. } => {
                    let cause = GgufError::TensorType { tensor, architecture: self.metadata.architecture(), id };
                    GgufError::Shard { name, cause: Box::new(cause) }
                }
                error => GgufError::Shard { name, cause: Box::new(error) },
            })?;
        }
        match self.get::<usize>("split.tensors.count")? {
            Some(total) if total != self.tensors.len() => {
                Err(GgufError::Damaged(format!("its shards hold {} tensors instead of {total}", self.tensors.len())))
            }
            _ => Ok(()),
        }
    }

    fn add_shard(&mut self, path: &Path, place: (usize, usize)) -> Result<(), GgufError> {
        let shard = open_shard(path)?;
        let (number, count) = shard_place(&shard.metadata)?;
        if (number, count) != place {
            return Err(GgufError::Damaged(format!("it calls itself shard {number} of {count}")));
        }
        self.files.push(shard.file);
        self.add(shard.tensors)
    }
}

fn open_shard(path: &Path) -> Result<Shard, GgufError> {
    // Looked at before opening, since opening a pipe would block.
    let kind = fs::metadata(path)?.file_type();
    if !kind.is_file() {
        return Err(if kind.is_dir() { Foreign::of_folder(path) } else { Foreign::Special }.into());
    }
    let file = Bytes::map(path)?;
    if !file.starts_with(MAGIC) {
        return Err(Foreign::of_file(path, &file).into());
    }
    parse::parse(&file)
}

/// A file's number, from 1, and its model's count of shards. Merging shards leaves a count of 0.
fn shard_place(metadata: &Metadata) -> Result<(usize, usize), GgufError> {
    let count = at_most(metadata.get("split.count")?.unwrap_or(1), MAX_SHARDS, "shards")?.max(1);
    Ok((at_most(metadata.get("split.no")?.unwrap_or(0), MAX_SHARDS, "shards")? + 1, count))
}
