//! The models of one configuration, each with its model queue.

use std::sync::Arc;

use promptd_board::{Board, ProfileSource};
use promptd_util::disk::Stamp;
use tokio::sync::watch;

use super::job::Job;
use super::model_queue::ModelQueue;
use super::sessions::Sessions;
use super::signals::Signals;
use super::{lifecycle, refusal};
use crate::api::{Error, ModelState, ModelStatus, Status, Thermal};
use crate::config;
use crate::config::Config;
use crate::loader::stamps::Stamps;
use crate::loader::{Loader, has_vision};

pub struct ModelSet {
    pub config: Config,
    /// In the order of the configuration's models.
    pub model_queues: Vec<Arc<ModelQueue>>,
    /// Of the board's profile, if that is a file.
    profile: Option<Stamp>,
    /// Each worker holds a receiver.
    workers: watch::Sender<()>,
}

impl ModelSet {
    /// Its model queues are on trial: they keep their requests, whatever becomes of their models.
    pub fn new(config: &Config, signals: &Signals) -> Self {
        let model_queues =
            config.models.iter().map(|model| Arc::new(ModelQueue::new(model, signals.clone()))).collect();
        Self { config: config.clone(), model_queues, profile: profile_stamp(config), workers: watch::Sender::new(()) }
    }

    /// The same running models under `config`, if it changes nothing about how they are loaded.
    pub fn retuned(&self, config: &Config) -> Option<Self> {
        let is_as_loaded = |(queue, model): (&Arc<ModelQueue>, _)| queue.stamps() == Stamps::of_model(model);
        let is_same = self.config.loads_like(config)
            && self.profile == profile_stamp(config)
            && self.model_queues.iter().zip(&config.models).all(is_as_loaded);
        is_same.then(|| {
            for (queue, model) in self.model_queues.iter().zip(&config.models) {
                queue.resize(model.max_queue);
            }
            Self {
                config: config.clone(),
                model_queues: self.model_queues.clone(),
                profile: self.profile,
                workers: self.workers.clone(),
            }
        })
    }

    pub fn start(&self, loaders: Vec<Loader>, sessions: &Arc<Sessions>) {
        // All of them first, since one thread opens every model's files.
        for (queue, model) in self.model_queues.iter().zip(&self.config.models) {
            queue.set_stamps(Stamps::of_model(model));
        }
        for (queue, loader) in self.model_queues.iter().zip(loaders) {
            if let Err(error) = lifecycle::spawn(queue.clone(), loader, sessions.clone(), self.workers.subscribe()) {
                queue.fail(&format!("cannot start a thread: {error}"));
            }
        }
    }

    pub fn end_trial(&self) {
        for queue in &self.model_queues {
            queue.end_trial();
        }
    }

    /// The place of the model that answers to `name`.
    pub fn find(&self, name: Option<&str>) -> Result<usize, Error> {
        let Config { models, default_model, path, .. } = &self.config;
        if models.is_empty() {
            return Err(refusal::no_model(path));
        }
        let Some(name) = name else { return Ok(*default_model) };
        models.iter().position(|model| model.is_named(name)).ok_or_else(|| {
            refusal::unknown_model(name, &models.iter().map(|model| model.name.as_str()).collect::<Vec<_>>())
        })
    }

    /// The same for a request. One that needs vision and names no model goes to the first that has it and has not
    /// failed, starting with the default.
    pub fn route(&self, name: Option<&str>, needs_vision: bool) -> Result<usize, Error> {
        let found = self.find(name)?;
        if name.is_some() || !needs_vision {
            return Ok(found);
        }
        let order = [found].into_iter().chain(0..self.config.models.len());
        let with_vision = order.filter(|&index| has_vision(&self.config.models[index]));
        Ok(with_vision.min_by_key(|&index| self.model_queues[index].has_failed()).unwrap_or(found))
    }

    pub fn submit(&self, index: usize, job: Arc<Job>) {
        job.post(&self.model_queues[index], &self.config.models[index].defaults);
        self.model_queues[index].submit(job);
    }

    /// Returns when every worker has freed its model.
    pub async fn gone(&self) {
        self.workers.closed().await;
    }
}

fn profile_stamp(config: &Config) -> Option<Stamp> {
    match &config.board.profile.as_ref()?.value {
        ProfileSource::File(path) => Stamp::at(path).ok(),
        ProfileSource::BuiltIn(_) => None,
    }
}

/// That of a configuration whose models have yet to load.
pub fn first_status(config: &Config, board: &Board) -> Status {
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
        thermal: Thermal::Normal,
        models: config.models.iter().map(loading).collect(),
    }
}
