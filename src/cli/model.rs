//! Finds the MODEL of a command line, and places it as the daemon would.

use std::io;
use std::path::Path;

use anyhow::{Context, bail};
use tracing::warn;

use super::Global;
use crate::board::Board;
use crate::config::{self, Config, Defaults, Device, hint, quoted};
use crate::cpu::Pool;
use crate::decoder::Decoder;
use crate::format::gguf::Gguf;
use crate::format::store::Store;
use crate::service::load::{self, Placed};

/// What a command may set in place of the configuration.
#[derive(Clone, Copy, Default)]
pub struct Overrides {
    /// It is cut to the model's trained context, and to the memory budget, with a warning.
    pub context: Option<usize>,
    pub threads: Option<usize>,
}

pub struct Opened {
    pub gguf: Gguf,
    pub decoder: Box<dyn Decoder>,
    /// The configured defaults for requests.
    pub defaults: Defaults,
}

pub fn open(global: &Global, model: &str, overrides: Overrides) -> anyhow::Result<Opened> {
    let (mut model, config) = find(global, model)?;
    let board = Board::probe(&config.board)?;
    yield_npu(&mut model, &config, &board);
    model.context = overrides.context.or(model.context);
    let threads = overrides.threads.unwrap_or(board.cpus().len());
    let board = board.with_threads(threads)?;
    let pool = Pool::new(board.cpus()).context("cannot start a thread for inference")?;
    let Placed { gguf, decoder, monitor, .. } =
        load::place(&config, std::slice::from_ref(&model), &board, &pool).remove(0)?;
    // The monitor has already warned of whatever went wrong.
    if let Some(npu) = monitor.map(|monitor| monitor.settled()).filter(|npu| npu.device.is_none() && !npu.degraded) {
        warn!("model {}: {}", model.name, npu.reason);
    }
    Ok(Opened { gguf, decoder, defaults: model.defaults })
}

/// Keeps a configured model off an NPU that the daemon would give to another.
fn yield_npu(model: &mut config::Model, config: &Config, board: &Board) {
    if config.models.len() < 2 || !matches!(model.device, Device::Auto | Device::Rknpu) {
        return;
    }
    let plans = load::plan(config, &config.models, board);
    if let Some(own) = plans.iter().flatten().find(|plan| plan.config() == model && plan.rknpu.is_none()) {
        own.displaced.iter().for_each(|reason| warn!("model {}: {reason}", model.name));
        model.device = Device::Cpu;
    }
}

/// A configured name comes first, then a file, then a name in the store.
pub fn find(global: &Global, name: &str) -> anyhow::Result<(config::Model, Config)> {
    let path = Path::new(name);
    let config = match Config::load(global.config.as_deref()) {
        Ok(config) => config,
        // The system's configuration may be unreadable or half edited, and a file needs none.
        Err(error) if global.config.is_none() && path.is_file() => {
            warn!("going on without the configuration: {error}");
            return Ok((config::Model::new(name, path), Config::defaults()?));
        }
        Err(error) => return Err(error.into()),
    };
    config.warnings.iter().for_each(|warning| warn!("{warning}"));

    let is_absent = path.metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    let store = Store::new(&config.state_dir);
    let model = match (config.model(name), store.find(name).filter(|_| !path.is_file())) {
        (Some(model), _) => model.clone(),
        (None, Some(stored)) => config::Model::new(name, &stored),
        // Opening it will say what is wrong with it.
        _ if !is_absent || name.to_lowercase().ends_with(".gguf") => config::Model::new(name, path),
        _ => {
            let stored = store.list()?;
            let configured = config.models.iter().map(|model| model.name.as_str());
            let known: Vec<_> = configured.chain(stored.iter().map(|model| model.name.as_str())).collect();
            let advice = if known.is_empty() { "`promptd pull` downloads one".into() } else { hint(name, &known) };
            bail!("{} is not a file, nor a model in the configuration or the store; {advice}", quoted(name));
        }
    };
    Ok((model, config))
}
