//! What drafts for a model: the small model that its configuration names, or else its own prediction layer.

use std::path::Path;
use std::sync::Arc;

use promptd_engine::{DRAFT_CONTEXT, DraftSource, Drafter};
use promptd_gguf::{Gguf, GgufError};
use promptd_kernels::Pool;
use promptd_model::native::{self, KvType};
use promptd_store as store;
use tracing::warn;

use super::gguf::Cause;
use crate::config;

/// The sizes of one family differ in padding and special tokens. One token in this many may.
const TOKENS_PER_DIFFERENCE: usize = 100;

pub struct Draft {
    /// `None` for a prediction layer.
    pub file: Option<Gguf>,
    model: native::Model,
}

#[derive(Debug, thiserror::Error)]
pub enum DraftError {
    #[error(transparent)]
    Model(#[from] native::LoadError),
    #[error(transparent)]
    Gguf(#[from] GgufError),
    #[error("it has another vocabulary than the model; use a smaller model of the same family")]
    Vocabulary,
}

impl Draft {
    /// `model` was loaded from `own`.
    pub fn open(config: &config::Model, own: &Gguf, model: &mut native::Model) -> Result<Option<Self>, Cause> {
        match &config.draft {
            _ if !config.speculate => Ok(None),
            Some(path) => Self::of_file(path, own)
                .map(Some)
                .map_err(|cause| Cause::Draft { path: path.clone(), cause: cause.into() }),
            // Nobody asked for it, and the model answers the same without it.
            None => Ok(model.predictor(own).map_or_else(
                |error| {
                    warn!("model {}: its prediction layer is not used: {error}", config.name);
                    None
                },
                |found| found.map(|model| Self { file: None, model }),
            )),
        }
    }

    fn of_file(path: &Path, target: &Gguf) -> Result<Self, DraftError> {
        let gguf = Gguf::open(&store::follow(path))?;
        let model = native::Model::load(&gguf)?;
        let (own, wanted) = (tokens(&gguf)?, tokens(target)?);
        let same = own.iter().zip(&wanted).filter(|(a, b)| a == b).count();
        let size = own.len().max(wanted.len());
        if (size - same) * TOKENS_PER_DIFFERENCE > size {
            return Err(DraftError::Vocabulary);
        }
        Ok(Self { file: Some(gguf), model })
    }

    /// Its weights, its KV cache and its buffers.
    pub fn bytes(&self) -> u64 {
        self.model.weight_bytes().saturating_add(self.model.working_bytes(self.context(), KvType::F16))
    }

    /// It runs on the CPU.
    pub fn start(self, pool: &Arc<Pool>) -> Drafter {
        let source = if self.file.is_some() { DraftSource::Model } else { DraftSource::PredictionLayer };
        let context = self.context();
        Drafter::new(Box::new(self.model.start(context, KvType::F16, pool.clone())), source)
    }

    fn context(&self) -> usize {
        self.model.trained_context().min(DRAFT_CONTEXT)
    }
}

fn tokens(gguf: &Gguf) -> Result<Vec<&[u8]>, GgufError> {
    Ok(gguf.array("tokenizer.ggml.tokens")?.into_iter().flatten().collect())
}
