//! Finds the MODEL of a command line, and places it as the daemon would.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use promptd_board::Board;
use promptd_engine::{Engine, Work};
use promptd_kernels::Pool;
use promptd_model::SingleSequence;
use promptd_npu::Monitor;
use promptd_store::Store;
use promptd_util::CancelToken;
use promptd_util::suggest::{hint, quoted};
use tracing::warn;

use super::Global;
use crate::api::{ModelKind, Output, Task};
use crate::config::{self, Config, Defaults};
use crate::loader::{self, BareDecoder, ModelPlan, Suspects};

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
    pub sequence: SingleSequence,
}

/// One sequence on a bare decoder, to measure.
pub fn open(global: &Global, name: &str, overrides: Overrides) -> anyhow::Result<Opened> {
    let (model, plan) = plan(global, name, overrides, ModelKind::Chat)?;
    let BareDecoder { decoder, path, monitor } = plan.decoder().map_err(|reason| anyhow!(reason))?;
    wait_for_npu(&model, monitor);
    Ok(Opened { path, sequence: SingleSequence::new(decoder) })
}

/// A model of this `kind` that answers as the daemon's would, and the configured defaults for requests.
pub fn engine(global: &Global, name: &str, kind: ModelKind) -> anyhow::Result<(Box<dyn Engine>, Defaults)> {
    let (model, plan) = plan(global, name, Overrides::default(), kind)?;
    if let Some(found) = plan.kind().filter(|found| *found != kind) {
        bail!("{name} is {}, and cannot {}; use it with `promptd {}`", found.noun(), kind.verb(), command_for(found));
    }
    let loaded = plan.load(None, &Suspects::default(), &CancelToken::default()).map_err(|reason| anyhow!(reason))?;
    wait_for_npu(&model, loaded.monitor);
    let can_answer = kind != ModelKind::Chat || loaded.context > 0;
    ensure!(can_answer, "{} cannot run, and has no fallback to answer for it", model.name);
    Ok((loaded.engine, model.defaults))
}

/// The one that runs a model of this kind in its own process.
pub fn command_for(kind: ModelKind) -> &'static str {
    match kind {
        ModelKind::Chat => "run",
        ModelKind::Transcription => "transcribe",
        ModelKind::Voice => "say",
        ModelKind::Embedding => "embed",
        ModelKind::Reranking => "rerank",
    }
}

pub fn perform(engine: &mut dyn Engine, task: Task) -> anyhow::Result<Output> {
    let work = Work { task: Arc::new(task), cancel: Arc::default(), is_streamed: false };
    Ok(engine.run(work, &mut |_| ())?.output)
}

/// The monitor itself warns of whatever goes wrong, but not of an NPU that is simply too slow.
fn wait_for_npu(model: &config::Model, monitor: Option<Monitor>) {
    if let Some(npu) = monitor.map(|monitor| monitor.settled()).filter(|npu| npu.device.is_none() && !npu.degraded) {
        warn!("model {}: {}", model.name, npu.reason);
    }
}

fn plan(
    global: &Global,
    name: &str,
    overrides: Overrides,
    kind: ModelKind,
) -> anyhow::Result<(config::Model, ModelPlan)> {
    let (mut model, config) = find(global, name)?;
    // Placing weights on an NPU takes longer than most recordings and texts do.
    if kind != ModelKind::Chat && model.device == config::Device::Auto && !model.for_axera().is_compiled() {
        model.device = config::Device::Cpu;
    }
    let board = Board::probe(&config.board)?;
    let npu = loader::assign_npu(&mut model, &config, &board);
    // No other model runs in this process, so one that is its fallback comes as a file.
    if let Some(sibling) = model.fallback_model.as_ref().and_then(|name| config.model(name)) {
        model.fallback = loader::on_cpu(sibling).map(|gguf| gguf.path);
    }
    model.context = overrides.context.or(model.context);
    let threads = overrides.threads.unwrap_or(board.cpus().len());
    let board = board.with_threads(threads)?;
    let pool = Pool::new(board.cpus()).context("cannot start a thread for inference")?;
    let plan = loader::plan(&config, vec![(&model, npu)], &[], &board, &pool, Duration::ZERO).remove(0);
    Ok((model, plan))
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
    config.log_warnings();

    let is_absent = path.metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    let store = Store::new(&config.state_dir);
    let model = match (config.model(name), store.find(name).filter(|_| !path.is_file())) {
        (Some(model), _) => model.clone(),
        (None, Some(stored)) => config::Model::new(name, &stored),
        // Opening it will say what is wrong with it.
        _ if !is_absent || [".gguf", ".onnx"].iter().any(|end| name.to_lowercase().ends_with(end)) => {
            config::Model::new(name, path)
        }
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
