//! Hot reload with rollback: changes the configuration under running requests.
//!
//! The old models answer all that they have accepted, and are freed before the new ones load, since a board has room
//! for only one set. Requests that arrive meanwhile wait, and go to whichever set ends up in service.

use std::mem;
use std::sync::Arc;

use promptd_board::{Board, BoardError};
use tracing::info;

use super::model_set::{ModelSet, first_status};
use super::{Scheduler, lock, refusal};
use crate::api::{ModelState, ModelStatus, Status};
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
        if !before.iter().any(has_failed)
            && let Some(same) = old.retuned(config)
        {
            *lock(&self.0.current) = Arc::new(same);
            let node = first_status(config, &board).node;
            self.0.signals.reconfigure(config.default_model, |status| status.node = node);
            self.0.heat.use_thermometer(board.thermometer());
            return Ok(());
        }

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
            failure => failure.or(after.get(config.default_model).filter(|model| has_failed(model))),
        };
        new.end_trial();
        failure.map_or(Ok(()), |failure| Err(ReloadError::Failed(failure.clone())))
    }

    /// Returns the new model set, on trial, once its models have begun to load.
    async fn replace(&self, config: &Config, board: &Board) -> Arc<ModelSet> {
        let shared = &self.0;
        let new = Arc::new(ModelSet::new(config, &shared.signals));
        let old = mem::replace(&mut *lock(&shared.current), new.clone());
        *lock(&shared.leaving) = Some(old.clone());
        for queue in &old.model_queues {
            for job in queue.retire() {
                let needs_vision = self.needs_vision(&job.task, job.session.as_ref().map(|hold| &*hold.name));
                match new.route(job.model.as_deref(), needs_vision) {
                    Ok(index) => new.submit(index, job),
                    Err(_) => job.abort(refusal::withdrawn(&queue.name)),
                }
            }
        }
        shared.signals.reconfigure(config.default_model, |status| {
            *status = Status { thermal: status.thermal, ..first_status(config, board) };
        });
        shared.heat.use_thermometer(board.thermometer());
        info!("unloading the models, once they have answered the requests that they have");
        old.gone().await;
        *lock(&shared.leaving) = None;

        // Only now does the memory that they held count as free.
        let board = Board::probe(&config.board).unwrap_or_else(|_| board.clone());
        match (shared.source)(config, &board) {
            Ok(loaders) => new.start(loaders, &shared.sessions),
            Err(error) => {
                for queue in &new.model_queues {
                    queue.fail(&format!("cannot start a thread: {error}"));
                }
            }
        }
        new
    }

    async fn settled(&self) -> Vec<ModelStatus> {
        let mut status = self.status();
        let settled = status.wait_for(|status| !status.is_loading());
        settled.await.map(|status| status.models.clone()).unwrap_or_default()
    }
}

/// A failure that a reload has brought. Each side is the models and the place of the default one.
///
/// A model that was broken already must not stand in the way of every other change, unless it takes the place of a
/// default that worked.
fn regression<'a>(before: (&[ModelStatus], usize), after: (&'a [ModelStatus], usize)) -> Option<&'a ModelStatus> {
    let (old, old_default) = before;
    let (new, new_default) = after;
    let default_worked = old.get(old_default).is_some_and(|model| !has_failed(model));
    let default = new.get(new_default).filter(|model| default_worked && has_failed(model));
    default.or_else(|| new.iter().find(|model| has_failed(model) && !has_failed_in(old, model)))
}

fn has_failed_in(models: &[ModelStatus], model: &ModelStatus) -> bool {
    models.iter().any(|other| other.name == model.name && has_failed(other))
}

fn has_failed(model: &ModelStatus) -> bool {
    model.state == ModelState::Failed
}
