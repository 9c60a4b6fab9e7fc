//! Hot reload with rollback: changes the configuration under running requests.
//!
//! A model that has not changed goes on serving. The others answer all that they have accepted, and are freed before
//! the new ones load, since a board has room for only one set. Requests for those wait meanwhile, unless they are
//! urgent, and go to whichever set ends up in service.

use std::sync::Arc;
use std::{mem, thread};

use promptd_board::{Board, BoardError};
use tokio::sync::oneshot;
use tracing::info;

use super::model_queue::ModelQueue;
use super::model_set::{ModelSet, first_status, read_abilities};
use super::{Scheduler, lock, refusal};
use crate::api::{ModelState, ModelStatus, Status, default_among};
use crate::config::Config;

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error(transparent)]
    Board(#[from] BoardError),
    #[error("{} did not load, so the earlier configuration is back: {}", .0.name, .0.reason)]
    Undone(ModelStatus),
    /// Going back did not help, since its files have changed too.
    #[error("{} did not load, and fails under the earlier configuration too, which is back: {}", .0.name, .0.reason)]
    Lost(ModelStatus),
    /// Going back would not help, so the new configuration stays.
    #[error("{} did not load: {}", .0.name, .0.reason)]
    Failed(ModelStatus),
}

impl Scheduler {
    /// Returns when the models have loaded. One call must end before the next begins.
    pub async fn reload(&self, config: &Config) -> Result<(), ReloadError> {
        let board = Board::probe(&config.board)?;
        // A load that is under way decides what there is to go back to.
        let old = self.0.current();
        let before = self.settled().await;
        let new = self.replace(config, &board).await;
        let after = self.settled().await;
        let could_go_back = !old.config.loads_like(config) || old.config.default_model != config.default_model;
        let failure = match regression((&before, old.config.default_model), (&after, config.default_model)) {
            Some(failure) if could_go_back && !before.iter().all(has_failed) => {
                let board = Board::probe(&old.config.board).unwrap_or(board);
                self.replace(&old.config, &board).await.end_trial();
                let is_lost = has_failed_in(&self.settled().await, failure) && !has_failed_in(&before, failure);
                let failure = failure.clone();
                return Err(if is_lost { ReloadError::Lost(failure) } else { ReloadError::Undone(failure) });
            }
            failure => failure.or(default_among(&after, config.default_model).filter(|model| has_failed(model))),
        };
        new.end_trial();
        failure.map_or(Ok(()), |failure| Err(ReloadError::Failed(failure.clone())))
    }

    /// Returns the new model set once its new models, which are on trial, have begun to load.
    async fn replace(&self, config: &Config, board: &Board) -> Arc<ModelSet> {
        let shared = &self.0;
        let read = config.clone();
        let abilities = in_background(move || read_abilities(&read)).await.unwrap_or_else(|| read_abilities(config));
        let kept = self.models_to_keep(config).await;
        let kept_names = names(&kept);
        let new = Arc::new(ModelSet::new(config, &abilities, &kept, &shared.signals));
        let old = mem::replace(&mut *lock(&shared.current), new.clone());
        *lock(&shared.leaving) = Some(old.clone());
        let leaving = Vec::from_iter(old.model_queues.iter().filter(|queue| !kept_names.contains(&queue.name)));
        for queue in &leaving {
            for job in queue.drain() {
                let need = self.need_of(&job.task, job.session.as_ref().map(|hold| &*hold.name));
                match new.route(job.model.as_deref(), need) {
                    Ok(index) => new.submit(index, job),
                    Err(_) => job.abort(refusal::withdrawn(&queue.name)),
                }
            }
        }
        shared.signals.reconfigure(config.default_model, |status| {
            let fresh =
                Status { ready: status.ready, thermal: status.thermal, ..first_status(config, &abilities, board) };
            let shown = mem::replace(status, fresh).models.into_iter().filter(|it| kept_names.contains(&it.name));
            for model in shown {
                status.models.iter_mut().filter(|it| it.name == model.name).for_each(|it| it.clone_from(&model));
            }
        });
        shared.heat.use_thermometer(board.thermometer());
        self.unload(&leaving).await;
        *lock(&shared.leaving) = None;

        // Only now does the memory that they held count as free.
        let board = if kept.is_empty() { Board::probe(&config.board).unwrap_or(board.clone()) } else { board.clone() };
        if kept.is_empty() {
            lock(&shared.board).clone_from(&board);
        }
        new.start(&kept_names, shared.source.loaders(config, &board, &kept_names), &shared.sessions);
        new
    }

