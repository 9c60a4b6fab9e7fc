//! Turns configured models into decoders, each on its device and within the memory budget.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::warn;

use super::worker::Files;
use crate::api::Control;
use crate::board::{Board, Demand, Grant, Shortfall};
use crate::chat::{ALBUM_BYTES, Chat};
use crate::config::{self, Config, Device, KvCache, Projector};
use crate::cpu::{MAX_BATCH, Pool};
use crate::decoder::Decoder;
use crate::decoder::native::{self, KvType};
use crate::format::gguf::Gguf;
use crate::format::picture::{LEAST_DECODING_BYTES, MOST_DECODING_BYTES, projector_beside};
use crate::format::store;
use crate::linear::{Catalogue, Target};
use crate::npu::Monitor;

const DEFAULT_CONTEXT: usize = 8192;
/// Beside the unused part of its own context, a model's cached prompts may fill this many more.
const CACHED_CONTEXTS: u64 = 2;
/// But all models' together get only one byte in this many of what the contexts leave. An NPU has the rest.
const SPARE_PER_CACHE: u64 = 8;
/// Likewise for decoding large pictures.
const SPARE_PER_DECODING: u64 = 4;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct LoadError {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error(transparent)]
    Model(#[from] native::LoadError),
    #[error("the projector {} cannot be used: {cause}", path.display())]
    Projector { path: PathBuf, cause: Box<native::LoadError> },
    #[error("it does not fit in memory: {0}; use a smaller model or free some memory")]
    Memory(Shortfall),
    #[error(
        "it does not fit in memory: {0}; {1} MiB of the scratch is for pictures, which projector = false does without"
    )]
    MemoryWithProjector(Shortfall, u64),
}

/// A model that is ready to be fed. None of its weights has been read yet.
pub struct Placed {
    pub gguf: Gguf,
    pub decoder: Box<dyn Decoder>,
    /// Why it is not running as configured, if it is not.
    pub degraded: Option<String>,
    /// It was meant for an NPU that it cannot have.
    pub is_displaced: bool,
    /// How it stands with its NPU, if it has one.
    pub monitor: Option<Monitor>,
    pub speculate: bool,
    /// For the states of all its cached prompts, the current one included.
    pub prompt_memory: u64,
    /// What its states depend on, beside the file.
    pub settings: String,
    pub files: Files,
    pub footprint: Footprint,
}

/// What a model was given, which one that is placed later has to leave alone.
#[derive(Clone)]
pub struct Footprint {
    name: String,
    file: PathBuf,
    weights: u64,
    /// All its other memory: its context, its cached prompts and an NPU's copy of its weights.
    working: u64,
    has_rknpu: bool,
}

impl Footprint {
    fn demand(&self) -> Demand<'_> {
        let working = Box::new(|_| self.working);
        Demand { file: self.file.clone(), weights: self.weights, working, context: 1, is_chosen: true }
    }
}

/// Places models that are to run side by side, and logs whatever one had to give up. A model that fails costs the
/// others nothing. The results are in the same order. `running` are those that have their places already.
pub fn place(
    config: &Config,
    models: &[config::Model],
    running: &[Footprint],
    board: &Board,
    pool: &Arc<Pool>,
) -> Vec<Result<Placed, LoadError>> {
    plan_beside(running, config, models, board).into_iter().map(|planned| Ok(planned?.start(pool))).collect()
}

/// Decides each model's context and device, and starts nothing.
pub fn plan<'a>(config: &Config, models: &'a [config::Model], board: &Board) -> Vec<Result<Planned<'a>, LoadError>> {
    plan_beside(&[], config, models, board)
}

fn plan_beside<'a>(
    running: &[Footprint],
    config: &Config,
    models: &'a [config::Model],
    board: &Board,
) -> Vec<Result<Planned<'a>, LoadError>> {
    let opened: Vec<_> = models.iter().map(Opened::new).collect();
    let demands = running.iter().map(Footprint::demand).chain(opened.iter().flatten().map(Opened::demand));
    let demands: Vec<_> = demands.collect();
    let grants = board.budget(&demands);
    // Contexts come first, since an NPU's copy of a weight only makes things faster.
    let mut spare = board.spare(&demands, &grants);
    let share = spare / SPARE_PER_CACHE / (running.len() + models.len()).max(1) as u64;
    let sighted = opened.iter().flatten().filter(|opened| opened.projector.is_some()).count();
    let decoding_share =
        (spare / SPARE_PER_DECODING / sighted.max(1) as u64).min(MOST_DECODING_BYTES - LEAST_DECODING_BYTES);
    drop(demands);

    let mut grants = grants.into_iter().skip(running.len());
    let mut admit = |opened: Result<Opened<'a>, Cause>| {
        let opened = opened?;
        let Grant { context, shortfall } =
            grants.next().expect("each demand gets an answer").map_err(|it| opened.lacking(it))?;
        let cache_bytes = share.min(opened.model.state_bytes(context, opened.kv_type).saturating_mul(CACHED_CONTEXTS));
        let extra_decoding_bytes = if opened.projector.is_some() { decoding_share } else { 0 };
        spare -= cache_bytes + extra_decoding_bytes;
        Ok(Planned { opened, context, cache_bytes, extra_decoding_bytes, shortfall, rknpu: None, displaced: None })
    };
    let name_file = |model: &config::Model, cause| LoadError { path: model.path.clone(), cause };
    let mut planned: Vec<_> = opened
        .into_iter()
        .zip(models)
        .map(|(opened, model)| admit(opened).map_err(|cause| name_file(model, cause)))
        .collect();
    let holder = running.iter().find(|model| model.has_rknpu).map(|model| model.name.clone());
    assign_devices(&mut planned.iter_mut().flatten().collect::<Vec<_>>(), Target::new(config, board), spare, holder);
    planned
}

