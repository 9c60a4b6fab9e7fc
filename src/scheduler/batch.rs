//! A worker's running sequences: starts one for each admitted job, steps them together, and ends their jobs.
//!
//! A job whose run is lost through no fault of its own is run once more, as a [`replay`](super::replay).

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use promptd_engine::{Progress, Sequence, Stage, Work};
use promptd_model::DecodeError;
use tracing::{error, warn};

use super::job::Job;
use super::model_queue::ModelQueue;
use super::replay::Transcript;
use super::sessions::Sessions;
use super::{refusal, reply};
use crate::api::{Chunk, Error, ErrorKind, Reply};
use crate::loader::LoadedModel;

/// The jobs that are to be run again, by their serials.
#[derive(Default)]
pub struct Interrupted(HashMap<u64, (Interruption, Transcript)>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Interruption {
    FilesChanged,
    /// A step that it shared with others panicked, so it runs again with no company.
    Panic,
}

struct Run {
    job: Arc<Job>,
    sequence: Box<dyn Sequence>,
    transcript: Transcript,
    /// What ended its first run, if this is the second.
    interruption: Option<Interruption>,
}

pub struct Batch<'a> {
    model_queue: &'a ModelQueue,
    sessions: &'a Sessions,
    interrupted: &'a mut Interrupted,
    runs: Vec<Run>,
    /// The model has to load again, once these runs have ended.
    is_stale: bool,
}

