//! The models of one configuration, each with its model queue.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use promptd_board::{Board, ProfileSource};
use promptd_util::disk::Stamp;

use super::job::Job;
use super::lifecycle;
use super::model_queue::ModelQueue;
use super::sessions::Sessions;
use super::signals::Signals;
use super::slots::MAX_DISPLACED;
use crate::api::{ModelState, ModelStatus, Status, Thermal};
use crate::config;
use crate::config::Config;
use crate::loader::stamps::Stamps;
use crate::loader::{Abilities, Loader};

/// How long storage that is slow or stuck may keep the transports from starting.
const HEADERS_LIMIT: Duration = Duration::from_secs(2);

pub struct ModelSet {
    pub config: Config,
    /// In the order of the configuration's models.
    pub model_queues: Vec<Arc<ModelQueue>>,
    /// Of the board's profile, if that is a file.
    profile: Option<Stamp>,
}

impl ModelSet {
    /// It takes over the model queues that are `kept`. The others are new, and on trial: they keep their requests,
    /// whatever becomes of their models.
    pub fn new(config: &Config, abilities: &[Abilities], kept: &[Arc<ModelQueue>], signals: &Signals) -> Self {
        let queue_for =
            |(model, abilities): (&config::Model, &Abilities)| match kept.iter().find(|queue| queue.name == model.name)
            {
                Some(queue) => {
                    queue.resize(model.max_queue);
                    queue.clone()
                }
                None => Arc::new(ModelQueue::new(model, abilities.clone(), signals.clone())),
            };
        let model_queues = config.models.iter().zip(abilities).map(queue_for).collect();
        Self { config: config.clone(), model_queues, profile: profile_stamp(config) }
    }

    /// Those in service whose files and keys `config` leaves as they were when they loaded.
    pub fn unchanged_in(&self, config: &Config) -> Vec<Arc<ModelQueue>> {
        let is_same_board = self.config.places_like(config) && self.profile == profile_stamp(config);
        let is_unchanged = |(queue, model): &(&Arc<ModelQueue>, &config::Model)| {
            is_same_board
                && queue.is_in_service()
                && config.models.iter().any(|other| other.loads_like(model))
                && queue.stamps() == Stamps::of_model(model)
        };
        self.model_queues.iter().zip(&self.config.models).filter(is_unchanged).map(|(queue, _)| queue.clone()).collect()
    }

    /// Loads the models that are not `kept`. Each has one of the `loaders`, in order.
    pub fn start(&self, kept: &[String], loaders: io::Result<Vec<Loader>>, sessions: &Arc<Sessions>) {
        let new = || self.model_queues.iter().zip(&self.config.models).filter(|(queue, _)| !kept.contains(&queue.name));
        let fail = |queue: &ModelQueue, error: &io::Error| queue.fail(&format!("cannot start a thread: {error}"));
        let loaders = match loaders {
            Ok(loaders) => loaders,
            Err(error) => return new().for_each(|(queue, _)| fail(queue, &error)),
        };
        // All of them first, since one thread opens every model's files.
        for (queue, model) in new() {
            queue.set_stamps(Stamps::of_model(model));
        }
        for ((queue, _), loader) in new().zip(loaders) {
            if let Err(error) = lifecycle::spawn(queue.clone(), loader, sessions.clone()) {
                fail(queue, &error);
            }
        }
    }

    /// How many requests its models can hold between them.
    pub fn capacity(&self) -> usize {
        self.config.models.iter().map(|model| model.parallel + MAX_DISPLACED + model.max_queue).sum()
    }

    pub fn end_trial(&self) {
        for queue in &self.model_queues {
            queue.end_trial();
        }
    }

    pub fn submit(&self, index: usize, job: Arc<Job>) {
        job.post(&self.model_queues[index], &self.config.models[index].defaults);
        self.model_queues[index].submit(job);
    }

    /// Returns when every worker has freed its model.
    pub async fn gone(&self) {
        for queue in &self.model_queues {
            queue.worker.closed().await;
        }
    }
}

fn profile_stamp(config: &Config) -> Option<Stamp> {
    match &config.board.profile.as_ref()?.value {
        ProfileSource::File(path) => Stamp::at(path).ok(),
        ProfileSource::BuiltIn(_) => None,
    }
}

/// Of each model, in order, from its header. One that is not read in time counts as a chat model until it has loaded.
pub fn read_abilities(config: &Config) -> Vec<Abilities> {
    let limit = Instant::now() + HEADERS_LIMIT;
    let answers = Vec::from_iter(config.models.iter().map(|model| {
        let (path, (sender, answer)) = (model.path.clone(), mpsc::channel());
        let _detached = thread::Builder::new().spawn(move || sender.send(Abilities::at(&path)).is_ok());
        answer
    }));
    let wait = |answer: &mpsc::Receiver<_>| answer.recv_timeout(limit.saturating_duration_since(Instant::now()));
    answers.iter().map(|answer| wait(answer).unwrap_or_default()).collect()
}

/// That of a configuration whose models have yet to load.
pub fn first_status(config: &Config, abilities: &[Abilities], board: &Board) -> Status {
    let loading = |(model, abilities): (&config::Model, &Abilities)| ModelStatus {
        name: model.name.clone(),
        kind: abilities.kind,
        state: ModelState::Loading,
        device: model.device.to_string(),
        reason: String::new(),
        context: 0,
        fallback_answers: false,
    };
    let node = config.mqtt.as_ref().and_then(|mqtt| mqtt.node.as_deref());
    Status {
        node: node.unwrap_or(board.default_node_name()).to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        ready: false,
        board: board.profile_name().to_owned(),
        cpus: board.cpus().to_vec(),
        thermal: Thermal::Normal,
        models: config.models.iter().zip(abilities).map(loading).collect(),
    }
}
