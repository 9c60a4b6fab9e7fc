//! Turns configured models into engines, each on its devices and within the memory budget.
//!
//! A [`ModelPlan`] is made from the files' headers, and loads as a [`LoadedModel`]. The daemon and the commands that
//! run a model in their own process all go that way.

mod abilities;
mod allotment;
mod draft;
mod dry_run;
mod embedder;
mod failover;
mod gguf;
mod info;
mod integrity;
mod opened;
mod plan;
mod planner;
mod recognizer;
mod rknpu;
pub mod stamps;
mod standalone;
#[cfg(test)]
mod tests;
mod voice;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use promptd_board::Board;
use promptd_engine::Engine;
use promptd_gguf::Bytes;
use promptd_kernels::Pool;
use promptd_npu::Monitor;
use promptd_util::{CancelToken, lock};

pub use self::abilities::Abilities;
pub use self::allotment::{Allotment, Footprint, allot};
pub use self::dry_run::dry_run;
pub use self::failover::{Health, Siblings};
pub use self::gguf::projector;
pub use self::info::ModelInfo;
pub use self::integrity::Suspects;
pub use self::opened::smoke_test;
pub use self::plan::{BareDecoder, ModelPlan, on_cpu, plan};
use self::planner::Planner;
pub use self::standalone::{assign_npu, tokenize, tokenizer};
use crate::api::ModelKind;
use crate::config::{self, Config};

/// A model that has been loaded and warmed.
pub struct LoadedModel {
    pub engine: Box<dyn Engine>,
    /// 0 for all but a chat model.
    pub context: usize,
    /// If its files could be read.
    pub info: Option<Arc<ModelInfo>>,
    /// Why it is not running as configured, if it is not.
    pub degraded: Option<String>,
    /// It was meant for an NPU that it cannot have.
    pub is_displaced: bool,
    /// How it stands with its NPU, if it has one.
    pub monitor: Option<Monitor>,
    pub files: Files,
    /// Where to note damage to them.
    pub suspects: Suspects,
}

impl LoadedModel {
    pub fn kind(&self) -> ModelKind {
        self.info.as_ref().map(|info| info.abilities.kind).unwrap_or_default()
    }
}

/// What a model runs from.
#[derive(Clone, Default)]
pub struct Files {
    /// As they are configured.
    pub paths: Vec<PathBuf>,
    pub maps: Vec<Bytes>,
}

impl Files {
    pub fn are_intact(&self) -> bool {
        self.maps.iter().all(Bytes::is_intact)
    }
}

/// Whether `model` is meant to take images. Whether a server does shows only when it is sent one.
pub fn has_vision(model: &config::Model) -> bool {
    if model.server.is_some() {
        return model.projector != config::Projector::None;
    }
    projector(model).is_some() || model.for_axera().has_encoder()
}

/// Runs on the worker's thread, for each load. An error names the file and the cause.
pub type Loader = Box<dyn FnMut(&CancelToken) -> Result<LoadedModel, String> + Send>;

/// Where a scheduler's models come from, through all its configurations. Models are known by their names.
pub trait Source: Send + Sync {
    /// Those of the `unchanged` models that can stay as they are under `config`. It may read the disk.
    fn undisturbed(&self, config: &Config, unchanged: Vec<String>) -> Vec<String>;

    /// A loader for each model that is not `kept`. All other earlier ones must have been freed.
    fn loaders(&self, config: &Config, board: &Board, kept: &[String]) -> io::Result<Vec<Loader>>;
}

/// Loads models from their files.
pub struct FileSource {
    siblings: Arc<dyn Siblings>,
    suspects: Suspects,
    /// It lasts for as long as reloads keep any of its models.
    planner: Mutex<Option<Arc<Planner>>>,
    /// Whether any configuration has had a transcription model.
    has_listened: Arc<AtomicBool>,
}

impl FileSource {
    pub fn new(siblings: Arc<dyn Siblings>) -> Self {
        Self { siblings, suspects: Suspects::default(), planner: Mutex::default(), has_listened: Arc::default() }
    }
}

impl Source for FileSource {
    fn undisturbed(&self, config: &Config, unchanged: Vec<String>) -> Vec<String> {
        let planner = lock(&self.planner).clone();
        planner.map(|planner| planner.undisturbed(config, unchanged)).unwrap_or_default()
    }

    /// Building the tokenizers and warming go on side by side.
    fn loaders(&self, config: &Config, board: &Board, kept: &[String]) -> io::Result<Vec<Loader>> {
        let mut latest = lock(&self.planner);
        let planner = match latest.take().filter(|_| !kept.is_empty()) {
            Some(planner) => planner,
            None => Arc::new(Planner::new(config, board, Pool::new(board.cpus())?)),
        };
        planner.reconfigure(config, kept);
        *latest = Some(planner.clone());
        let loader = |model: &config::Model| -> Loader {
            let (planner, suspects, name) = (planner.clone(), self.suspects.clone(), model.name.clone());
            let (siblings, has_listened) = (self.siblings.clone(), self.has_listened.clone());
            Box::new(move |cancel| {
                let plan = planner.plan(&name).among(&siblings);
                // A transcript can come back as the text of any prompt, and must never reach the disk.
                has_listened.fetch_or(planner.has_transcription_model(), Relaxed);
                if has_listened.load(Relaxed) {
                    planner.disk_cache().refuse_conversations();
                }
                plan.load(Some(planner.disk_cache()), &suspects, cancel)
            })
        };
        Ok(config.models.iter().filter(|model| !kept.contains(&model.name)).map(loader).collect())
    }
}
