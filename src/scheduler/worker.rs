//! Answers the requests of one loaded model, one at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use promptd_engine::Work;
use promptd_model::DecodeError;
use promptd_npu::{Condition, Monitor};
use tracing::{error, warn};

use super::job::{Job, with_defaults};
use super::model_queue::{ModelQueue, Wake};
use super::replay::Transcript;
use super::sessions::Sessions;
use super::{refusal, reply};
use crate::api::{Chunk, Error, ErrorKind, ModelState, ModelStatus, Reply, Task};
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
    /// The job under which the files changed. It gets one more run.
    interrupted: Option<(Weak<Job>, Transcript)>,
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
        Self { model_queue, sessions, interrupted: None }
    }

    pub fn serve(&mut self, mut model: LoadedModel) -> End {
        self.model_queue.set_info(model.info.clone());
        let context = model.context;
        let degraded = model.degraded.clone();
        let model_queue = self.model_queue.clone();
        let show =
            move |npu: &Condition| model_queue.open(status(&model_queue.name, context, degraded.as_deref(), npu));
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
        let mut refused = Stamps::default();
        loop {
            let refused_paths = model.engine.refused_paths();
            match self.model_queue.wait((!refused_paths.is_empty()).then_some(POLL)) {
                Wake::Closed => return End::Closed,
                Wake::Stale => return End::Stale,
                Wake::Job(job) => {
                    if !(model.files.are_intact() && self.run(model, &job)) {
                        warn!("model {} is loading again, as {}", self.model_queue.name, DecodeError::FileChanged);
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

    /// Returns false, with the job still open, if the files changed under its first run.
    fn run(&mut self, model: &mut LoadedModel, job: &Arc<Job>) -> bool {
        let name = &self.model_queue.name;
        let earlier = self.interrupted.take().filter(|(earlier, _)| earlier.as_ptr() == Arc::as_ptr(job));
        let is_replay = earlier.is_some();
        let mut transcript = earlier.map_or_else(Transcript::new, |(_, transcript)| transcript);
        let task = self.task_of(job, transcript.seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| answer(model, name, job, task, &mut transcript)));
        let mut outcome = outcome.unwrap_or_else(|_| {
            job.abort(refusal::internal());
            model.engine.reset();
            Err(refusal::internal())
        });
        if outcome.is_err() && !model.files.are_intact() {
            if !is_replay {
                transcript.rewind();
                self.interrupted = Some((Arc::downgrade(job), transcript));
                return false;
            }
            outcome = Err(refusal::changed(name));
        }
        // The message stays out of the log, since a chat template can make it quote the prompt.
        if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Internal) {
            error!("model {name} failed a request with an internal error");
        }
        // In this order, a caller who asks again on seeing the answer finds the room that it left.
        self.model_queue.release();
        self.sessions.conclude(job, outcome);
        true
    }

    /// A stream gets a `seed`, so that it can be replayed.
    fn task_of(&self, job: &Job, seed: u64) -> Task {
        match &job.task {
            Task::Chat(prompt) => {
                let mut prompt = with_defaults(self.sessions.recall(job, prompt), &job.defaults());
                if job.stream {
                    prompt.options.seed.get_or_insert(seed);
                }
                Task::Chat(prompt)
            }
        }
    }
}

fn status(name: &str, context: usize, degraded: Option<&str>, npu: &Condition) -> ModelStatus {
    let reasons = degraded.into_iter().chain([npu.reason.as_str()]).filter(|reason| !reason.is_empty());
    ModelStatus {
        name: name.to_owned(),
        state: match degraded.is_some() || npu.degraded {
            _ if npu.is_down => ModelState::Failed,
            true => ModelState::Degraded,
            false => ModelState::Ready,
        },
        device: npu.device.clone().unwrap_or_else(|| Device::Cpu.to_string()),
        reason: reasons.collect::<Vec<_>>().join("; "),
        context: npu.context.unwrap_or(context),
    }
}

fn answer(
    model: &mut LoadedModel,
    name: &str,
    job: &Job,
    task: Task,
    transcript: &mut Transcript,
) -> Result<Reply, Error> {
    if let Some(outcome) = job.outcome_if_moot(name) {
        return outcome;
    }
    let work = Work { task: Arc::new(task), cancel: job.cancel.clone(), is_streamed: job.stream };
    let mut finished = model.engine.run(work, &mut |chunk| {
        if job.stream {
            match transcript.advance(if job.streams_details { chunk } else { Chunk::text(chunk.text) }) {
                Some(new) => job.outbox.send(new),
                None => job.abort(refusal::changed(name)),
            }
        }
    })?;
    if !transcript.has_caught_up() && !job.cancel.is_cancelled() {
        return Err(refusal::changed(name));
    }
    finished.usage.fallback |= model.is_displaced;
    Ok(reply::new(name, finished, job.received))
}
