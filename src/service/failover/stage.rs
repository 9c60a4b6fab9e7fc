//! Places Axera models beside the others: each gets its NPU, and its fallback a share of the memory.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::assign::{Assignment, is_axera};
use super::{Failover, Recipe};
use crate::api::Control;
use crate::board::Board;
use crate::chat::Vault;
use crate::config::{self, Config, Device};
use crate::cpu::Pool;
use crate::format::axera::Folder;
use crate::npu::Monitor;
use crate::npu::axera::Settings;
use crate::service::engine::warm_chat;
use crate::service::integrity::Suspects;
use crate::service::load::{Footprint, LoadError, Placed, place};
use crate::service::worker::{Files, Loaded};

/// A model that has its place, and has not been read yet.
pub enum Staged {
    Gguf(Box<Result<Placed, LoadError>>),
    Axera(Box<Pair>),
}

impl Staged {
    pub fn footprint(&self) -> Option<Footprint> {
        let placed = match self {
            Self::Gguf(placed) => &**placed,
            Self::Axera(pair) => pair.fallback.as_ref()?,
        };
        placed.as_ref().ok().map(|placed| placed.footprint.clone())
    }
}

pub struct Pair {
    model: config::Model,
    recipe: Result<Recipe, String>,
    fallback: Option<Result<Placed, LoadError>>,
}

/// What the CPU runs for `model`: itself, or for an Axera one its fallback.
pub fn on_cpu(model: &config::Model) -> Option<config::Model> {
    if !is_axera(model) {
        return Some(model.clone());
    }
    let (name, path) = (format!("{} (fallback)", model.name), model.fallback.clone()?);
    Some(config::Model {
        name,
        path,
        device: Device::Cpu,
        fallback: None,
        projector: config::Projector::None,
        ..model.clone()
    })
}

/// The results are in the order of `models`. `patience` is how long to wait for an NPU's last owner to let go.
pub fn stage(
    config: &Config,
    models: Vec<(&config::Model, Option<Assignment>)>,
    running: &[Footprint],
    board: &Board,
    pool: &Arc<Pool>,
    patience: Duration,
) -> Vec<Staged> {
    let own =
        |(model, npu): &(&config::Model, Option<_>)| if npu.is_some() { on_cpu(model) } else { Some((*model).clone()) };
    let files: Vec<_> = models.iter().map(own).collect();
    let mut placed =
        place(config, &files.iter().flatten().cloned().collect::<Vec<_>>(), running, board, pool).into_iter();
    let stage = |((model, npu), file): ((&config::Model, Option<Assignment>), Option<_>)| {
        let placed = file.and_then(|_| placed.next());
        let Some(npu) = npu else { return Staged::Gguf(Box::new(placed.expect("each file gets an answer"))) };
        let recipe =
            npu.map(|device| Recipe::new(model, Settings { patience, ..Settings::new(device, config, board) }, pool));
        Staged::Axera(Box::new(Pair { model: model.clone(), recipe, fallback: placed }))
    };
    models.into_iter().zip(files).map(stage).collect()
}

impl Pair {
    /// A model that cannot answer yet is loaded too, since its NPU is tried again. The monitor tells how it stands.
    pub fn load(self, vault: Option<&Arc<Vault>>, suspects: &Suspects, control: &Control) -> Result<Loaded, String> {
        let Self { model, recipe, fallback } = self;
        let mut files = Files::default();
        let fallback = fallback.map(|placed| {
            let placed = placed.map_err(|error| error.to_string())?;
            let own = placed.files.clone();
            warm_chat(placed, vault, suspects, control).inspect(|_| files = own)
        });
        let mut refused: Vec<PathBuf> = model.fallback.into_iter().filter(|_| files.paths.is_empty()).collect();

        let vetted = suspects.vet(&model.path, control);
        match Folder::open(&model.path).ok().filter(|_| vetted.is_ok()) {
            Some(folder) if recipe.is_ok() => {
                files.paths.push(model.path);
                files.maps.extend(folder.maps());
            }
            // It has no NPU, which no change to its files would mend.
            Some(_) => {}
            None => refused.push(model.path),
        }

        let monitor = Monitor::new(&model.name, "");
        let failover = Failover::start(&model.name, vetted.and(recipe), fallback, &monitor, control);
        let failover = failover.map_err(|error| format!("cannot start a thread: {error}"))?;
        if control.is_cancelled() {
            return Err("the load was cancelled".into());
        }
        Ok(Loaded {
            engine: Box::new(Failover { refused, ..failover }),
            context: monitor.settled().context.unwrap_or(0),
            degraded: None,
            monitor: Some(monitor),
            files,
            suspects: suspects.clone(),
        })
    }
}
