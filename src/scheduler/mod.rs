//! Admits requests, batches them on their model's worker, and sees that each gets exactly one final message.

mod activity;
mod admission;
mod batch;
mod handover;
mod heat;
mod job;
mod jobs;
mod lifecycle;
mod metrics;
mod model_queue;
mod model_set;
mod order;
mod outbox;
mod pipeline;
mod queue;
mod refusal;
mod reload;
mod replay;
mod reply;
mod routing;
mod sessions;
mod signals;
mod slots;
mod speaker;
mod stall;
#[cfg(test)]
mod tests;
mod ticket;
mod watching;
mod worker;

use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use promptd_board::Board;
use promptd_util::lock;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::warn;

use self::activity::{Activity, Origin};
use self::admission::RequestMemory;
use self::handover::Handovers;
use self::heat::Heat;
pub use self::job::with_defaults;
use self::metrics::Metrics;
pub use self::metrics::Speed;
use self::model_set::ModelSet;
use self::order::Lines;
use self::pipeline::PipelineLines;
pub use self::reload::ReloadError;
pub use self::reply::new as reply_of;
use self::routing::Need;
use self::sessions::Sessions;
use self::signals::Signals;
pub use self::speaker::Speaker;
pub use self::ticket::{Canceller, Ticket};
use crate::api::{Error, ModelKind, Status, Thermal};
use crate::config::{self, Config};
use crate::loader::{Abilities, FileSource, ModelInfo, Source};

