//! Finds the MODEL of a command line, and places it as the daemon would.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tracing::warn;

use super::Global;
use crate::api::Control;
use crate::board::Board;
use crate::chat::Chat;
use crate::config::{self, Config, Defaults, Device, hint, quoted};
use crate::cpu::Pool;
use crate::decoder::Decoder;
use crate::format::axera::{self, Folder};
use crate::format::gguf::Gguf;
use crate::format::store::{self, Store};
use crate::format::tokenizer::Tokenizer;
use crate::npu::axera::Settings;
use crate::service::failover::{self, Assignment, Recipe, Staged};
use crate::service::load::{self, Placed};
use crate::service::{self, Engine, Suspects};

/// What a command may set in place of the configuration.
#[derive(Clone, Copy, Default)]
pub struct Overrides {
    /// It is cut to the model's trained context, and to the memory budget, with a warning.
    pub context: Option<usize>,
    pub threads: Option<usize>,
}

pub struct Opened {
    /// The file or folder that the decoder runs.
    pub path: PathBuf,
    pub decoder: Box<dyn Decoder>,
}

/// A bare decoder, to measure. An Axera model skips its load test here, so that one which fails it can be examined.
pub fn open(global: &Global, model: &str, overrides: Overrides) -> anyhow::Result<Opened> {
    let mut site = Site::new(global, model, overrides)?;
    if let Some(npu) = site.axera.take() {
        let loaded = npu.and_then(|device| {
            let recipe = Recipe::new(&site.model, Settings::new(device, &site.config, &site.board), &site.pool);
            recipe.folder().and_then(|folder| recipe.decoder(&folder, &Control::default())).map_err(|why| why.reason)
        });
        match (loaded, failover::on_cpu(&site.model)) {
            (Ok(decoder), _) => return Ok(Opened { path: site.model.path, decoder: Box::new(decoder) }),
            (Err(reason), None) => bail!(reason),
            (Err(reason), Some(fallback)) => {
                warn!("model {}: {reason}; going on with its fallback", site.model.name);
                site.model = fallback;
            }
        }
    }
    let decoder = site.place()?.decoder;
    Ok(Opened { path: site.model.path, decoder })
}

/// A model that answers as the daemon's would, and the configured defaults for requests.
pub fn engine(global: &Global, model: &str) -> anyhow::Result<(Box<dyn Engine>, Defaults)> {
    let site = Site::new(global, model, Overrides::default())?;
    let Site { model, config, board, pool, axera } = &site;
    let engine = if axera.is_some()
        && let Some(Staged::Axera(pair)) =
            failover::stage(config, vec![(model, axera.clone())], &[], board, pool, Duration::ZERO).pop()
    {
        let loaded = pair.load(None, &Suspects::default(), &Control::default()).map_err(anyhow::Error::msg)?;
        // The monitor has already warned of the cause.
        anyhow::ensure!(loaded.context > 0, "{} cannot run, and has no fallback to answer for it", model.name);
        loaded.engine
    } else {
        let Placed { gguf, decoder, speculate, .. } = site.place()?;
        let mut chat = Chat::from_gguf(&gguf, decoder).with_context(|| gguf.path().display().to_string())?;
        chat.speculate(speculate);
        service::unsupervised(chat)
    };
    Ok((engine, site.model.defaults))
}

/// Of a GGUF file or an Axera folder.
pub fn tokenizer(path: &Path) -> anyhow::Result<Tokenizer> {
    let read = || match axera::is_folder(path) {
        true => anyhow::Ok(Folder::open(path)?.tokenizer()?.0),
        false => Ok(Tokenizer::from_gguf(&Gguf::open(&store::follow(path))?)?),
    };
    read().with_context(|| path.display().to_string())
}

/// A model, and all that it is to run on.
struct Site {
    model: config::Model,
    config: Config,
    board: Board,
    pool: Arc<Pool>,
    /// For an Axera model, the NPU that the daemon would give it.
    axera: Option<Assignment>,
}

impl Site {
    fn new(global: &Global, model: &str, overrides: Overrides) -> anyhow::Result<Self> {
        let (mut model, config) = find(global, model)?;
        let board = Board::probe(&config.board)?;
        let axera = match config.models.iter().position(|configured| *configured == model) {
            Some(index) => failover::assign(&config.models, &board.axera()).swap_remove(index),
            None => failover::assign(std::slice::from_ref(&model), &board.axera()).swap_remove(0),
        };
        yield_npu(&mut model, &config, &board);
        model.context = overrides.context.or(model.context);
        let threads = overrides.threads.unwrap_or(board.cpus().len());
        let board = board.with_threads(threads)?;
        let pool = Pool::new(board.cpus()).context("cannot start a thread for inference")?;
        Ok(Self { model, config, board, pool, axera })
    }

    fn place(&self) -> anyhow::Result<Placed> {
        let placed =
            load::place(&self.config, std::slice::from_ref(&self.model), &[], &self.board, &self.pool).remove(0)?;
        // The monitor has already warned of whatever went wrong.
        let settled = placed.monitor.as_ref().map(|monitor| monitor.settled());
        if let Some(npu) = settled.filter(|npu| npu.device.is_none() && !npu.degraded) {
            warn!("model {}: {}", self.model.name, npu.reason);
        }
        Ok(placed)
    }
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
        Err(error) if global.config.is_none() && path.exists() => {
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
