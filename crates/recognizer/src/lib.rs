//! Speech to text with Parakeet TDT and Whisper, from the GGUF files that `import` writes.
//!
//! A [`Model`] is weights and nothing else. A [`Recognizer`] adds the pool and the linear op, through which its encoder
//! reaches an NPU. It finds the speech in a recording, and takes that through the network a window at a time.

mod activity;
mod error;
mod language;
mod mel;
mod network;
mod parakeet;
mod pass;
mod recognizer;
#[cfg(test)]
mod tests;
mod whisper;

use std::sync::Arc;

use promptd_gguf::{Bytes, Gguf};
use promptd_kernels::Pool;
use promptd_model::linear::{Catalogue, Linear};
use promptd_model::native::ModelFile;

pub use self::error::{LoadError, TranscribeError};
pub use self::language::Languages;
use self::network::Network;
pub use self::recognizer::{Hints, Recognizer, Segment, Trace, Transcript};

/// Of the mono samples that every recogniser takes, in Hz.
pub const SAMPLE_RATE: u32 = 16_000;

/// In samples.
const SECOND: usize = SAMPLE_RATE as usize;

type Loader = fn(&Gguf, &mut ModelFile<'_>) -> Result<(Box<dyn Network>, Languages), LoadError>;

/// Each with a tensor that tells promptd's files from other programs'.
const ARCHITECTURES: [(&str, &str, Loader); 2] = [
    ("parakeet", "encoder_projector.weight", parakeet::load),
    ("whisper", "encoder.embed_positions.weight", whisper::load),
];

/// Whether this `general.architecture` is a recogniser's.
pub fn is_supported(architecture: &str) -> bool {
    ARCHITECTURES.iter().any(|(name, ..)| *name == architecture)
}

/// Whether the file's metadata says that it is a recogniser. [`Model::load`] tells whether it is a sound one.
pub fn is_recognizer(gguf: &Gguf) -> bool {
    gguf.require("general.architecture").is_ok_and(is_supported)
}

pub struct Model {
    network: Box<dyn Network>,
    languages: Languages,
    catalogue: Catalogue,
    widest_input: usize,
    weight_bytes: u64,
    files: Vec<Bytes>,
}

impl Model {
    /// Checks the whole file against its architecture, but reads none of the large tensors.
    pub fn load(gguf: &Gguf) -> Result<Self, LoadError> {
        let name: &str = gguf.require("general.architecture")?;
        let known = ARCHITECTURES.into_iter().find(|(known, ..)| *known == name);
        let (name, landmark, load) = known.ok_or_else(|| LoadError::NotRecognizer(name.chars().take(40).collect()))?;
        if gguf.tensor(landmark).is_none() {
            return Err(LoadError::Foreign);
        }
        let mut file = ModelFile::new(gguf, name)?;
        let (network, languages) = load(gguf, &mut file)?;
        let (needs, weight_bytes) = file.finish()?;
        let (catalogue, widest_input) = (needs.weights, needs.widest_input);
        Ok(Self { network, languages, catalogue, widest_input, weight_bytes, files: gguf.files().to_vec() })
    }

    pub fn languages(&self) -> &Languages {
        &self.languages
    }

    /// The mapped bytes that every request reads.
    pub fn weight_bytes(&self) -> u64 {
        self.weight_bytes
    }

    /// The most that it takes beside those, however long the audio. The samples themselves are the caller's.
    pub fn working_bytes(&self) -> u64 {
        (self.network.working_bytes() + Linear::working_bytes(self.widest_input)) as u64
    }

    /// The encoder's weights, which an NPU may take.
    pub fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    pub fn start(self, pool: Arc<Pool>) -> Recognizer {
        Recognizer::new(self, pool)
    }
}
