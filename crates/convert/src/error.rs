//! Why a folder cannot be imported.

use std::io;
use std::path::{Path, PathBuf};

use promptd_gguf::Foreign;

use super::MAX_TEXT_BYTES;

/// Files are named relative to the folder, which the caller names.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("this is not a folder; give the one that holds config.json")]
    NotAFolder,
    #[error("{0} is missing")]
    Missing(String),
    #[error("there is no model.safetensors or model.safetensors.index.json; other kinds of weights cannot be imported")]
    NoWeights,
    #[error("{file}: {cause}")]
    File { file: String, cause: String },
    #[error("{0} cannot be imported; use a ready-made GGUF of this model, or another model")]
    Unsupported(String),
    #[error(transparent)]
    Foreign(#[from] Foreign),
    #[error("tensor {name:?} {fault}")]
    Tensor { name: String, fault: String },
    #[error("{} exists and is not a GGUF file, so it is left alone", .0.display())]
    Occupied(PathBuf),
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

impl ImportError {
    pub fn too_large(file: &str) -> Self {
        Self::file(file, format!("it is larger than {MAX_TEXT_BYTES} bytes"))
    }

    pub(super) fn file(file: &str, cause: impl ToString) -> Self {
        Self::File { file: file.to_owned(), cause: cause.to_string() }
    }

    pub(super) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Write { path: path.to_owned(), cause }
    }

    pub(super) fn tensor(name: &str, fault: impl ToString) -> Self {
        Self::Tensor { name: name.to_owned(), fault: fault.to_string() }
    }
}