impl<'a> Batch<'a> {
    pub fn new(model_queue: &'a ModelQueue, sessions: &'a Sessions, interrupted: &'a mut Interrupted) -> Self {
        Self { model_queue, sessions, interrupted, runs: Vec::new(), is_stale: false }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn start_no_more(&mut self) {
        self.is_stale = true;
    }

    pub fn is_ready_for_load(&self) -> bool {
        self.is_stale && self.runs.is_empty()
    }

    /// `jobs` are all that have been admitted, in order of precedence.
    pub fn step(&mut self, model: &mut LoadedModel, jobs: &[Arc<Job>]) {
        self.interrupted.0.retain(|serial, _| jobs.iter().any(|job| job.serial == *serial));
        let mut is_any_kept_out = false;
        for job in jobs {
            if !job.cancel.is_preempted() && !self.runs.iter().any(|run| Arc::ptr_eq(&run.job, job)) {
                is_any_kept_out |= !self.start(model, job);
            }
        }
        self.runs.sort_by_key(|run| jobs.iter().position(|job| Arc::ptr_eq(&run.job, job)));
        // Or it could stand still for a job that waits for it to end.
        if let Some(first) = self.runs.first().filter(|_| is_any_kept_out) {
            first.job.cancel.set_preempted(false);
        }
        self.advance(model);

        let mut due = self.runs.iter().filter(|run| !run.job.cancel.is_preempted()).peekable();
        if due.peek().is_some() && due.all(|run| run.sequence.lacks_memory()) {
            self.model_queue.forgo_turn();
        }
    }

    /// Lets the runs of jobs that have all been ended leave their prompts in the cache.
    pub fn wind_up(&mut self, model: &mut LoadedModel) {
        while !self.runs.is_empty() {
            self.runs.iter().for_each(|run| run.job.cancel.set_preempted(false));
            self.advance(model);
        }
    }

    /// Returns false if the job has to wait until the present runs have ended.
    fn start(&mut self, model: &mut LoadedModel, job: &Arc<Job>) -> bool {
        let interruption = self.interrupted.0.get(&job.serial).map(|(interruption, _)| *interruption);
        let mut interruptions = self.runs.iter().map(|run| run.interruption).chain([interruption]);
        let wants_no_company = !self.runs.is_empty() && interruptions.any(|it| it == Some(Interruption::Panic));
        if !job.cancel.is_cancelled() && (self.has_gone_stale(model) || wants_no_company) {
            return false;
        }
        if !job.check_caller() {
            return true;
        }
        if let Some(outcome) = job.outcome_if_moot(&self.model_queue.name) {
            self.conclude(job, outcome);
            return true;
        }
        // Its file may have been replaced by another kind's since the job was queued.
        if job.task.kind() != model.kind() {
            self.conclude(job, Err(refusal::wrong_kind(&self.model_queue.name, model.kind(), job.task.kind(), None)));
            return true;
        }
        let transcript = self.interrupted.0.remove(&job.serial).map_or_else(Transcript::new, |(_, earlier)| earlier);
        // A stream gets a seed, so that it can be replayed.
        let task = self.sessions.task_of(job, job.stream.then_some(transcript.seed));
        let work = Work { task: Arc::new(task), cancel: job.cancel.clone(), is_streamed: job.stream };
        match catch_unwind(AssertUnwindSafe(|| model.engine.start(work))) {
            Ok(sequence) => self.runs.push(Run { job: job.clone(), sequence, transcript, interruption }),
            Err(_) => self.fail_after_panic(model, job),
        }
        self.collect(model);
        true
    }

    fn advance(&mut self, model: &mut LoadedModel) {
        if self.runs.is_empty() {
            return;
        }
        self.runs.iter().for_each(Run::show_progress);
        let mut sequences = Vec::from_iter(self.runs.iter_mut().map(|run| &mut *run.sequence));
        if catch_unwind(AssertUnwindSafe(|| model.engine.step(&mut sequences))).is_ok() {
            return self.collect(model);
        }
        let runs = std::mem::take(&mut self.runs);
        if let [culprit] = &runs[..] {
            return self.fail_after_panic(model, &culprit.job);
        }
        for Run { job, transcript, .. } in runs {
            self.interrupt(&job, Interruption::Panic, transcript);
        }
        model.engine.reset();
    }

    /// Passes on the chunks that are ready, and ends the runs that have finished.
    fn collect(&mut self, model: &mut LoadedModel) {
        for run in &mut self.runs {
            run.send_chunks(&self.model_queue.name);
        }
        for run in Vec::from_iter(self.runs.extract_if(.., |run| run.sequence.is_finished())) {
            self.finish(model, run);
        }
    }

    fn finish(&mut self, model: &mut LoadedModel, run: Run) {
        let Run { job, sequence, transcript, interruption } = run;
        let name = &self.model_queue.name;
        let Ok(finished) = catch_unwind(AssertUnwindSafe(|| model.engine.finish(sequence))) else {
            return self.fail_after_panic(model, &job);
        };
        let mut outcome = finished.and_then(|mut finished| {
            if !transcript.has_caught_up() && !job.cancel.is_cancelled() {
                return Err(contradiction(interruption, name));
            }
            finished.usage.fallback |= model.is_displaced;
            Ok(reply::new(name, finished, job.received))
        });
        if outcome.is_err() && !model.files.are_intact() {
            self.has_gone_stale(model);
            if interruption != Some(Interruption::FilesChanged) {
                return self.interrupt(&job, Interruption::FilesChanged, transcript);
            }
            outcome = Err(refusal::changed(name));
        }
        self.conclude(&job, outcome);
    }

    fn has_gone_stale(&mut self, model: &LoadedModel) -> bool {
        if !self.is_stale && !model.files.are_intact() {
            warn!("model {} is loading again, as {}", self.model_queue.name, DecodeError::FileChanged);
            self.is_stale = true;
        }
        self.is_stale
    }

    fn interrupt(&mut self, job: &Job, interruption: Interruption, mut transcript: Transcript) {
        transcript.rewind();
        self.interrupted.0.insert(job.serial, (interruption, transcript));
    }

    fn fail_after_panic(&mut self, model: &mut LoadedModel, job: &Arc<Job>) {
        job.abort(refusal::internal());
        model.engine.reset();
        self.conclude(job, Err(refusal::internal()));
    }

    fn conclude(&self, job: &Arc<Job>, outcome: Result<Reply, Error>) {
        // The message stays out of the log, since a chat template can make it quote the prompt.
        if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Internal) {
            error!("model {} failed a request with an internal error", self.model_queue.name);
        }
        // In this order, a caller who asks again on seeing the answer finds the room that it left.
        self.model_queue.release(job);
        self.sessions.conclude(job, outcome);
    }
}

impl Run {
    fn show_progress(&self) {
        let progress = self.sequence.progress();
        let is_paused = self.job.cancel.is_preempted() || self.sequence.lacks_memory();
        self.job.outbox.entry.advance(if is_paused { Progress { stage: Stage::Paused, ..progress } } else { progress });
    }

    fn send_chunks(&mut self, model: &str) {
        let job = &self.job;
        while let Some(chunk) = self.sequence.next_chunk() {
            if job.stream {
                match self.transcript.advance(if job.streams_details { chunk } else { Chunk::text(chunk.text) }) {
                    Some(new) => job.outbox.send(new),
                    None => job.abort(contradiction(self.interruption, model)),
                }
            }
        }
    }
}

/// For a second run that does not repeat what the first one sent.
fn contradiction(interruption: Option<Interruption>, model: &str) -> Error {
    if interruption == Some(Interruption::Panic) { refusal::internal() } else { refusal::changed(model) }
}