/// Loads a GGUF on the CPU and warms it, to learn whether it can answer at all. It takes so little memory, beside
/// file pages, that the budget is not asked.
pub fn smoke_test(path: &Path, pool: &Arc<Pool>) -> Result<(), String> {
    const CONTEXT: usize = 512;
    let config = config::Model::new("", path);
    let Opened { gguf, model, kv_type, .. } = Opened::new(&config).map_err(|cause| cause.to_string())?;
    let context = model.trained_context().min(CONTEXT);
    let decoder = Box::new(model.start(context, kv_type, pool.clone()));
    let mut chat = Chat::from_gguf(&gguf, decoder).map_err(|error| error.to_string())?;
    chat.warm(&Control::default()).map_err(|error| error.message)
}

/// The file through which a model is to see, if any.
pub fn projector(model: &config::Model) -> Option<PathBuf> {
    match &model.projector {
        Projector::Beside => Some(projector_beside(&model.path)).filter(|path| path.is_file()),
        Projector::File(path) => Some(path.clone()),
        Projector::None => None,
    }
}

/// The NPU goes to the first model that names it, detected or not. Failing that, a detected one goes to the first model
/// on `auto` that it can run. A `holder` that has it already keeps it.
fn assign_devices(models: &mut [&mut Planned<'_>], rknpu: Target, spare: u64, holder: Option<String>) {
    let is_detected = rknpu.hardware.node().is_some();
    let first =
        |device| models.iter().position(|model| model.config().device == device && rknpu.can_run(model.catalogue()));
    let owner = first(Device::Rknpu).or_else(|| first(Device::Auto).filter(|_| is_detected));
    let owner = owner.filter(|_| holder.is_none());
    let owner_name = holder.or_else(|| owner.map(|index| models[index].config().name.clone()));

    for (index, model) in models.iter_mut().enumerate() {
        let cause = match (model.config().device, &owner_name) {
            _ if owner == Some(index) => {
                // An encoder's batches are full, however short the context.
                let longest = if model.picture_bytes() > 0 { MAX_BATCH } else { model.context };
                model.rknpu = Some(rknpu.clone().within(spare, longest));
                continue;
            }
            (Device::Auto | Device::Cpu, _) => continue,
            (Device::Rknpu, Some(name)) if rknpu.can_run(model.catalogue()) => format!("rknpu serves the model {name}"),
            (Device::Rknpu, _) => "none of its weights has a shape that rknpu takes".into(),
            (device, _) => format!("{device} runs only Axera model folders"),
        };
        model.displaced = Some(format!("{cause}, so it runs on the CPU"));
    }
}

/// A model with its share of the memory and its device.
pub struct Planned<'a> {
    opened: Opened<'a>,
    pub context: usize,
    /// For earlier prompts, beyond the context.
    pub cache_bytes: u64,
    /// For decoding a picture, beyond the least.
    extra_decoding_bytes: u64,
    /// Why the context is less than was asked for.
    shortfall: Option<Shortfall>,
    pub rknpu: Option<Target>,
    /// Why it cannot have the NPU that it names.
    pub displaced: Option<String>,
}

