//! Opens a chat model's GGUF and its projector, and tells what they need of the memory. It reads only their headers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use promptd_board::{Demand, Shortfall};
use promptd_engine::{ChatModel, ENCODER_CACHE_BYTES};
use promptd_gguf::Gguf;
use promptd_image::{LEAST_DECODING_BYTES, projector_beside};
use promptd_kernels::Pool;
use promptd_model::native::{self, KvType};
use promptd_util::CancelToken;

use super::Files;
use super::draft::{Draft, DraftError};
use crate::config::{self, KvCache, Projector};

pub const DEFAULT_CONTEXT: usize = 8192;

/// With weights of fewer bits than this, their rounding is so much coarser than a `q8_0` cache's that it hides it.
const COARSE_BITS: usize = 6;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct LoadError {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Model(#[from] native::LoadError),
    #[error(transparent)]
    Recognizer(#[from] promptd_recognizer::LoadError),
    #[error(transparent)]
    Voice(#[from] promptd_voice::LoadError),
    #[error("the projector {} cannot be used: {cause}", path.display())]
    Projector { path: PathBuf, cause: Box<native::LoadError> },
    #[error("the draft model {} cannot be used: {cause}", path.display())]
    Draft { path: PathBuf, cause: Box<DraftError> },
    #[error(
        "it does not fit in memory: {0}; use a smaller model or free some memory, or run it on a server and set url \
         (see docs/guides/server.md)"
    )]
    Memory(Shortfall),
    #[error(
        "it does not fit in memory: {0}; {1} MiB of the scratch is for pictures, which projector = false does without"
    )]
    MemoryWithProjector(Shortfall, u64),
}

pub struct GgufModel {
    pub config: config::Model,
    pub gguf: Gguf,
    pub projector: Option<Gguf>,
    pub model: native::Model,
    pub kv_type: KvType,
    pub draft: Option<Draft>,
}

impl GgufModel {
    pub fn open(config: &config::Model, gguf: Gguf) -> Result<Self, Cause> {
        let mut model = native::Model::load(&gguf)?;
        let mut add = |path: &Path| {
            let projector = Gguf::open(path)?;
            model.add_projector(&gguf, &projector, config.image_tokens).map(|()| projector)
        };
        let projector =
            projector(config).map(|path| add(&path).map_err(|cause| Cause::Projector { path, cause: cause.into() }));
        let projector = projector.transpose()?;
        let kv_type = match config.kv_cache {
            KvCache::Auto if suits_q8_0(&gguf) => KvType::Q8_0,
            KvCache::Auto | KvCache::F16 => KvType::F16,
            KvCache::Q8_0 => KvType::Q8_0,
        };
        let draft = Draft::open(config, &gguf, &mut model)?;
        Ok(Self { config: config.clone(), gguf, projector, model, kv_type, draft })
    }

    /// Its KV cache and its buffers, with all that its drafter takes.
    pub fn working_bytes(&self, context: usize) -> u64 {
        self.model.working_bytes(context, self.kv_type).saturating_add(self.draft.as_ref().map_or(0, Draft::bytes))
    }

    /// The projector, its buffers, the embeddings of recent images and the least room to decode one.
    pub fn image_bytes(&self) -> u64 {
        self.model.projector_bytes().map_or(0, |bytes| bytes + ENCODER_CACHE_BYTES as u64 + LEAST_DECODING_BYTES)
    }

    pub fn lacking(&self, shortfall: Shortfall) -> Cause {
        match self.image_bytes().div_ceil(1 << 20) {
            0 => Cause::Memory(shortfall),
            mib => Cause::MemoryWithProjector(shortfall, mib),
        }
    }

    pub fn demand(&self) -> Demand<'_> {
        Demand {
            file: self.gguf.path().canonicalize().unwrap_or_else(|_| self.config.path.clone()),
            weights: self.model.weight_bytes(),
            working: Box::new(|context| self.working_bytes(context).saturating_add(self.image_bytes())),
            context: self.config.context.unwrap_or(DEFAULT_CONTEXT).min(self.model.trained_context()),
            is_chosen: self.config.context.is_some(),
        }
    }

    pub fn files(&self) -> Files {
        let draft = self.draft.as_ref().and_then(|draft| draft.file.as_ref());
        let paths = [&*self.config.path].into_iter().chain(self.projector.iter().map(Gguf::path));
        let paths = paths.chain(draft.and(self.config.draft.as_deref()));
        let maps = [&self.gguf].into_iter().chain(&self.projector).chain(draft).flat_map(Gguf::files);
        Files { paths: paths.map(Path::to_owned).collect(), maps: maps.cloned().collect() }
    }

    /// Warms it on the CPU, with a short context.
    pub fn smoke_test(self, pool: &Arc<Pool>) -> Result<(), String> {
        const CONTEXT: usize = 512;
        let context = self.model.trained_context().min(CONTEXT);
        let decoder = Box::new(self.model.start(context, self.kv_type, pool.clone()));
        let mut chat = ChatModel::from_gguf(&self.gguf, decoder).map_err(|error| error.to_string())?;
        chat.warm(&CancelToken::default()).map_err(|error| error.message)
    }
}

/// Keys that have a bias, as Qwen2's do, can differ by far less than their size, and need the precision of a half.
fn suits_q8_0(gguf: &Gguf) -> bool {
    let layers = || gguf.tensor_names().filter(|name| name.starts_with("blk."));
    let (mut weights, mut bytes) = (0, 0);
    for tensor in layers().filter_map(|name| gguf.tensor(name)) {
        weights += tensor.dims.iter().product::<usize>();
        bytes += tensor.data.len();
    }
    8 * bytes < COARSE_BITS * weights
        && !layers().any(|name| name.ends_with("attn_k.bias") || name.ends_with("attn_qkv.bias"))
}

/// The path of a model's vision projector, if it has one.
pub fn projector(model: &config::Model) -> Option<PathBuf> {
    match &model.projector {
        _ if model.server.is_some() => None,
        Projector::Beside => Some(projector_beside(&model.path)).filter(|path| path.is_file()),
        Projector::File(path) => Some(path.clone()),
        Projector::None => None,
    }
}
