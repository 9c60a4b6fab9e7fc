//! Axera's model folders, as they are downloaded: a compiled graph for each layer, and the tables that stay on the
//! host.

mod builds;
mod encoder;
mod family;
mod files;
mod keys;
mod layers;
mod manifest;
mod per_layer;
mod templates;
#[cfg(test)]
mod tests;
mod tokenizer;

use std::path::{Path, PathBuf};

use promptd_gguf::Bytes;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::builds::{builds, usual_build};
pub use self::encoder::{COLOURS, Encoder, Geometry};
use self::files::Files;
pub use self::files::is_folder;
pub use self::layers::LayerKind;
use self::layers::layer_kinds;
use self::manifest::MAX_VOCABULARY;
pub use self::manifest::{CONFIG, Manifest};
pub use self::per_layer::PerLayer;

/// What a reference to a model calls this format, and what the store ends its folder's name with.
pub const VARIANT: &str = "axera";

pub fn is_graph(file_name: &str) -> bool {
    file_name.ends_with(".axmodel")
}

/// What is wrong with one file of the folder.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}: {cause}")]
pub struct FolderError {
    file: String,
    cause: String,
}

impl FolderError {
    fn new(file: &str, cause: impl ToString) -> Self {
        Self { file: file.to_owned(), cause: cause.to_string() }
    }
}

/// A folder whose files are all there, and of the right sizes. What is inside a graph only the NPU can tell.
#[derive(Debug)]
pub struct Folder {
    /// If it has a configuration.
    pub table: Option<TableShape>,
    pub layers: Vec<Layer>,
    /// The final norm and the output head.
    pub head: Graph,
    /// A row of bf16 values for each token.
    pub embeddings: Bytes,
    pub per_layer: Option<PerLayer>,
    /// If it is of a known kind, and has been downloaded.
    pub encoder: Option<Encoder>,
    files: Files,
    manifest: Manifest,
}

/// Of the embedding table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableShape {
    pub vocabulary: usize,
    pub hidden: usize,
}

#[derive(Debug)]
pub struct Graph {
    /// Its path within the folder.
    pub name: String,
    pub path: PathBuf,
    pub bytes: u64,
}

#[derive(Debug)]
pub struct Layer {
    pub graph: Graph,
    pub kind: LayerKind,
    /// The earlier layer whose cache it reads, if it has none of its own.
    pub source: Option<usize>,
}

impl Folder {
    /// Reads little more than `config.json`.
    pub fn open(path: &Path) -> Result<Self, FolderError> {
        let files = Files::new(path)?;
        let manifest = files.manifest(&files.paths())?;
        let original = manifest.original(CONFIG).map(|name| files.config(name)).transpose()?;
        let original = original.and_then(|text| serde_json::from_str::<Value>(&text).ok());
        let graph = |name: &String| files.graph(name);
        let kinds = layer_kinds(manifest.layer_files.len(), &manifest.config, original.as_ref())?;
        let layers = manifest.layer_files.iter().zip(kinds);
        let layers = layers.map(|(name, (kind, source))| Ok(Layer { graph: graph(name)?, kind, source }));
        // One that was never really downloaded, such as a Git LFS pointer, costs only the pictures.
        let encoder = manifest
            .encoder
            .as_ref()
            .and_then(|(name, settings)| Some(Encoder { graph: graph(name).ok()?, settings: *settings }));

        manifest.tokenizer_file.iter().try_for_each(|name| files.size(name).map(drop))?;
        let table = manifest.table;
        Ok(Self {
            table,
            layers: layers.collect::<Result<_, _>>()?,
            head: graph(&manifest.head_file)?,
            embeddings: match table {
                Some(TableShape { vocabulary, hidden }) => files.table(&manifest.embedding_file, vocabulary, hidden)?,
                None => files.map(&manifest.embedding_file)?,
            },
            per_layer: PerLayer::open(&files, &manifest)?,
            encoder,
            files,
            manifest,
        })
    }

    /// Whether it is an embedding model, and no chat model.
    pub fn embeds(&self) -> bool {
        self.manifest.embeds
    }

    /// As it is configured, or else as it follows from the values that the head takes and gives.
    pub fn table_shape(&self, hidden: usize, logits: usize) -> Result<TableShape, FolderError> {
        let (bytes, row) = (self.embeddings.len(), hidden * size_of::<half::bf16>());
        match self.table {
            Some(table) => Ok(table),
            None if row > 0 && bytes.is_multiple_of(row) => {
                Ok(TableShape { vocabulary: (bytes / row).min(logits).min(MAX_VOCABULARY), hidden })
            }
            None => {
                let cause = format!("it has {bytes} bytes, which are no whole rows of {hidden} bf16 values");
                Err(FolderError::new(&self.manifest.embedding_file, cause))
            }
        }
    }

    /// The files that stay mapped while it runs.
    pub fn maps(&self) -> Vec<Bytes> {
        let tables = self.per_layer.iter().flat_map(|files| [&files.table.1, &files.projection]);
        tables.chain([&self.embeddings]).cloned().collect()
    }

    /// The files that a load of the folder at `path` would read, whether they are there or not. If that cannot be told,
    /// all that it has.
    pub fn file_paths(path: &Path) -> Vec<PathBuf> {
        let names = Files::new(path).map(|files| {
            let all = files.paths();
            files.manifest(&all).map_or(all, |manifest| manifest.files().map(String::from).collect())
        });
        names.iter().flatten().map(String::as_str).chain([CONFIG]).map(|name| path.join(name)).collect()
    }

    /// One of the original tokenizer's files, or the default if it is not there.
    fn original_json<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T, FolderError> {
        self.manifest.original(name).map_or_else(|| Ok(T::default()), |path| self.files.json(path))
    }
}
