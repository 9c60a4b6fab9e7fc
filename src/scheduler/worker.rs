//! Serves one loaded model: keeps its status, steps its batch, and tells when it has to load again.

use std::sync::Arc;

use promptd_npu::{Condition, Monitor};

use super::batch::{Batch, Interrupted};
use super::model_queue::{ModelQueue, Wake};
use super::sessions::Sessions;
use crate::api::{ModelState, ModelStatus};
use crate::config::Device;
use crate::loader::LoadedModel;
use crate::loader::stamps::{POLL, Stamps};

/// Why a model is no longer loaded.
pub enum End {
    Closed,
    /// Its files call for a new load, which its requests wait for.
    Stale,
    Failed(String),
}

pub struct Worker<'a> {
    model_queue: &'a Arc<ModelQueue>,
    sessions: &'a Sessions,
    /// They outlast a load.
    interrupted: Interrupted,
}

/// Keeps an NPU's condition in the status until it is dropped, so that a model which is being freed cannot open the
/// model queue.
struct Subscription(Monitor);

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.listen(|_| ());
    }
}

impl<'a> Worker<'a> {
    pub fn new(model_queue: &'a Arc<ModelQueue>, sessions: &'a Sessions) -> Self {
        Self { model_queue, sessions, interrupted: Interrupted::default() }
    }

    pub fn serve(&mut self, mut model: LoadedModel) -> End {
        self.model_queue.set_info(model.info.clone());
        self.model_queue.set_max_parallel(model.engine.max_parallel());
        let context = model.context;
        let degraded = model.degraded.clone();
        let model_queue = self.model_queue.clone();
        let show = move |npu: &Condition| model_queue.open(status(&model_queue, context, degraded.as_deref(), npu));
        match &model.monitor {
            Some(monitor) => monitor.listen(show),
            None => show(&Condition::default()),
        }
        let subscription = model.monitor.clone().map(Subscription);
        let model_queue = self.model_queue.clone();
        let check = model.suspects.check(&model.files.paths, move |reason| model_queue.mark_stale(reason));

        let end = self.answer_all(&mut model);
        drop(check);
        drop(subscription);
        match end {
            End::Closed => self.model_queue.while_saving(|| model.engine.save()),
            // Now, since freeing an NPU is slow.
            _ => drop(self.model_queue.begin_loading()),
        }
        end
    }

    fn answer_all(&mut self, model: &mut LoadedModel) -> End {
        let mut batch = Batch::new(self.model_queue, self.sessions, &mut self.interrupted);
        let mut refused = Stamps::default();
        loop {
            let refused_paths = if batch.is_empty() { model.engine.refused_paths() } else { Vec::new() };
            self.model_queue.set_max_parallel(model.engine.max_parallel());
            match self.model_queue.wait((!refused_paths.is_empty()).then_some(POLL)) {
                Wake::Closed => {
                    batch.wind_up(model);
                    return End::Closed;
                }
                Wake::Stale => return End::Stale,
                Wake::Step { jobs, is_stale } => {
                    if is_stale {
                        batch.start_no_more();
                    }
                    batch.step(model, &jobs);
                    if batch.is_ready_for_load() {
                        return End::Stale;
                    }
                }
                Wake::Look => {
                    let last = std::mem::replace(&mut refused, Stamps::of(&refused_paths));
                    if last == refused && !self.model_queue.stamps().contains(&refused) {
                        return End::Stale;
                    }
                }
            }
        }
    }
}

fn status(model_queue: &ModelQueue, context: usize, degraded: Option<&str>, npu: &Condition) -> ModelStatus {
    let reasons = degraded.into_iter().chain([npu.reason.as_str()]).filter(|reason| !reason.is_empty());
    ModelStatus {
        name: model_queue.name.clone(),
        kind: model_queue.kind(),
        state: match degraded.is_some() || npu.degraded {
            _ if npu.is_loading => ModelState::Loading,
            _ if npu.is_down => ModelState::Failed,
            true => ModelState::Degraded,
            false => ModelState::Ready,
        },
        device: npu.device.clone().unwrap_or_else(|| Device::Cpu.to_string()),
        reason: reasons.collect::<Vec<_>>().join("; "),
        context: npu.context.unwrap_or(context),
        fallback_answers: npu.fallback_answers,
    }
}