    /// Those that have not changed, work, and would get the same context and device after a restart.
    async fn models_to_keep(&self, config: &Config) -> Vec<Arc<ModelQueue>> {
        let current = self.0.current();
        let shown = self.0.signals.status.borrow().models.clone();
        let mut unchanged = current.unchanged_in(config);
        unchanged.retain(|queue| !shown.iter().any(|model| model.name == queue.name && has_failed(model)));
        if unchanged.is_empty() || (unchanged.len() == config.models.len() && current.config.loads_like(config)) {
            return unchanged;
        }
        let (source, config, names) = (self.0.source.clone(), config.clone(), names(&unchanged));
        let undisturbed = in_background(move || source.undisturbed(&config, names)).await.unwrap_or_default();
        unchanged.retain(|queue| undisturbed.contains(&queue.name));
        unchanged
    }

    /// All of them stay until the last has drained, so that each can answer what is urgent meanwhile.
    async fn unload(&self, leaving: &[&Arc<ModelQueue>]) {
        if leaving.is_empty() {
            return;
        }
        let names = Vec::from_iter(leaving.iter().map(|queue| queue.name.as_str())).join(", ");
        info!("unloading {names}, once the requests that came before the reload have been answered");
        let mut changes = self.queues();
        while leaving.iter().any(|queue| queue.lowest_priority().is_some()) && changes.changed().await.is_ok() {}
        leaving.iter().for_each(|queue| queue.retire());
        for queue in leaving {
            queue.worker.closed().await;
        }
    }

    /// A model whose fallback answers is not waited for, since its requests would wait too.
    async fn settled(&self) -> Vec<ModelStatus> {
        let mut status = self.status();
        let settled =
            status.wait_for(|status| status.models.iter().all(|model| model.can_answer() || has_failed(model)));
        settled.await.map(|status| status.models.clone()).unwrap_or_default()
    }
}

/// For reading the models' headers, which must not hold up the transports. `None` if no thread can be started.
async fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, answer) = oneshot::channel();
    let _detached = thread::Builder::new().spawn(move || sender.send(work()).is_ok());
    answer.await.ok()
}

fn names(queues: &[Arc<ModelQueue>]) -> Vec<String> {
    queues.iter().map(|queue| queue.name.clone()).collect()
}

/// A failure that a reload has brought. Each side is the models and the place of the default one.
///
/// A model that was broken already must not stand in the way of every other change, unless it takes the place of a
/// default that worked.
fn regression<'a>(before: (&[ModelStatus], usize), after: (&'a [ModelStatus], usize)) -> Option<&'a ModelStatus> {
    let (old, old_default) = before;
    let (new, new_default) = after;
    let default_worked = default_among(old, old_default).is_some_and(|model| !has_failed(model));
    let default = default_among(new, new_default).filter(|model| default_worked && has_failed(model));
    default.or_else(|| new.iter().find(|model| has_failed(model) && !has_failed_in(old, model)))
}

fn has_failed_in(models: &[ModelStatus], model: &ModelStatus) -> bool {
    models.iter().any(|other| other.name == model.name && has_failed(other))
}

fn has_failed(model: &ModelStatus) -> bool {
    model.state == ModelState::Failed
}
