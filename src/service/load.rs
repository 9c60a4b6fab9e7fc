//! Turns configured models into decoders, each on its device and within the memory budget.

use std::path::PathBuf;
use std::sync::Arc;

use tracing::warn;

use crate::board::{Board, Demand, Grant, Shortfall};
use crate::config::{self, KvCache};
use crate::cpu::Pool;
use crate::decoder::Decoder;
use crate::decoder::native::{self, KvType};
use crate::format::gguf::Gguf;

const DEFAULT_CONTEXT: usize = 8192;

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
    #[error("it does not fit in memory: {0}; use a smaller model or free some memory")]
    Memory(#[from] Shortfall),
}

/// A model that is ready to be fed. None of its weights has been read yet.
pub struct Placed {
    pub gguf: Gguf,
    pub decoder: Box<dyn Decoder>,
    /// Why it is not running as configured, if it is not.
    pub degraded: Option<String>,
}

/// Places models that are to run side by side, and logs whatever one had to give up. A model that fails costs the
/// others nothing. The results are in the same order.
pub fn place(models: &[config::Model], board: &Board, pool: &Arc<Pool>) -> Vec<Result<Placed, LoadError>> {
    let opened: Vec<_> = models.iter().map(Opened::new).collect();
    let mut grants = board.budget(&opened.iter().flatten().map(Opened::demand).collect::<Vec<_>>()).into_iter();
    let mut start = |opened: Result<Opened<'_>, Cause>| {
        let opened = opened?;
        Ok(opened.start(grants.next().expect("each demand gets an answer")?, pool))
    };
    let results = opened.into_iter().zip(models);
    results
        .map(|(opened, model)| start(opened).map_err(|cause| LoadError { path: model.path.clone(), cause }))
        .collect()
}

struct Opened<'a> {
    config: &'a config::Model,
    gguf: Gguf,
    model: native::Model,
    kv_type: KvType,
}

impl<'a> Opened<'a> {
    fn new(config: &'a config::Model) -> Result<Self, Cause> {
        let gguf = Gguf::open(&config.path).map_err(native::LoadError::from)?;
        let model = native::Model::load(&gguf)?;
        let kv_type = match config.kv_cache {
            KvCache::F16 => KvType::F16,
        };
        Ok(Self { config, gguf, model, kv_type })
    }

    fn demand(&self) -> Demand<'_> {
        Demand {
            file: self.config.path.canonicalize().unwrap_or_else(|_| self.config.path.clone()),
            weights: self.model.weight_bytes(),
            working: Box::new(|context| self.model.working_bytes(context, self.kv_type)),
            context: self.config.context.unwrap_or(DEFAULT_CONTEXT).min(self.model.trained_context()),
            is_chosen: self.config.context.is_some(),
        }
    }

    fn start(self, Grant { context, shortfall }: Grant, pool: &Arc<Pool>) -> Placed {
        let (config, trained) = (self.config, self.model.trained_context());
        let warn = |message: &str| warn!("model {}: {message}", config.name);
        if let Some(asked) = config.context.filter(|&asked| asked > trained) {
            warn(&format!("the context is cut from {asked} to the {trained} tokens that it was trained for"));
        }
        let cut = shortfall.map(|shortfall| format!("the context is cut to {context}, since {shortfall}"));
        let moved = (config.device.is_npu())
            .then(|| format!("this release cannot drive {}, so it runs on the CPU", config.device));
        cut.iter().chain(&moved).for_each(|message| warn(message));

        // A default context that shrinks to fit is still the default.
        let degraded = [moved, cut.filter(|_| config.context.is_some())].into_iter().flatten();
        let degraded = degraded.reduce(|first, second| format!("{first}; {second}"));
        Placed { gguf: self.gguf, decoder: Box::new(self.model.start(context, self.kv_type, pool.clone())), degraded }
    }
}
