//! The threads that run matmuls. A run blocks its thread, so each core needs its own.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use super::super::shared::Shared;
use super::super::wire::Channel;
use super::library::{Buffer, Context, Library, Operand};
use super::protocol::{Binding, Call, Failure, Method, Reply, Run, Station};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Held for all of a step when the method is serial.
static SERIAL: Mutex<()> = Mutex::new(());

fn create_context(library: &Arc<Library>, domain: u8, station: Station) -> Result<Arc<Context>, Failure> {
    let context = Context::create(library, domain, station.rows, station.cut)?;
    context.set_core(station.cut.core)?;
    Ok(context)
}

/// What a [`Station`] is made of.
pub struct Multiplier {
    input: Buffer,
    output: Buffer,
    context: Arc<Context>,
    library: Arc<Library>,
    domain: u8,
    station: Station,
    /// The message and offset that `input` was copied from, so that the weights which share it copy it once.
    holds: Option<(u64, usize)>,
    /// A run with an unbound operand stalls for six seconds and resets every core. What a failed bind leaves behind is
    /// not documented, so this context never runs again.
    failed_bind: Option<Failure>,
}

impl Multiplier {
    pub fn new(library: &Arc<Library>, domain: u8, station: Station) -> Result<Self, Failure> {
        let context = create_context(library, domain, station)?;
        let (input, output) = (context.allocate(Operand::A)?, context.allocate(Operand::C)?);
        Ok(Self { input, output, context, library: library.clone(), domain, station, holds: None, failed_bind: None })
    }

    fn multiply(&mut self, job: &Job, run: Run, piece: &Buffer, core: &Mutex<()>) -> Result<(), Failure> {
        if let Some(failure) = &self.failed_bind {
            return Err(failure.clone());
        }
        let _serial = job.method.is_serial.then(|| lock(&SERIAL));
        let wanted = (job.serial, run.input);
        if self.holds.take() != Some(wanted) {
            self.input.upload(&job.shared, run.input)?;
        }
        self.holds = Some(wanted);
        let context = match job.method.binding {
            Binding::Changed | Binding::All => self.context.clone(),
            Binding::NewContext => create_context(&self.library, self.domain, self.station)?,
        };
        let result = context.run([&self.input, piece, &self.output], job.method.binding, || lock(core));
        if let Err(failure @ Failure::Call { call: Call::Bind, .. }) = &result {
            self.failed_bind = Some(failure.clone());
        }
        result?;
        self.output.download(&job.shared, run.output)
    }
}

/// One `Matmul` message, shared by the cores that work on it.
pub struct Job {
    pub serial: u64,
    pub lane: u8,
    pub method: Method,
    pub shared: Arc<Shared>,
    pub replies: Arc<Mutex<Channel>>,
    /// For each part, the runs still to end.
    pub pending: Mutex<Vec<usize>>,
    /// The first failure. The daemon then redoes the whole op, so the remaining runs are skipped.
    pub failure: Mutex<Option<Failure>>,
}

impl Job {
    /// Whoever ends a part's last run answers for it, which saves waking another thread.
    fn end_run(&self, part: usize) {
        let mut pending = lock(&self.pending);
        pending[part] -= 1;
        if pending[part] == 0 {
            drop(pending);
            let result = lock(&self.failure).clone().map_or(Ok(()), Err);
            // If the daemon is gone, the main thread is about to learn it too.
            let _ = lock(&self.replies).send(&Reply::Part { lane: self.lane, part, result }, &[], None);
        }
    }
}

pub struct Step {
    pub run: Run,
    pub multiplier: Arc<Mutex<Multiplier>>,
    pub piece: Arc<Buffer>,
}

/// A thread that takes steps for one core. Dropping it waits for the steps that it has been given.
pub struct Lane {
    queue: Option<Sender<(Arc<Job>, Vec<Step>)>>,
    thread: Option<JoinHandle<()>>,
}

impl Lane {
    /// The lanes of a core run one at a time under the lock `core`, so that the driver's timeout never includes a wait
    /// in its queue.
    pub fn start(name: String, core: Arc<Mutex<()>>) -> io::Result<Self> {
        let (queue, work) = mpsc::channel::<(Arc<Job>, Vec<Step>)>();
        let thread = thread::Builder::new().name(name).spawn(move || {
            for (job, steps) in work {
                for Step { run, multiplier, piece } in steps {
                    let skip = lock(&job.failure).is_some();
                    if !skip && let Err(failure) = lock(&multiplier).multiply(&job, run, &piece, &core) {
                        lock(&job.failure).get_or_insert(failure);
                    }
                    // Once the daemon has its answer it may close the domain, which must then really free these.
                    drop((multiplier, piece));
                    job.end_run(run.part);
                }
            }
        })?;
        Ok(Self { queue: Some(queue), thread: Some(thread) })
    }

    /// If the thread has panicked the steps are lost, and the daemon's deadline deals with that.
    pub fn submit(&self, job: &Arc<Job>, steps: Vec<Step>) {
        if let Some(queue) = &self.queue {
            let _ = queue.send((job.clone(), steps));
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.queue = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
