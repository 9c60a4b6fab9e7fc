//! Shares out the memory budget and the matmul NPU among the models that run from a file.

use std::path::PathBuf;
use std::sync::Arc;

use promptd_board::{Board, Demand, Grant, Shortfall};
use promptd_engine::{ChatModel, DiskCache, Engine, PrefixCache};
use promptd_gguf::Gguf;
use promptd_image::{LEAST_DECODING_BYTES, MOST_DECODING_BYTES};
use promptd_kernels::{MAX_BATCH, Pool};
use promptd_model::Decoder;
use promptd_model::linear::Catalogue;
use promptd_model::native::KvType;
use promptd_npu::Monitor;
use promptd_util::CancelToken;
use tracing::warn;
use twox_hash::XxHash3_128;

use super::Files;
use super::ModelInfo;
use super::gguf::{Cause, GgufModel, LoadError};
use super::opened::Opened;
use super::rknpu::{self, Applicant, Seat};
use crate::api::ModelMemory;
use crate::config::{self, Config, Device};

/// Beside a context for each request that it runs in parallel, a model's cached prompts may fill this many more.
const CACHED_CONTEXTS: u64 = 2;
/// But beyond their first contexts, all models together get only one byte in this many of what is left. An NPU has the
/// rest.
const SPARE_PER_CACHE: u64 = 8;
/// Likewise for decoding large images.
const SPARE_PER_DECODING: u64 = 4;

/// What a model was given, which one that is placed later has to leave alone.
#[derive(Clone)]
pub struct Footprint {
    file: PathBuf,
    weights: u64,
    /// All its other memory: its context, its cached prompts and an NPU's copy of its weights.
    working: u64,
    rknpu: Option<Seat>,
}

impl Footprint {
    fn demand(&self) -> Demand<'_> {
        let working = Box::new(|_| self.working);
        Demand { file: self.file.clone(), weights: self.weights, working, context: 1, is_chosen: true }
    }
}

/// Decides the context and the device of models that are to run side by side, and starts nothing. A model that fails
/// costs the others nothing. The results are in the same order. `running` are those that have their places already.
pub fn allot(
    config: &Config,
    models: &[config::Model],
    running: &[Footprint],
    board: &Board,
) -> Vec<Result<Allotment, LoadError>> {
    let opened: Vec<_> = models.iter().map(Opened::open).collect();
    let demands = running.iter().map(Footprint::demand).chain(opened.iter().flatten().map(Opened::demand));
    let demands: Vec<_> = demands.collect();
    let grants = board.budget(&demands);
    // Contexts come first, since an NPU's copy of a weight only makes things faster.
    let mut spare = board.spare(&demands, &grants);
    let share = spare / SPARE_PER_CACHE / (running.len() + models.len()).max(1) as u64;
    let vision_models =
        opened.iter().flatten().filter_map(Opened::chat).filter(|chat| chat.projector.is_some()).count();
    let decoding_share =
        (spare / SPARE_PER_DECODING / vision_models.max(1) as u64).min(MOST_DECODING_BYTES - LEAST_DECODING_BYTES);
    drop(demands);

    let mut grants = grants.into_iter().skip(running.len());
    let mut admit = |opened: Result<Opened, Cause>| {
        let opened = opened?;
        let Grant { context, shortfall } =
            grants.next().expect("each demand gets an answer").map_err(|it| opened.lacking(it))?;
        let (cache_bytes, extra_decoding_bytes) = opened.chat().map_or((0, 0), |chat| {
            let contexts = chat.config.parallel as u64 - 1 + CACHED_CONTEXTS;
            let cache_bytes = share.min(chat.model.state_bytes(context, chat.kv_type).saturating_mul(contexts));
            (cache_bytes, if chat.projector.is_some() { decoding_share } else { 0 })
        });
        spare -= cache_bytes + extra_decoding_bytes;
        Ok(Allotment { opened, context, cache_bytes, extra_decoding_bytes, shortfall, rknpu: None, displaced: None })
    };
    let name_file = |model: &config::Model, cause| LoadError { path: model.path.clone(), cause };
    let mut allotments: Vec<_> = opened
        .into_iter()
        .zip(models)
        .map(|(opened, model)| admit(opened).map_err(|cause| name_file(model, cause)))
        .collect();
    let applicants = Vec::from_iter(allotments.iter().flatten().map(Allotment::applicant));
    let seated = Vec::from_iter(running.iter().filter_map(|model| model.rknpu.as_ref()));
    let seats = rknpu::assign(&applicants, &config.rknpu_target(board), spare, &seated);
    for (allotment, seat) in allotments.iter_mut().flatten().zip(seats) {
        match seat {
            Ok(seat) => allotment.rknpu = seat,
            Err(cause) => allotment.displaced = Some(cause),
        }
    }
    allotments
}

