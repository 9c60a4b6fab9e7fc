//! Which model gets a request.

use super::model_set::ModelSet;
use super::refusal;
use crate::api::{Error, ModelKind, Task};
use crate::loader::has_vision;

/// What a request needs of its model.
#[derive(Clone, Copy, Default)]
pub struct Need<'a> {
    pub kind: ModelKind,
    pub vision: bool,
    pub language: Option<&'a str>,
}

impl<'a> Need<'a> {
    pub fn of(task: &'a Task) -> Self {
        let language = if let Task::Transcription(task) = task { task.language.as_deref() } else { None };
        Self { kind: task.kind(), vision: task.has_images(), language }
    }
}

impl ModelSet {
    /// The place of the model that answers to `name`.
    pub fn find(&self, name: &str) -> Result<usize, Error> {
        let models = &self.config.models;
        models.iter().position(|model| model.is_named(name)).ok_or_else(|| match &models[..] {
            [] => refusal::no_model(&self.config.path),
            _ => refusal::unknown_model(name, &Vec::from_iter(models.iter().map(|model| model.name.as_str()))),
        })
    }

    /// The place of the model for a request.
    pub fn route(&self, name: Option<&str>, need: Need<'_>) -> Result<usize, Error> {
        let Some(name) = name else {
            return self.best_for(need).ok_or_else(|| match &self.config.models[..] {
                [] if need.kind == ModelKind::Chat => refusal::no_model(&self.config.path),
                _ => refusal::no_model_of(need.kind),
            });
        };
        let found = self.find(name)?;
        let queue = &self.model_queues[found];
        // The kind of a file that cannot be read is only a guess, and its failure says more.
        if queue.kind() == need.kind || queue.has_failed() {
            return Ok(found);
        }
        let right = self.best_for(need).map(|index| self.model_queues[index].name.as_str());
        Err(refusal::wrong_kind(&queue.name, queue.kind(), need.kind, right))
    }

    /// The default of its kind. But for vision or a language, it is the first that has that and has not failed,
    /// starting with the default.
    fn best_for(&self, need: Need<'_>) -> Option<usize> {
        let order = self.config.order_for(need.kind).filter(|&index| self.model_queues[index].kind() == need.kind);
        let order = Vec::from_iter(order);
        let distance = |index: usize| match need {
            Need { vision: true, .. } => has_vision(&self.config.models[index]).then_some(0),
            Need { language, .. } => self.model_queues[index].abilities().distance_to(language?),
        };
        let able =
            order.iter().filter_map(|&index| Some((self.model_queues[index].has_failed(), distance(index)?, index)));
        able.min_by_key(|&(has_failed, distance, _)| (has_failed, distance))
            .map(|(.., index)| index)
            .or(order.first().copied())
    }
}