/// How long a shutdown waits for workers to leave their current layer. No caller's message waits for that.
const WORKER_EXIT_LIMIT: Duration = Duration::from_secs(1);
/// How long it waits for those that are saving their prompts, which may be to an SD card.
const SAVE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("cannot start a thread for inference")]
pub struct StartError(#[from] io::Error);

/// A cheap handle. When the last one goes, so do the workers.
#[derive(Clone)]
pub struct Scheduler(Arc<Shared>, Origin);

struct Shared {
    /// Takes the requests that arrive.
    current: Mutex<Arc<ModelSet>>,
    /// During a reload, finishes those that came before it.
    leaving: Mutex<Option<Arc<ModelSet>>>,
    source: Arc<dyn Source>,
    next_serial: AtomicU64,
    lines: Lines,
    pipeline_lines: PipelineLines,
    signals: Signals,
    sessions: Arc<Sessions>,
    memory: RequestMemory,
    heat: Arc<Heat>,
    runtime: Handle,
    metrics: Arc<Metrics>,
    activity: Arc<Activity>,
    /// As it was with no model loaded.
    board: Mutex<Board>,
}

impl Scheduler {
    /// Returns at once, while the models load. It must be called inside a tokio runtime.
    pub fn start(config: &Config, board: Board) -> Result<Self, StartError> {
        if config.models.is_empty() {
            warn!("{}", refusal::no_model(&config.path));
        }
        if !is_writable(&config.state_dir) {
            warn!("state_dir {} is not writable; serving anyway", config.state_dir.display());
        }
        let handovers = Arc::new(Handovers::default());
        let scheduler = Self::with_source(config, &board, Arc::new(FileSource::new(handovers.clone())))?;
        handovers.serve(&scheduler);
        Ok(scheduler)
    }

    fn with_source(config: &Config, board: &Board, source: Arc<dyn Source>) -> Result<Self, StartError> {
        let abilities = model_set::read_abilities(config);
        let signals = Signals::new(model_set::first_status(config, &abilities, board), config.default_model);
        let model_set = Arc::new(ModelSet::new(config, &abilities, &[], &signals));
        let shared = Shared {
            current: Mutex::new(model_set.clone()),
            leaving: Mutex::default(),
            source,
            next_serial: AtomicU64::new(0),
            lines: Lines::default(),
            pipeline_lines: PipelineLines::default(),
            sessions: Arc::default(),
            memory: RequestMemory::new(),
            heat: Heat::new(board.thermometer(), signals.status.clone()),
            signals,
            runtime: Handle::current(),
            metrics: Arc::new(Metrics::new()),
            activity: Arc::default(),
            board: Mutex::new(board.clone()),
        };
        model_set.start(&[], Ok(shared.source.loaders(config, board, &[])?), &shared.sessions);
        model_set.end_trial();
        Ok(Self(Arc::new(shared), Origin::Transport("control")))
    }

    /// A handle whose requests count as those of `transport`.
    pub fn via(&self, transport: &'static str) -> Self {
        self.with_origin(Origin::Transport(transport))
    }

    fn with_origin(&self, origin: Origin) -> Self {
        Self(self.0.clone(), origin)
    }

    pub fn models(&self) -> Vec<config::Model> {
        self.0.current().config.models.clone()
    }

    /// The model of any kind that answers to `name`, or else the default chat model.
    pub fn find_model(&self, name: Option<&str>) -> Result<config::Model, Error> {
        let model_set = self.0.current();
        let index = name.map_or_else(|| model_set.route(None, Need::default()), |name| model_set.find(name))?;
        Ok(model_set.config.models[index].clone())
    }

    /// The names of the models of a kind with what each can do, the default first. They are known before any has loaded.
    pub fn models_of(&self, kind: ModelKind) -> Vec<(String, Abilities)> {
        let model_set = self.0.current();
        let mut models = Vec::<(String, Abilities)>::new();
        for queue in model_set.config.order_for(kind).map(|index| &model_set.model_queues[index]) {
            if queue.kind() == kind && !models.iter().any(|(name, _)| *name == queue.name) {
                models.push((queue.name.clone(), queue.abilities()));
            }
        }
        models
    }

    /// The model that gets images which name none.
    pub fn vision_model(&self) -> Result<config::Model, Error> {
        let model_set = self.0.current();
        Ok(model_set.config.models[model_set.route(None, Need { vision: true, ..Need::default() })?].clone())
    }

    /// Known once the model of that name has loaded.
    pub fn model_info(&self, name: &str) -> Option<Arc<ModelInfo>> {
        self.0.current().model_queues.iter().find(|queue| queue.name == name)?.info()
    }

    /// The counts and times so far, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let status = self.0.signals.status.borrow().clone();
        self.0.metrics.render(&status)
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.0.signals.status.subscribe()
    }

    /// That of the latest reply, on any transport.
    pub fn speed(&self) -> watch::Receiver<Option<Speed>> {
        self.0.metrics.latest()
    }

    /// Whether to take work that another board could do. One that `is_taking` it goes on until a queue is full, and
    /// starts again when all are half empty.
    pub fn has_room(&self, is_taking: bool) -> bool {
        let is_fit = |status: &Status| status.ready && status.thermal != Thermal::Hot;
        is_fit(&self.0.signals.status.borrow().clone())
            && self.0.current().model_queues.iter().all(|queue| queue.has_room(is_taking))
    }

    /// Changes when a queue does. That and the status are all that [`Self::has_room`] depends on.
    pub fn queues(&self) -> watch::Receiver<()> {
        self.0.signals.queues.subscribe()
    }

    /// False once some worker has stood still for too long. Ask regularly, since it compares with the last call.
    pub fn is_making_progress(&self) -> bool {
        let model_sets = self.0.model_sets();
        let queues = model_sets.iter().flat_map(|set| &set.model_queues);
        // Every stall detector must take its reading, so this does not stop at the first.
        queues.filter(|queue| !queue.is_making_progress()).count() == 0
    }

    /// Ends every request as `unavailable` at once, those that come later too.
    pub fn close(&self) {
        self.0.close();
    }

    /// Once closed, waits for the workers: briefly, or for as long as they are saving their prompts.
    pub async fn finish(&self) {
        let model_sets = self.0.model_sets();
        let start = Instant::now();
        let all_gone = async || {
            for model_set in &model_sets {
                model_set.gone().await;
            }
        };
        while timeout(WORKER_EXIT_LIMIT, all_gone()).await.is_err() {
            let is_saving =
                model_sets.iter().flat_map(|model_set| &model_set.model_queues).any(|queue| queue.is_saving());
            if !is_saving || start.elapsed() >= SAVE_LIMIT {
                return warn!("leaving behind a model that has not stopped yet");
            }
        }
    }
}

impl Shared {
    fn current(&self) -> Arc<ModelSet> {
        lock(&self.current).clone()
    }

    fn model_sets(&self) -> Vec<Arc<ModelSet>> {
        let leaving = lock(&self.leaving).clone();
        leaving.into_iter().chain([self.current()]).collect()
    }

    fn close(&self) {
        for queue in self.model_sets().iter().flat_map(|set| &set.model_queues) {
            queue.close(refusal::stopping());
        }
        self.signals.status.send_if_modified(|status| std::mem::take(&mut status.ready));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close();
    }
}

/// Whether files can be made in `folder`, once it has been created.
pub fn is_writable(folder: &Path) -> bool {
    let existing = folder.ancestors().find(|path| path.exists());
    existing.is_some_and(|path| path.is_dir() && access(path, AccessFlags::W_OK).is_ok())
}