/// A model that has loaded, and how it stands with its NPU if it has one.
pub(super) type Started<M> = (M, Option<Monitor>);

/// A model with its share of the memory and its device.
pub struct Allotment {
    opened: Opened,
    /// 0 for all but a chat model.
    pub context: usize,
    /// For parallel requests and earlier prompts, beyond the context.
    pub cache_bytes: u64,
    /// For decoding an image, beyond the least.
    extra_decoding_bytes: u64,
    /// Why the context is less than was asked for.
    shortfall: Option<Shortfall>,
    pub rknpu: Option<Seat>,
    /// Why it cannot have the NPU that it names.
    pub displaced: Option<String>,
}

impl Allotment {
    pub fn config(&self) -> &config::Model {
        self.opened.config()
    }

    /// The weights that an NPU could take, if it is of a kind that uses one.
    pub fn catalogue(&self) -> Option<&Catalogue> {
        match &self.opened {
            Opened::Chat(chat) => Some(chat.model.catalogue()),
            Opened::Fixed(model) => model.catalogue(),
        }
    }

    fn applicant(&self) -> Applicant<'_> {
        let is_guest = self.opened.chat().is_none();
        // An encoder's batches are full, however short the context.
        let longest = if is_guest || self.image_bytes() > 0 { MAX_BATCH } else { self.context };
        Applicant { config: self.config(), catalogue: self.catalogue(), is_guest, longest }
    }

    /// Of a chat model.
    pub fn kv_type(&self) -> Option<KvType> {
        Some(self.opened.chat()?.kv_type)
    }

    pub fn memory(&self) -> ModelMemory {
        let Demand { file, weights, working, .. } = self.opened.demand();
        ModelMemory {
            name: self.config().name.clone(),
            file,
            mapped_bytes: weights,
            working_bytes: self
                .opened
                .chat()
                .map_or_else(|| working(self.context), |it| it.working_bytes(self.context)),
            prompt_cache_bytes: self.cache_bytes,
            picture_bytes: self.image_bytes(),
            npu_bytes: self.rknpu.as_ref().map_or(0, |seat| seat.pinned),
        }
    }

    fn image_bytes(&self) -> u64 {
        self.opened.chat().map_or(0, GgufModel::image_bytes) + self.extra_decoding_bytes
    }

    /// The ways in which it will not run as configured. A default context that shrinks to fit is still the default.
    pub fn shortfalls(&self) -> impl Iterator<Item = String> {
        self.displaced.clone().into_iter().chain(self.cut().filter(|_| self.config().context.is_some()))
    }

    fn cut(&self) -> Option<String> {
        self.shortfall.as_ref().map(|shortfall| format!("the context is cut to {}, since {shortfall}", self.context))
    }

    pub fn footprint(&self) -> Footprint {
        let pinned = self.rknpu.as_ref().map_or(0, |seat| seat.pinned);
        let Demand { file, weights, working, .. } = self.opened.demand();
        let working = working(self.context).saturating_add(self.cache_bytes + self.extra_decoding_bytes + pinned);
        Footprint { file, weights, working, rknpu: self.rknpu.clone() }
    }

    /// What it would need in order to load and this machine lacks, and the remedy.
    pub fn lack(&self) -> Option<(String, &'static str)> {
        if let Opened::Fixed(model) = &self.opened { model.lack() } else { None }
    }

    pub fn info(&self) -> ModelInfo {
        self.opened.info()
    }

    pub fn files(&self) -> Files {
        self.opened.files()
    }

    /// Logs whatever the model had to give up.
    fn warn(&self) {
        let config = self.config();
        let warn = |message: &str| warn!("model {}: {message}", config.name);
        if let Some((asked, chat)) = config.context.zip(self.opened.chat())
            && let trained = chat.model.trained_context()
            && asked > trained
        {
            warn(&format!("the context is cut from {asked} to the {trained} tokens that it was trained for"));
        }
        for message in self.cut().iter().chain(&self.displaced) {
            warn(message);
        }
    }

    /// Begins to place a chat model on its NPU, if it has one. Reads no weights. An error names the file.
    pub fn start(self, pool: &Arc<Pool>) -> Result<(Gguf, Started<Box<dyn Decoder>>), String> {
        self.warn();
        let chat = match self.opened {
            Opened::Chat(chat) => chat,
            Opened::Fixed(model) => {
                let kind = model.info().abilities.kind.noun();
                return Err(format!("{}: it is {kind}, and not a chat model", model.config().path.display()));
            }
        };
        let mut decoder = chat.model.start(self.context, chat.kv_type, pool.clone());
        decoder.limit_image_decoding(LEAST_DECODING_BYTES + self.extra_decoding_bytes);
        let monitor = self.rknpu.map(|seat| seat.take(pool, |backend| decoder.use_backend(backend)));
        Ok((chat.gguf, (Box::new(decoder), monitor)))
    }

    /// Starts a model of any kind, and warms it. An error names the file.
    pub fn load(
        self,
        pool: &Arc<Pool>,
        disk_cache: Option<&Arc<DiskCache>>,
        cancel: &CancelToken,
    ) -> Result<Started<Box<dyn Engine>>, String> {
        if self.opened.chat().is_none() {
            self.warn();
        }
        match self.opened {
            Opened::Fixed(model) => {
                let path = model.config().path.clone();
                model.load(pool, self.rknpu, cancel).map_err(|cause| format!("{}: {cause}", path.display()))
            }
            Opened::Chat(_) => {
                let (chat, monitor) = self.load_chat(pool, disk_cache, cancel)?;
                Ok((Box::new(chat), monitor))
            }
        }
    }

    /// The same where only a chat model will do, which is started behind its chat template.
    pub fn load_chat(
        mut self,
        pool: &Arc<Pool>,
        disk_cache: Option<&Arc<DiskCache>>,
        cancel: &CancelToken,
    ) -> Result<Started<ChatModel>, String> {
        let speculates = self.config().speculate;
        let prefix_cache = disk_cache.and_then(|disk_cache| self.prefix_cache(disk_cache));
        let draft_path = self.config().draft.clone().unwrap_or_else(|| self.config().path.clone());
        let draft = if let Opened::Chat(chat) = &mut self.opened { chat.draft.take() } else { None };
        let drafter = draft.map(|draft| draft.start(pool));
        let (gguf, (decoder, monitor)) = self.start(pool)?;
        let path = gguf.path().display();
        let mut chat = ChatModel::from_gguf(&gguf, decoder).map_err(|error| format!("{path}: {error}"))?;
        chat.warm(cancel).map_err(|error| format!("{path}: {}", error.message.trim_end_matches('.')))?;
        chat.speculate(speculates);
        if let Some(mut drafter) = drafter {
            drafter.warm(cancel).map_err(|error| format!("{}: {error}", draft_path.display()))?;
            chat.use_drafter(drafter);
        }
        if let Some(cache) = prefix_cache {
            chat.use_prefix_cache(cache);
        }
        Ok((chat, monitor))
    }

    /// Its key holds all that a saved state depends on.
    fn prefix_cache(&self, disk_cache: &Arc<DiskCache>) -> Option<PrefixCache> {
        let GgufModel { config, gguf, projector, model, kv_type, .. } = self.opened.chat()?;
        let device = if self.rknpu.is_some() { Device::Rknpu } else { Device::Cpu };
        let vision = projector.as_ref().map(|projector| (projector.fingerprint(), config.image_tokens));
        let version = env!("CARGO_PKG_VERSION");
        let key = format!("{version} {:x} {kv_type:?} on {device} with {vision:?}", gguf.fingerprint());
        let memory = model.state_bytes(self.context, *kv_type).saturating_add(self.cache_bytes);
        Some(PrefixCache::new(memory, disk_cache.clone(), XxHash3_128::oneshot(key.as_bytes())))
    }
}
