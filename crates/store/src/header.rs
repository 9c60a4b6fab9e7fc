//! Judges a GGUF by its header while it downloads, so that a model which cannot run costs no weights.

use std::path::Path;

use promptd_gguf::{Bytes, GgufError, MAGIC, ShardName, read_architecture};
use promptd_model::native::{LoadError, is_supported};

use super::hub::RemoteFile;

/// Looks at a growing file each time that it has doubled, until its header is whole.
pub(super) struct HeaderCheck {
    /// The length at which the next look is due.
    due: Option<u64>,
    size: u64,
    is_first: bool,
}

impl HeaderCheck {
    pub fn new(file: &RemoteFile) -> Self {
        let is_first = ShardName::parse(&file.path).is_none_or(|shard| shard.number == 1);
        Self { due: Some(MAGIC.len() as u64), size: file.size, is_first }
    }

    /// Damage is no error here, since the checksum tells better what to do about it.
    pub fn look(&mut self, path: &Path, len: u64) -> Result<(), LoadError> {
        if self.due.take_if(|due| len >= *due).is_none() {
            return Ok(());
        }
        match Bytes::map(path).map_err(GgufError::from).and_then(|head| read_architecture(&head)) {
            Ok(Some(name)) if !is_supported(&name) && !promptd_recognizer::is_supported(&name) => {
                return Err(LoadError::UnknownArchitecture(name));
            }
            Err(GgufError::TruncatedHeader) => self.due = Some(len.saturating_mul(2).min(self.size)),
            // A new architecture can bring a new type, but only the first shard names one.
            Err(error @ GgufError::TensorType { .. }) if self.is_first => return Err(error.into()),
            Err(error @ (GgufError::TensorType { .. } | GgufError::Version(_) | GgufError::BigEndian)) => {
                return Err(LoadError::File(error));
            }
            _ => {}
        }
        Ok(())
    }
}
