//! A configured model of any kind, of which only the headers have been read.

use std::path::Path;
use std::sync::Arc;

use promptd_board::{Demand, Shortfall};
use promptd_engine::Engine;
use promptd_gguf::Gguf;
use promptd_kernels::Pool;
use promptd_model::linear::Catalogue;
use promptd_model::native;
use promptd_store as store;
use promptd_util::CancelToken;
use promptd_voice::is_voice;

use super::allotment::Started;
use super::embedder::EmbedderModel;
use super::gguf::{Cause, GgufModel};
use super::recognizer::RecognizerModel;
use super::rknpu::Seat;
use super::voice::VoiceModel;
use super::{Abilities, Files, ModelInfo};
use crate::api::ModelKind;
use crate::config;

pub enum Opened {
    Chat(Box<GgufModel>),
    Fixed(Box<dyn FixedModel>),
}

/// A model with no KV cache, whose need of memory is therefore fixed.
pub trait FixedModel: Send {
    fn config(&self) -> &config::Model;

    fn demand(&self) -> Demand<'_>;

    fn info(&self) -> ModelInfo;

    fn files(&self) -> Files;

    /// What it would need in order to load and this machine lacks, and the remedy.
    fn lack(&self) -> Option<(String, &'static str)> {
        None
    }

    /// The weights that an NPU could take, if it is of a kind that uses one.
    fn catalogue(&self) -> Option<&Catalogue> {
        None
    }

    /// Reads the weights and warms it. An error gives the cause.
    fn load(
        self: Box<Self>,
        pool: &Arc<Pool>,
        rknpu: Option<Seat>,
        cancel: &CancelToken,
    ) -> Result<Started<Box<dyn Engine>>, String>;

    /// Finds the faults that opening it did not, in a time that an emulator can afford.
    fn dry_run(self: Box<Self>, pool: &Arc<Pool>) -> Result<(), String> {
        self.load(pool, None, &CancelToken::default()).map(drop)
    }
}

impl Opened {
    pub fn open(config: &config::Model) -> Result<Self, Cause> {
        let path = store::follow(&config.path);
        if is_voice(&path) {
            return Ok(Self::Fixed(Box::new(VoiceModel::open(config, &path)?)));
        }
        let gguf = Gguf::open(&path).map_err(native::LoadError::from)?;
        Ok(match Abilities::of_gguf(&gguf).kind {
            ModelKind::Transcription => Self::Fixed(Box::new(RecognizerModel::open(config, gguf)?)),
            ModelKind::Embedding | ModelKind::Reranking => Self::Fixed(Box::new(EmbedderModel::open(config, gguf)?)),
            ModelKind::Chat | ModelKind::Voice => Self::Chat(Box::new(GgufModel::open(config, gguf)?)),
        })
    }

    pub fn chat(&self) -> Option<&GgufModel> {
        match self {
            Self::Chat(chat) => Some(chat),
            Self::Fixed(_) => None,
        }
    }

    pub fn config(&self) -> &config::Model {
        match self {
            Self::Chat(chat) => &chat.config,
            Self::Fixed(model) => model.config(),
        }
    }

    pub fn demand(&self) -> Demand<'_> {
        match self {
            Self::Chat(chat) => chat.demand(),
            Self::Fixed(model) => model.demand(),
        }
    }

    pub fn lacking(&self, shortfall: Shortfall) -> Cause {
        match self {
            Self::Chat(chat) => chat.lacking(shortfall),
            Self::Fixed(_) => Cause::Memory(shortfall),
        }
    }

    pub fn info(&self) -> ModelInfo {
        match self {
            Self::Chat(chat) => ModelInfo::of_gguf(&chat.gguf),
            Self::Fixed(model) => model.info(),
        }
    }

    pub fn files(&self) -> Files {
        match self {
            Self::Chat(chat) => chat.files(),
            Self::Fixed(model) => model.files(),
        }
    }
}

/// Loads a file's model on the CPU and warms it, to learn whether it can answer at all. It takes so little memory,
/// beside file pages, that the budget is not asked.
pub fn smoke_test(path: &Path, pool: &Arc<Pool>) -> Result<(), String> {
    match Opened::open(&config::Model::new("", path)).map_err(|cause| cause.to_string())? {
        Opened::Chat(chat) => chat.smoke_test(pool),
        Opened::Fixed(model) => model.load(pool, None, &CancelToken::default()).map(drop),
    }
}
