//! Turns configured models into engines, each on its devices and within the memory budget.
//!
//! A [`ModelPlan`] is made from the files' headers, and loads as a [`LoadedModel`]. The daemon and the commands that
//! run a model in their own process all go that way.

mod allotment;
mod gguf;
mod info;
mod integrity;
mod plan;
mod planner;
pub mod stamps;
mod standalone;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use promptd_board::Board;
use promptd_engine::{DiskCache, Engine};
use promptd_gguf::Bytes;
use promptd_kernels::Pool;
use promptd_npu::Monitor;
use promptd_util::CancelToken;

pub use self::allotment::{Allotment, Footprint, allot};
pub use self::gguf::{projector, smoke_test};
pub use self::info::ModelInfo;
pub use self::integrity::Suspects;
pub use self::plan::{BareDecoder, ModelPlan, on_cpu, plan};
use self::planner::Planner;
pub use self::standalone::{assign_npu, tokenizer};
use crate::config::{self, Config};

/// A model that has been loaded and warmed.
pub struct LoadedModel {
    pub engine: Box<dyn Engine>,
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

/// Whether `model` is meant to take images.
pub fn has_vision(model: &config::Model) -> bool {
    projector(model).is_some() || model.for_axera().has_encoder()
}

/// Runs on the worker's thread, for each load. An error names the file and the cause.
pub type Loader = Box<dyn FnMut(&CancelToken) -> Result<LoadedModel, String> + Send>;

/// A loader for each model. Building the tokenizers and warming go on side by side.
pub fn loaders(config: &Config, board: &Board, pool: Arc<Pool>, suspects: &Suspects) -> Vec<Loader> {
    let planner = Arc::new(Planner::new(config, board, pool));
    let disk_cache = Arc::new(OnceLock::new());
    let loader = |index| -> Loader {
        let planner = planner.clone();
        let disk_cache = disk_cache.clone();
        let suspects = suspects.clone();
        Box::new(move |cancel| {
            let Config { state_dir, prompt_cache_mb, .. } = &planner.config;
            let disk_cache =
                disk_cache.get_or_init(|| DiskCache::open(state_dir.join("prompts"), prompt_cache_mb << 20));
            planner.plan(index).load(Some(disk_cache), &suspects, cancel)
        })
    };
    (0..config.models.len()).map(loader).collect()
}
