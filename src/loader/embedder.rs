//! An embedding model or a reranker as a model of the daemon.

use std::sync::Arc;

use promptd_board::Demand;
use promptd_engine::{EmbeddingModel, Engine, TextPreprocessor};
use promptd_gguf::Gguf;
use promptd_kernels::Pool;
use promptd_model::linear::Catalogue;
use promptd_model::native::LoadError;
use promptd_model::native::embedder::{Model, Purpose};
use promptd_util::CancelToken;

use super::allotment::Started;
use super::opened::FixedModel;
use super::rknpu::Seat;
use super::{Files, ModelInfo};
use crate::config;

/// Its buffers grow with the context, and texts are split far shorter for a search.
const DEFAULT_CONTEXT: usize = 4096;

pub struct EmbedderModel {
    config: config::Model,
    gguf: Gguf,
    model: Model,
    context: usize,
}

impl EmbedderModel {
    pub fn open(config: &config::Model, gguf: Gguf) -> Result<Self, LoadError> {
        let model = Model::load(&gguf)?;
        let context = config.context.unwrap_or(DEFAULT_CONTEXT).min(model.trained_context());
        Ok(Self { config: config.clone(), gguf, model, context })
    }
}

impl FixedModel for EmbedderModel {
    fn config(&self) -> &config::Model {
        &self.config
    }

    fn demand(&self) -> Demand<'_> {
        let file = self.gguf.path().canonicalize().unwrap_or_else(|_| self.config.path.clone());
        Demand::fixed(file, self.model.weight_bytes(), self.model.working_bytes(self.context))
    }

    fn info(&self) -> ModelInfo {
        ModelInfo { longest_text: Some(self.context), ..ModelInfo::of_gguf(&self.gguf) }
    }

    fn files(&self) -> Files {
        Files { paths: vec![self.config.path.clone()], maps: self.gguf.files().to_vec() }
    }

    fn catalogue(&self) -> Option<&Catalogue> {
        Some(self.model.catalogue())
    }

    fn load(
        self: Box<Self>,
        pool: &Arc<Pool>,
        rknpu: Option<Seat>,
        cancel: &CancelToken,
    ) -> Result<Started<Box<dyn Engine>>, String> {
        let takes_pairs = Purpose::of(&self.gguf) == Some(Purpose::Reranking);
        let preprocessor = TextPreprocessor::from_gguf(&self.gguf, takes_pairs).map_err(|error| error.to_string())?;
        let mut encoder = self.model.start(self.context, pool.clone());
        let monitor = rknpu.map(|seat| seat.take(pool, |backend| encoder.use_backend(backend)));
        let mut model = EmbeddingModel::new(preprocessor, encoder);
        model.warm(cancel).map_err(|error| error.to_string())?;
        Ok((Box::new(model), monitor))
    }
}
