//! Answers the requests of one loaded model, one at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use tracing::{error, warn};

use super::integrity::Suspects;
use super::job::{Job, with_defaults};
use super::lane::{Lane, Wake};
use super::refusal;
use super::replay::Transcript;
use super::reply;
use super::sessions::Sessions;
use super::stamps::{POLL, Stamps};
use crate::api::{Completion, Control, Error, ErrorKind, ModelState, ModelStatus, Prompt, Reply};
use crate::config::Device;
use crate::decoder::{DecodeError, Usage};
use crate::format::gguf::Bytes;
use crate::npu::{Condition, Monitor};

/// As much as the main thread has, since chat templates recurse.
pub const STACK_BYTES: usize = 8 << 20;

/// What a worker needs of a model.
pub trait Engine {
    /// Calls `on_token` for each token, with the text that it released.
    fn generate(
        &mut self,
        prompt: &Prompt,
        control: &Control,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<Completion, Error>;

    /// The same for a caller who sees no text before the end, which leaves an engine free to start again.
    fn generate_unseen(
        &mut self,
        prompt: &Prompt,
        control: &Control,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<Completion, Error> {
        self.generate(prompt, control, on_token)
    }

    fn take_usage(&mut self) -> Usage;

    /// Forgets all state, which a panic may have left half changed.
    fn reset(&mut self);

    /// The configured paths that it does without, because of what their files hold.
    fn refused_paths(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Writes the prompts that it has cached to the disk, as it is about to be unloaded.
    fn save(&mut self) {}
}

/// A model that has been loaded and warmed.
pub struct Loaded {
    pub engine: Box<dyn Engine>,
    pub context: usize,
    /// Why it is not running as configured, if it is not.
    pub degraded: Option<String>,
    /// How it stands with its NPU, if it has one.
    pub monitor: Option<Monitor>,
    pub files: Files,
    /// Where to note damage to them.
    pub suspects: Suspects,
}

/// What a model runs from.
#[derive(Clone, Default)]
pub struct Files {
    /// As they are configured.
    pub paths: Vec<PathBuf>,
    pub maps: Vec<Bytes>,
}

impl Files {
    fn are_intact(&self) -> bool {
        self.maps.iter().all(Bytes::is_intact)
    }
}

/// Runs on the worker's thread, for each load. An error names the file and the cause.
pub type Loader = Box<dyn FnMut(&Control) -> Result<Loaded, String> + Send>;

/// Why a model is no longer loaded.
pub enum End {
    Closed,
    /// Its files call for a new load, which its requests wait for.
    Stale,
    Failed(String),
}

pub struct Worker<'a> {
    lane: &'a Arc<Lane>,
    sessions: &'a Sessions,
    /// The job under which the files changed. It gets one more run.
    interrupted: Option<(Weak<Job>, Transcript)>,
}

/// Keeps an NPU's condition in the status until it is dropped, so that a model which is being freed cannot open the lane.
struct Subscription(Monitor);

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.listen(|_| ());
    }
}

impl<'a> Worker<'a> {
    pub fn new(lane: &'a Arc<Lane>, sessions: &'a Sessions) -> Self {
        Self { lane, sessions, interrupted: None }
    }

    pub fn serve(&mut self, loaded: Loaded) -> End {
        let Loaded { mut engine, context, degraded, monitor, files, suspects } = loaded;
        let lane = self.lane.clone();
        let show = move |npu: &Condition| lane.open(status(&lane.name, context, degraded.as_deref(), npu));
        match &monitor {
            Some(monitor) => monitor.listen(show),
            None => show(&Condition::default()),
        }
        let subscription = monitor.map(Subscription);
        let lane = self.lane.clone();
        let check = suspects.check(&files.paths, move |reason| lane.mark_stale(reason));

        let end = self.answer_all(engine.as_mut(), &files);
        drop(check);
        drop(subscription);
        match end {
            End::Closed => self.lane.while_saving(|| engine.save()),
            // Now, since freeing an NPU is slow.
            _ => drop(self.lane.begin_loading()),
        }
        end
    }

    fn answer_all(&mut self, engine: &mut dyn Engine, files: &Files) -> End {
        let mut refused = Stamps::default();
        loop {
            let refused_paths = engine.refused_paths();
            match self.lane.wait((!refused_paths.is_empty()).then_some(POLL)) {
                Wake::Closed => return End::Closed,
                Wake::Stale => return End::Stale,
                Wake::Job(job) => {
                    if !(files.are_intact() && self.run(engine, files, &job)) {
                        warn!("model {} is loading again, as {}", self.lane.name, DecodeError::FileChanged);
                        return End::Stale;
                    }
                }
                Wake::Look => {
                    let last = std::mem::replace(&mut refused, Stamps::of(&refused_paths));
                    if last == refused && !self.lane.stamps().contains(&refused) {
                        return End::Stale;
                    }
                }
            }
        }
    }

    /// Returns false, with the job still open, if the files changed under its first run.
    fn run(&mut self, engine: &mut dyn Engine, files: &Files, job: &Arc<Job>) -> bool {
        let name = &self.lane.name;
        let earlier = self.interrupted.take().filter(|(earlier, _)| earlier.as_ptr() == Arc::as_ptr(job));
        let is_replay = earlier.is_some();
        let mut transcript = earlier.map_or_else(Transcript::new, |(_, transcript)| transcript);
        let mut prompt = with_defaults(self.sessions.recall(job), &job.defaults());
        if job.stream {
            prompt.options.seed.get_or_insert(transcript.seed);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| answer(engine, name, job, &prompt, &mut transcript)));
        let mut outcome = outcome.unwrap_or_else(|_| {
            job.abort(refusal::internal());
            engine.reset();
            Err(refusal::internal())
        });
        if outcome.is_err() && !files.are_intact() {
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
        self.lane.release();
        self.sessions.conclude(job, outcome);
        true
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
    engine: &mut dyn Engine,
    model: &str,
    job: &Job,
    prompt: &Prompt,
    transcript: &mut Transcript,
) -> Result<Reply, Error> {
    if let Some(outcome) = job.outcome_if_moot(model) {
        return outcome;
    }
    let generate = if job.stream { Engine::generate } else { Engine::generate_unseen };
    let completion = generate(engine, prompt, &job.control, &mut |text| {
        if job.stream {
            match transcript.advance(text) {
                Some(new) => job.outbox.send_text(new),
                None => job.abort(refusal::changed(model)),
            }
        }
    });
    // Taken after an error too, or it would be charged to the next request.
    let usage = engine.take_usage();
    let completion = completion?;
    if !transcript.has_caught_up() && !job.control.is_cancelled() {
        return Err(refusal::changed(model));
    }
    Ok(reply::new(model, completion, usage, job.received))
}
