//! The pinned worker threads, and how one job is spread over them by work stealing.
//!
//! A job waits only for the threads that joined it. One that is asleep, or whose core is busy with another program,
//! costs its share of the work and no more.
#![allow(unsafe_code, reason = "lends a borrowed job to threads that outlive it")]

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use promptd_util::lock;

use super::affinity::{Pinned, pin};

/// Longer than the serial work between two jobs of a token, and far shorter than a wait for an NPU.
const SPIN: Duration = Duration::from_micros(100);

/// Address space only: a thread pays for the pages that its kernels touch.
const SCRATCH_BYTES: usize = 4 << 20;

/// `Shared::state` holds the job's number above this bit, and the count of threads inside the job below it.
const OPEN: u64 = 1 << 16;
const INSIDE: u64 = OPEN - 1;
const NEXT_JOB: u64 = OPEN << 1;

pub struct Scratch(MmapMut);

impl Scratch {
    pub fn floats(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

type Task<'a> = dyn Fn(usize, &mut Scratch) + Sync + 'a;

struct Job<'a> {
    task: &'a Task<'a>,
    tasks: usize,
    caller: Thread,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// How many tasks of one thread's run have been taken. Alone in its cache line, as it is written for every task.
#[derive(Default)]
#[repr(align(128))]
struct Taken(AtomicUsize);

struct Shared {
    state: AtomicU64,
    /// A `Job`, valid for whoever is counted inside `state`.
    job: AtomicPtr<()>,
    taken: Vec<Taken>,
    stop: AtomicBool,
}

pub struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    first_cpu: usize,
    /// The caller's scratch. Holding it also keeps jobs one at a time.
    caller: Mutex<Scratch>,
}

impl Workers {
    pub fn start(cpus: &[usize]) -> io::Result<Self> {
        let (&first_cpu, others) = cpus.split_first().ok_or_else(|| io::Error::other("no CPU to run on"))?;
        let shared = Arc::new(Shared {
            state: AtomicU64::new(0),
            job: AtomicPtr::default(),
            taken: cpus.iter().map(|_| Taken::default()).collect(),
            stop: AtomicBool::new(false),
        });
        let scratch = || MmapMut::map_anon(SCRATCH_BYTES).map(Scratch);
        let mut workers = Self { shared, threads: Vec::new(), first_cpu, caller: Mutex::new(scratch()?) };
        for (index, &cpu) in others.iter().enumerate() {
            let shared = Arc::clone(&workers.shared);
            let mut scratch = scratch()?;
            workers.threads.push(thread::Builder::new().name(format!("compute-{cpu}")).spawn(move || {
                pin(cpu);
                shared.serve(index + 1, &mut scratch);
            })?);
        }
        Ok(workers)
    }

    pub fn size(&self) -> usize {
        self.shared.taken.len()
    }

    pub fn pin_caller(&self) -> Option<Pinned> {
        Pinned::to(self.first_cpu)
    }

    /// Returns when every task has run. A panic in any of them goes on in the caller.
    pub fn run(&self, tasks: usize, task: &Task<'_>) {
        let mut scratch = lock(&self.caller);
        if tasks <= 1 || self.threads.is_empty() {
            return (0..tasks).for_each(|index| task(index, &mut scratch));
        }
        let shared = &*self.shared;
        let job = Job { task, tasks, caller: thread::current(), panic: Mutex::new(None) };
        shared.taken.iter().for_each(|taken| taken.0.store(0, Relaxed));
        shared.job.store(std::ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        shared.state.fetch_add(NEXT_JOB + OPEN, Release);
        self.wake();
        shared.work(&job, 0, &mut scratch);
        shared.state.fetch_and(!OPEN, Relaxed);
        wait_until(|| shared.state.load(Acquire) & INSIDE == 0);
        if let Some(payload) = lock(&job.panic).take() {
            resume_unwind(payload);
        }
    }

    fn wake(&self) {
        self.threads.iter().for_each(|handle| handle.thread().unpark());
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
        self.wake();
        for handle in self.threads.drain(..) {
            // A thread catches its tasks' panics, so there is nothing to report.
            let _ = handle.join();
        }
    }
}

impl Shared {
    fn serve(&self, own: usize, scratch: &mut Scratch) {
        let mut seen = 0;
        loop {
            wait_until(|| self.state.load(Relaxed) / NEXT_JOB != seen || self.stop.load(Relaxed));
            if self.stop.load(Relaxed) {
                return;
            }
            let entry = self.state.fetch_update(Acquire, Relaxed, |state| (state & OPEN != 0).then_some(state + 1));
            let (Ok(state) | Err(state)) = entry;
            seen = state / NEXT_JOB;
            if entry.is_ok() {
                // SAFETY: the job was stored before it was opened, and `run`, which cannot unwind meanwhile, keeps
                // it alive until the count of threads inside is back to zero.
                let job = unsafe { &*self.job.load(Relaxed).cast::<Job<'_>>() };
                self.work(job, own, scratch);
                let caller = job.caller.clone();
                if self.state.fetch_sub(1, AcqRel) & (OPEN | INSIDE) == 1 {
                    caller.unpark();
                }
            }
        }
    }

    /// Consecutive tasks read consecutive memory, so a thread keeps to its own run for as long as that lasts.
    fn work(&self, job: &Job<'_>, own: usize, scratch: &mut Scratch) {
        let runs = self.taken.len();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for run in (own..runs).chain(0..own) {
                let (start, end) = (job.tasks * run / runs, job.tasks * (run + 1) / runs);
                let take = || Some(start + self.taken[run].0.fetch_add(1, Relaxed)).filter(|index| *index < end);
                while let Some(index) = take() {
                    (job.task)(index, scratch);
                }
            }
        }));
        if let Err(payload) = outcome {
            *lock(&job.panic) = Some(payload);
        }
    }
}

/// Spins briefly, then parks. Whoever makes `ready` true must unpark this thread.
fn wait_until(ready: impl Fn() -> bool) {
    let mut since = None;
    loop {
        for _ in 0..64 {
            if ready() {
                return;
            }
            std::hint::spin_loop();
        }
        if since.get_or_insert_with(Instant::now).elapsed() > SPIN {
            thread::park();
        }
    }
}
