//! Why the store cannot do what it was asked.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use promptd_axera::folder::FolderError;
use promptd_convert::ImportError;
use promptd_gguf::GgufError;
use promptd_model::native::LoadError;

use super::hub::HubError;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: permission denied; this store needs root, so run the command with sudo", .0.display())]
    NeedsRoot(PathBuf),
    #[error("{} is on a read-only file system; set state_dir to a folder that can be written", .0.display())]
    ReadOnly(PathBuf),
    #[error("the store has no model {name:?}; {hint}")]
    NotFound { name: String, hint: String },
    #[error("{0} is being pulled; stop that first")]
    Busy(String),
    #[error("the store already has a model {name}, {origin}; to replace it, run `promptd rm {name}` first")]
    Taken { name: String, origin: String },
    #[error(
        "the repository has no GGUF model, no Axera graphs, no Piper voice, and no config.json with safetensors weights to import"
    )]
    NoModel,
    #[error("{problem}; put one of these after the colon: {}", offered.join(", "))]
    Choose { problem: String, offered: Vec<String> },
    #[error("the repository lacks {0:?}")]
    Incomplete(String),
    #[error("its config.json names {0:?}, which is outside the model's folder")]
    Outside(String),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Hub(#[from] HubError),
    #[error("{0:?} does not match its checksum, so it was discarded; try again")]
    Checksum(String),
    #[error("{file:?}: {cause}")]
    Unusable { file: String, cause: GgufError },
    #[error("{file:?}: {cause}")]
    Unsupported { file: String, cause: LoadError },
    #[error("{file:?}: {cause}")]
    Voice { file: String, cause: promptd_voice::LoadError },
    #[error(transparent)]
    Import(#[from] ImportError),
}

impl StoreError {
    /// For `map_err`, on an operation on `path`.
    pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| match cause.kind() {
            ErrorKind::PermissionDenied if !nix::unistd::geteuid().is_root() => Self::NeedsRoot(path.to_owned()),
            ErrorKind::ReadOnlyFilesystem => Self::ReadOnly(path.to_owned()),
            _ => Self::Io { path: path.to_owned(), cause },
        }
    }

    /// Whether what has been downloaded could still become a model.
    pub(super) fn is_resumable(&self) -> bool {
        let is_local = matches!(self, Self::Io { .. } | Self::ReadOnly(_) | Self::Import(ImportError::Write { .. }));
        is_local || matches!(self, Self::Hub(_) | Self::Checksum(_))
    }
}
