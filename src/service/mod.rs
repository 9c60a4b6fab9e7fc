//! Admits requests, queues them for their model's worker, and sees that each gets exactly one final message.

mod engine;
pub mod failover;
mod job;
mod lane;
pub mod load;
mod metrics;
mod outbox;
mod pulse;
mod queue;
mod refusal;
mod reply;
#[cfg(test)]
mod tests;
mod ticket;
mod worker;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tracing::warn;

pub use engine::unsupervised;
pub use job::with_defaults;
pub use ticket::{Canceller, Ticket};
pub use worker::Engine;

use crate::api::{Control, Error, ModelState, ModelStatus, Request, Status};
use crate::board::Board;
use crate::config::{self, Config};
use crate::cpu::Pool;
use job::Job;
use lane::Lane;
use metrics::Metrics;
use outbox::Outbox;
use worker::Loader;

/// How long a shutdown waits for workers to leave their current layer. No caller's message waits for that.
const WORKER_EXIT_LIMIT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("cannot start a thread for inference")]
pub struct StartError(#[from] io::Error);

/// A cheap handle. When the last one goes, so do the workers.
#[derive(Clone)]
pub struct Service(Arc<Shared>);

struct Shared {
    lanes: Vec<Arc<Lane>>,
    default_model: usize,
    /// The file in which to add a model.
    config_path: PathBuf,
    status: watch::Sender<Status>,
    /// Each worker holds a receiver.
    workers: watch::Sender<()>,
    runtime: Handle,
    metrics: Arc<Metrics>,
}

impl Service {
    /// Returns at once, while the models load. It must be called inside a tokio runtime.
    pub fn start(config: &Config, board: Board) -> Result<Self, StartError> {
        if config.models.is_empty() {
            warn!("{}", refusal::no_model(&config.path));
        }
        if !is_writable(&config.state_dir) {
            warn!("state_dir {} is not writable; serving anyway", config.state_dir.display());
        }
        let loaders = engine::loaders(config, board.clone(), Pool::new(board.cpus())?);
        Self::with_loaders(config, &board, loaders)
    }

    fn with_loaders(config: &Config, board: &Board, loaders: Vec<Loader>) -> Result<Self, StartError> {
        let mut shared = Shared {
            lanes: Vec::new(),
            default_model: config.default_model,
            config_path: config.path.clone(),
            status: watch::Sender::new(first_status(config, board)),
            workers: watch::Sender::new(()),
            runtime: Handle::current(),
            metrics: Arc::new(Metrics::new()),
        };
        for (model, loader) in config.models.iter().zip(loaders) {
            // Warming reads from the disk, so it gives way to any request for another model.
            let loading = Arc::new(Control::new(i64::MIN));
            let lane = Arc::new(Lane::new(model.clone(), loading.clone(), shared.status.clone()));
            worker::spawn(lane.clone(), loader, loading, shared.workers.subscribe())?;
            shared.lanes.push(lane);
        }
        Ok(Self(Arc::new(shared)))
    }

    /// Never blocks or fails: a refusal is the ticket's `Done`. A request for a model that is loading waits for it.
    pub fn submit(&self, request: Request) -> Ticket {
        let lane = self.find_model(request.model.as_deref()).map(|index| &self.0.lanes[index]);
        let outbox = Arc::new(Outbox::new(&self.0.metrics, lane.as_ref().map_or("", |lane| &lane.model.name)));
        let admitted = lane.and_then(|lane| self.admit(request, lane, outbox.clone()));
        admitted.unwrap_or_else(|error| Ticket::refused(outbox, error))
    }

    fn admit(&self, request: Request, lane: &Arc<Lane>, outbox: Arc<Outbox>) -> Result<Ticket, Error> {
        let job = Arc::new(Job::receive(request, &lane.model.defaults, outbox)?);
        let ticket = Ticket::new(lane, &job);
        if let Some(deadline) = job.deadline {
            let canceller = ticket.canceller();
            let timer = self.0.runtime.spawn(async move {
                tokio::time::sleep_until(deadline).await;
                canceller.expire();
            });
            job.outbox.own_timer(timer.abort_handle());
        }
        lane.submit(job);
        Ok(ticket)
    }

    pub fn models(&self) -> impl Iterator<Item = &config::Model> {
        self.0.lanes.iter().map(|lane| &lane.model)
    }

    /// The place among [`Self::models`] of the one that answers to `name`.
    pub fn find_model(&self, name: Option<&str>) -> Result<usize, Error> {
        if self.0.lanes.is_empty() {
            return Err(refusal::no_model(&self.0.config_path));
        }
        let Some(name) = name else { return Ok(self.0.default_model) };
        self.models().position(|model| model.is_named(name)).ok_or_else(|| {
            refusal::unknown_model(name, &self.models().map(|model| model.name.as_str()).collect::<Vec<_>>())
        })
    }

    /// The counts and times so far, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let status = self.0.status.borrow().clone();
        self.0.metrics.render(&status)
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.0.status.subscribe()
    }

    /// False once some worker has stood still for too long. Ask regularly, since it compares with the last call.
    pub fn is_making_progress(&self) -> bool {
        self.0.lanes.iter().filter(|lane| !lane.is_making_progress()).count() == 0
    }

    /// Ends every request as `unavailable` at once, those that come later too, and waits briefly for the workers.
    pub async fn shutdown(&self) {
        self.0.close();
        if tokio::time::timeout(WORKER_EXIT_LIMIT, self.0.workers.closed()).await.is_err() {
            warn!("leaving behind a model that has not stopped yet");
        }
    }
}

impl Shared {
    fn close(&self) {
        self.lanes.iter().for_each(|lane| lane.close(refusal::stopping()));
        self.status.send_if_modified(|status| std::mem::take(&mut status.ready));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close();
    }
}

fn first_status(config: &Config, board: &Board) -> Status {
    let loading = |model: &config::Model| ModelStatus {
        name: model.name.clone(),
        state: ModelState::Loading,
        device: model.device.to_string(),
        reason: String::new(),
        context: 0,
    };
    let node = config.mqtt.as_ref().and_then(|mqtt| mqtt.node.as_deref());
    Status {
        node: node.unwrap_or(board.default_node_name()).to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        ready: false,
        board: board.profile_name().to_owned(),
        cpus: board.cpus().to_vec(),
        models: config.models.iter().map(loading).collect(),
    }
}

/// Whether files can be made in `folder`, once it has been created.
fn is_writable(folder: &Path) -> bool {
    let existing = folder.ancestors().find(|path| path.exists());
    existing.is_some_and(|path| path.is_dir() && access(path, AccessFlags::W_OK).is_ok())
}

/// No lock here is held across code that could leave its data half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
