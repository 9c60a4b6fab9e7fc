//! The threads of one NPU core. A run blocks the first, and the second syncs a result while the next run goes on.

use std::io;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::super::wire::Channel;
use super::buffer::Buffer;
use super::library::{Context, Library, lock};
use super::protocol::{Binding, Call, ContextKey, Failure, Method, Precision, Reply};

/// A context that runs.
pub struct Multiplier {
    context: Arc<Context>,
    library: Arc<Library>,
    domain: u8,
    key: ContextKey,
    /// A run with an unbound operand stalls for six seconds and resets every core. What a failed bind leaves behind is
    /// not documented, so this context never runs again.
    failed_bind: Mutex<Option<Failure>>,
}

impl Multiplier {
    pub fn new(library: &Arc<Library>, domain: u8, key: ContextKey) -> Result<Self, Failure> {
        let context = Context::create(library, domain, key)?;
        context.set_core(key.cut.core)?;
        Ok(Self { context, library: library.clone(), domain, key, failed_bind: Mutex::default() })
    }

    fn multiply(&self, [a, b, c]: &[Arc<Buffer>; 3], binding: Binding) -> Result<(), Failure> {
        let mut failed_bind = lock(&self.failed_bind);
        if let Some(failure) = &*failed_bind {
            return Err(failure.clone());
        }
        let operands = [a.synced()?, b.synced()?, &c.memory];
        let result = match (binding, self.key.precision) {
            (Binding::NewContext, _) => Self::new(&self.library, self.domain, self.key)?.context.run(operands, binding),
            // Attention rewrites its B, which the manual has in place before it is bound.
            (_, Precision::Half) => self.context.run(operands, Binding::All),
            (_, Precision::Int8) => self.context.run(operands, binding),
        };
        if let Err(failure @ Failure::Call { call: Call::Bind, .. }) = &result {
            *failed_bind = Some(failure.clone());
        }
        result
    }
}

/// One `Submit`, shared by the cores that work on it.
pub struct Job {
    pub ticket: u64,
    pub method: Method,
    pub replies: Arc<Mutex<Channel>>,
    /// The runs still to end.
    pub pending: AtomicUsize,
    pub copied: AtomicU64,
    /// The first failure. The daemon then redoes the whole op, so the rest is skipped.
    pub failure: Mutex<Option<Failure>>,
}

impl Job {
    /// Does some of the job's work in the library, which returns the bytes that it copied.
    pub fn attempt(&self, work: impl FnOnce() -> Result<u64, Failure>) {
        static LIBRARY: Mutex<()> = Mutex::new(());
        let _alone = self.method.is_serial.then(|| lock(&LIBRARY));
        if lock(&self.failure).is_some() {
            return;
        }
        match work() {
            Ok(bytes) => drop(self.copied.fetch_add(bytes, Ordering::Relaxed)),
            Err(failure) => drop(lock(&self.failure).get_or_insert(failure)),
        }
    }

    /// Whoever ends the last run answers, which saves waking another thread.
    fn end_run(&self) {
        if self.pending.fetch_sub(1, Ordering::AcqRel) == 1 {
            let result = lock(&self.failure).take().map_or(Ok(()), Err);
            let reply = Reply::Ran { ticket: self.ticket, copied: self.copied.load(Ordering::Relaxed), result };
            // If the daemon is gone, the main thread is about to learn it too.
            let _ = lock(&self.replies).send(&reply, &[], None);
        }
    }
}

/// One run of a job.
pub struct Step {
    pub job: Arc<Job>,
    pub multiplier: Arc<Multiplier>,
    pub operands: [Arc<Buffer>; 3],
}

impl Step {
    fn run(&self) {
        self.job.attempt(|| self.multiplier.multiply(&self.operands, self.job.method.binding).map(|()| 0));
    }

    fn finish(self) {
        let Self { job, multiplier, operands } = self;
        job.attempt(|| operands[2].take_from_device());
        // Once the daemon has its answer it may close everything, which must then really free these.
        drop((multiplier, operands));
        job.end_run();
    }
}

/// It runs one step at a time, so the driver's timeout never includes a wait in its queue. Dropping it waits for the
/// steps that it has been given.
pub struct Core {
    queue: Option<Sender<Vec<Step>>>,
    threads: Vec<JoinHandle<()>>,
}

impl Core {
    pub fn start(number: usize) -> io::Result<Self> {
        let (queue, queued) = mpsc::channel();
        let (finisher, ended) = mpsc::channel::<Step>();
        let thread = |role: &str| thread::Builder::new().name(format!("core{number}-{role}"));
        let threads = vec![
            thread("run").spawn(move || run_steps(&queued, &finisher))?,
            thread("sync").spawn(move || ended.into_iter().for_each(Step::finish))?,
        ];
        Ok(Self { queue: Some(queue), threads })
    }

    /// If a thread has panicked the steps are lost, and the daemon's deadline deals with that.
    pub fn submit(&self, steps: Vec<Step>) {
        if let Some(queue) = &self.queue {
            let _ = queue.send(steps);
        }
    }
}

/// The last step in the queue is finished here, where that holds up no run and saves a wake-up.
fn run_steps(queued: &Receiver<Vec<Step>>, finisher: &Sender<Step>) {
    for first in queued {
        let mut steps = first.into_iter().chain(queued.try_iter().flatten()).peekable();
        while let Some(step) = steps.next() {
            step.run();
            if steps.peek().is_some() {
                let _ = finisher.send(step);
            } else {
                step.finish();
            }
        }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.queue = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
