//! The thread that loads one model and then answers its requests, one at a time.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{io, thread};

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{error, info};

use super::job::{Job, with_defaults};
use super::lane::Lane;
use super::refusal;
use super::reply::{self, Stopwatch};
use super::sessions::Sessions;
use crate::api::{Completion, Control, Error, ErrorKind, ModelState, ModelStatus, Prompt, Reply};
use crate::config::Device;
use crate::decoder::{DecodeError, Usage};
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

    /// Whether an error of the kind `unavailable` means that it will never answer again.
    fn fails_for_good(&self) -> bool {
        false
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
}

/// Runs on the worker's thread. An error names the file and the cause.
pub type Loader = Box<dyn FnOnce(&Control) -> Result<Loaded, String> + Send>;

/// The thread holds `alive` until it has freed its model.
pub fn spawn(lane: Arc<Lane>, loader: Loader, sessions: Arc<Sessions>, alive: watch::Receiver<()>) -> io::Result<()> {
    let (runtime, loading) = (Handle::current(), lane.begin_loading());
    let work = move || {
        // Deadlines are on the runtime's clock.
        let _clock = runtime.enter();
        if catch_unwind(AssertUnwindSafe(|| serve(&lane, loader, &loading, &sessions))).is_err() {
            lane.fail(&format!("{}: a fault in promptd stopped it", lane.path.display()));
        }
        return_freed_memory();
        drop(alive);
    };
    thread::Builder::new().name("model".into()).stack_size(STACK_BYTES).spawn(work).map(drop)
}

/// glibc keeps what is freed, and the next model's budget would count it as taken.
#[allow(unsafe_code, reason = "process set-up")]
fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

fn serve(lane: &Arc<Lane>, loader: Loader, loading: &Control, sessions: &Sessions) {
    let (name, start) = (&lane.name, Instant::now());
    let Loaded { mut engine, context, degraded, monitor } = match loader(loading) {
        Ok(loaded) => loaded,
        Err(reason) => return lane.fail(&reason),
    };
    info!("model {name} loaded in {} ms, with a context of {context}", start.elapsed().as_millis());
    let shown = lane.clone();
    let show = move |npu: &Condition| shown.open(status(&shown.name, context, degraded.as_deref(), npu));
    match monitor {
        Some(monitor) => monitor.listen(show),
        None => show(&Condition::default()),
    }

    while let Some(job) = lane.wait_for_job() {
        let prompt = with_defaults(sessions.recall(&job), &job.defaults());
        let outcome = catch_unwind(AssertUnwindSafe(|| answer(engine.as_mut(), name, &job, &prompt)));
        let outcome = outcome.unwrap_or_else(|_| {
            job.abort(refusal::internal());
            engine.reset();
            Err(refusal::internal())
        });
        // The message stays out of the log, since a chat template can make it quote the prompt.
        if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Internal) {
            error!("model {name} failed a request with an internal error");
        }
        if engine.fails_for_good() && outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Unavailable) {
            return lane.fail(&format!("{}: {}; reload promptd", lane.path.display(), DecodeError::FileChanged));
        }
        // In this order, a caller who asks again on seeing the answer finds the room that it left.
        lane.release();
        sessions.conclude(&job, outcome);
    }
    lane.while_saving(|| engine.save());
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

fn answer(engine: &mut dyn Engine, model: &str, job: &Job, prompt: &Prompt) -> Result<Reply, Error> {
    if let Some(outcome) = job.outcome_if_moot(model) {
        return outcome;
    }
    let mut times = Stopwatch::new(job.received);
    let generate = if job.stream { Engine::generate } else { Engine::generate_unseen };
    let completion = generate(engine, prompt, &job.control, &mut |text| {
        times.token(Instant::now());
        if job.stream {
            job.outbox.send_text(text);
        }
    });
    // Taken after an error too, or it would be charged to the next request.
    let usage = engine.take_usage();
    Ok(reply::new(model, completion?, usage, times))
}