impl Planned<'_> {
    pub fn config(&self) -> &config::Model {
        self.opened.config
    }

    pub fn catalogue(&self) -> &Catalogue {
        self.opened.model.catalogue()
    }

    pub fn weight_bytes(&self) -> u64 {
        self.opened.model.weight_bytes()
    }

    pub fn working_bytes(&self) -> u64 {
        self.opened.model.working_bytes(self.context, self.opened.kv_type)
    }

    pub fn picture_bytes(&self) -> u64 {
        self.opened.picture_bytes() + self.extra_decoding_bytes
    }

    /// The ways in which it will not run as configured. A default context that shrinks to fit is still the default.
    pub fn shortfalls(&self) -> impl Iterator<Item = String> {
        self.displaced.clone().into_iter().chain(self.cut().filter(|_| self.config().context.is_some()))
    }

    fn cut(&self) -> Option<String> {
        self.shortfall.as_ref().map(|shortfall| format!("the context is cut to {}, since {shortfall}", self.context))
    }

    fn footprint(&self) -> Footprint {
        let copies = || self.catalogue().groups(true).flatten().map(|weight| weight.shape().bytes()).sum::<u64>();
        let pinned = self.rknpu.as_ref().map_or(0, |npu| npu.ram.min(copies()));
        let Demand { file, weights, working, .. } = self.opened.demand();
        let working = working(self.context).saturating_add(self.cache_bytes + self.extra_decoding_bytes + pinned);
        Footprint { name: self.config().name.clone(), file, weights, working, has_rknpu: self.rknpu.is_some() }
    }

    fn start(self, pool: &Arc<Pool>) -> Placed {
        let (config, trained) = (self.opened.config, self.opened.model.trained_context());
        let warn = |message: &str| warn!("model {}: {message}", config.name);
        if let Some(asked) = config.context.filter(|&asked| asked > trained) {
            warn(&format!("the context is cut from {asked} to the {trained} tokens that it was trained for"));
        }
        self.cut().iter().chain(&self.displaced).for_each(|message| warn(message));
        let degraded = self.shortfalls().reduce(|first, second| format!("{first}; {second}"));

        let footprint = self.footprint();
        let Opened { gguf, model, kv_type, projector, .. } = self.opened;
        let files = Files {
            paths: [&*config.path].into_iter().chain(projector.iter().map(Gguf::path)).map(Path::to_owned).collect(),
            maps: [&gguf].into_iter().chain(&projector).flat_map(Gguf::files).cloned().collect(),
        };
        let prompt_memory = model.state_bytes(self.context, kv_type).saturating_add(self.cache_bytes);
        let device = if self.rknpu.is_some() { Device::Rknpu } else { Device::Cpu };
        let sight = projector.map(|projector| (projector.fingerprint(), config.image_tokens));
        let settings = format!("{kv_type:?} on {device} with {sight:?}");
        let mut decoder = model.start(self.context, kv_type, pool.clone());
        decoder.limit_picture_decoding(LEAST_DECODING_BYTES + self.extra_decoding_bytes);
        let monitor = self.rknpu.map(|target| decoder.offload(&config.name, target));
        let (decoder, is_displaced, speculate) = (Box::new(decoder), self.displaced.is_some(), config.speculate);
        Placed { gguf, decoder, degraded, is_displaced, monitor, speculate, prompt_memory, settings, files, footprint }
    }
}

struct Opened<'a> {
    config: &'a config::Model,
    gguf: Gguf,
    projector: Option<Gguf>,
    model: native::Model,
    kv_type: KvType,
}

impl<'a> Opened<'a> {
    fn new(config: &'a config::Model) -> Result<Self, Cause> {
        let gguf = Gguf::open(&store::follow(&config.path)).map_err(native::LoadError::from)?;
        let mut model = native::Model::load(&gguf)?;
        let mut add = |path: &Path| {
            let projector = Gguf::open(path)?;
            model.add_projector(&gguf, &projector, config.image_tokens).map(|()| projector)
        };
        let projector =
            projector(config).map(|path| add(&path).map_err(|cause| Cause::Projector { path, cause: cause.into() }));
        let projector = projector.transpose()?;
        let kv_type = match config.kv_cache {
            KvCache::F16 => KvType::F16,
            KvCache::Q8_0 => KvType::Q8_0,
        };
        Ok(Self { config, gguf, projector, model, kv_type })
    }

    /// The projector, its buffers, the embeddings of recent pictures and the least room to decode one.
    fn picture_bytes(&self) -> u64 {
        self.model.projector_bytes().map_or(0, |bytes| bytes + ALBUM_BYTES as u64 + LEAST_DECODING_BYTES)
    }

    fn lacking(&self, shortfall: Shortfall) -> Cause {
        match self.picture_bytes().div_ceil(1 << 20) {
            0 => Cause::Memory(shortfall),
            mib => Cause::MemoryWithProjector(shortfall, mib),
        }
    }

    fn demand(&self) -> Demand<'_> {
        Demand {
            file: self.gguf.path().canonicalize().unwrap_or_else(|_| self.config.path.clone()),
            weights: self.model.weight_bytes(),
            working: Box::new(|context| {
                self.model.working_bytes(context, self.kv_type).saturating_add(self.picture_bytes())
            }),
            context: self.config.context.unwrap_or(DEFAULT_CONTEXT).min(self.model.trained_context()),
            is_chosen: self.config.context.is_some(),
        }
    }
}
