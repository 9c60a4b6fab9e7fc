//! Axera's model folders, as they are downloaded: a compiled graph for each layer, and the tables that stay on the
//! host.

mod encoder;
mod family;
mod files;
mod manifest;
mod per_layer;
#[cfg(test)]
mod tests;
mod tokenizer;

use std::path::{Path, PathBuf};

use promptd_gguf::Bytes;
use promptd_tokenizer::Tokenizer;

pub use self::encoder::{COLOURS, Encoder, Geometry};
use self::family::Family;
use self::files::Files;
pub use self::files::is_folder;
pub use self::manifest::{CONFIG, LayerKind, Manifest, TOKENIZER_FOLDER_FILES, is_tokenizer_folder};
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
    pub hidden: usize,
    pub vocabulary: usize,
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
    /// As `config.json` spells it.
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
        let text = files.text(CONFIG)?;
        let original = files.in_tokenizer_folders(CONFIG).map(|name| files.json(&name)).next().transpose()?;
        let manifest = Manifest::parse(&text)?;
        let graph = |name: &String| files.graph(name);
        let layers = manifest.layer_files.iter().zip(manifest.layer_kinds(original.as_ref())?);
        let layers = layers.map(|(name, (kind, source))| Ok(Layer { graph: graph(name)?, kind, source }));

        let Manifest { hidden, vocabulary, .. } = manifest;
        files.size(&manifest.tokenizer_file)?;
        Ok(Self {
            hidden,
            vocabulary,
            layers: layers.collect::<Result<_, _>>()?,
            head: graph(&manifest.head_file)?,
            embeddings: files.table(&manifest.embedding_file, vocabulary, hidden)?,
            per_layer: PerLayer::open(&files, &manifest)?,
            encoder: manifest
                .encoder
                .as_ref()
                .and_then(|(name, settings)| Some(Encoder { graph: graph(name).ok()?, settings: *settings })),
            files,
            manifest,
        })
    }

    /// The files that stay mapped while it runs.
    pub fn maps(&self) -> Vec<Bytes> {
        let tables = self.per_layer.iter().flat_map(|files| [&files.table.1, &files.projection]);
        tables.chain([&self.embeddings]).cloned().collect()
    }

    /// The files that a load of the folder at `path` would read, whether they are there or not.
    pub fn file_paths(path: &Path) -> Vec<PathBuf> {
        let mut names = vec![CONFIG.to_owned()];
        if let Ok(files) = Files::new(path) {
            let manifest = files.text(CONFIG).and_then(|text| Manifest::parse(&text));
            names.extend(manifest.iter().flat_map(Manifest::files).map(String::from));
            names.extend(TOKENIZER_FOLDER_FILES.iter().flat_map(|name| files.in_tokenizer_folders(name)));
        }
        names.iter().map(|name| path.join(name)).collect()
    }

    /// The tokenizer that the model was trained with, and the source of its chat template.
    pub fn tokenizer(&self) -> Result<(Tokenizer, String), FolderError> {
        let Manifest { tokenizer_type, tokenizer_file, .. } = &self.manifest;
        let family = Family::named(tokenizer_type);
        let template = self.template()?;
        let text = self.files.text(tokenizer_file)?;
        let tokenizer = tokenizer::parse(&text, family.map(|family| family.split), &template)
            .map_err(|error| FolderError::new(tokenizer_file, error))?;
        self.check_vocabulary(&tokenizer, self.vocabulary)?;
        Ok((tokenizer, template))
    }

    pub fn check_vocabulary(&self, tokenizer: &Tokenizer, vocabulary: usize) -> Result<(), FolderError> {
        if tokenizer.size() > vocabulary + manifest::SPARE_TOKENS {
            let cause = format!("it has {} tokens, and the model only {vocabulary}", tokenizer.size());
            return Err(FolderError::new(&self.manifest.tokenizer_file, cause));
        }
        Ok(())
    }

    pub fn table_shape(&self, _hidden: usize, _logits: usize) -> Result<TableShape, FolderError> {
        Ok(TableShape { vocabulary: self.vocabulary, hidden: self.hidden })
    }

    /// As `config.json` spells it.
    pub fn family_name(&self) -> &str {
        &self.manifest.tokenizer_type
    }

    /// The source of its chat template.
    pub fn template(&self) -> Result<String, FolderError> {
        let name = self.family_name();
        let template = self.own_template()?.or(Family::named(name).map(|family| family.template.to_owned()));
        template.ok_or_else(|| FolderError::new(CONFIG, Family::unknown(name)))
    }

    /// A file of its own wins, as in transformers.
    fn own_template(&self) -> Result<Option<String>, FolderError> {
        let [_, file, settings] = TOKENIZER_FOLDER_FILES;
        if let Some(name) = self.files.in_tokenizer_folders(file).next() {
            return Ok(Some(self.files.text(&name)?.replace("\r\n", "\n")));
        }
        let settings =
            self.files.in_tokenizer_folders(settings).map(|name| self.files.json(&name)).next().transpose()?;
        Ok(settings.and_then(|settings| Some(settings["chat_template"].as_str()?.to_owned())))
    }
}
