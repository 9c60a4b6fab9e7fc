//! The pinned worker threads, and how one job is spread over them by work stealing.
//!
//! A job waits only for the threads that joined it. One that is asleep, or whose core is busy with another program,
//! costs its share of the work and no more. One that is preempted in the middle of a task would hold up the rest for a
//! whole time slice, so a thread that has run out of tasks gives it its core. A worker only borrows the caller's. The
//! caller keeps the one that it gets, since the work between two jobs waits for it alone.
#![allow(unsafe_code, reason = "lends a borrowed job to threads that outlive it")]

mod seats;
#[cfg(test)]
mod tests;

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

use self::seats::Seat;
use super::affinity::{Pinned, pin};

/// Longer than the serial work between two jobs of a token, and far shorter than a wait for an NPU.
const SPIN: Duration = Duration::from_micros(100);

/// How often a thread looks whether the one that it waits for is still running: at first, and after [`SPIN`].
const GLANCE: Duration = Duration::from_micros(20);
const NAP: Duration = Duration::from_micros(200);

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

/// One thread's part in the job. Alone in its cache line, as it is written for every task.
#[derive(Default)]
#[repr(align(128))]
struct Part {
    /// How many tasks of its run have been taken.
    taken: AtomicUsize,
    is_inside: AtomicBool,
}

struct Shared {
    state: AtomicU64,
    /// A `Job`, valid for whoever is counted inside `state`.
    job: AtomicPtr<()>,
    /// The caller's comes first in both.
    parts: Vec<Part>,
    seats: Vec<Seat>,
    /// The last job in which the caller was given another core.
    traded: AtomicU64,
    stop: AtomicBool,
}

pub struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    /// The caller's scratch. Holding it also keeps jobs one at a time.
    caller: Mutex<Scratch>,
}

impl Workers {
    pub fn start(cpus: &[usize]) -> io::Result<Self> {
        if cpus.is_empty() {
            return Err(io::Error::other("no CPU to run on"));
        }
        let shared = Arc::new(Shared {
            state: AtomicU64::new(0),
            job: AtomicPtr::default(),
            parts: cpus.iter().map(|_| Part::default()).collect(),
            seats: cpus.iter().copied().map(Seat::on).collect(),
            traded: AtomicU64::new(0),
            stop: AtomicBool::new(false),
        });
        let scratch = || MmapMut::map_anon(SCRATCH_BYTES).map(Scratch);
        let mut workers = Self { shared, threads: Vec::new(), caller: Mutex::new(scratch()?) };
        for index in 1..cpus.len() {
            let shared = Arc::clone(&workers.shared);
            let mut scratch = scratch()?;
            let thread = thread::Builder::new().name(format!("compute-{index}"));
            workers.threads.push(thread.spawn(move || shared.serve(index, &mut scratch))?);
        }
        Ok(workers)
    }

    pub fn size(&self) -> usize {
        self.shared.seats.len()
    }

    /// At first the first CPU, until the caller is given a freer one.
    pub fn caller_cpu(&self) -> usize {
        self.shared.seats[0].cpu()
    }

    pub fn pin_caller(&self) -> Option<Pinned> {
        Pinned::to(self.caller_cpu())
    }

    /// Returns when every task has run. A panic in any of them goes on in the caller.
    pub fn run(&self, tasks: usize, task: &Task<'_>) {
        let mut scratch = lock(&self.caller);
        if tasks <= 1 || self.threads.is_empty() {
            return (0..tasks).for_each(|index| task(index, &mut scratch));
        }
        let shared = &*self.shared;
        let job = Job { task, tasks, caller: thread::current(), panic: Mutex::new(None) };
        shared.seats[0].take();
        shared.parts.iter().for_each(|part| part.taken.store(0, Relaxed));
        shared.job.store(std::ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        shared.state.fetch_add(NEXT_JOB + OPEN, Release);
        self.wake();
        shared.work(&job, 0, &mut scratch);
        shared.state.fetch_and(!OPEN, Relaxed);
        shared.wait_for_workers();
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
        let seat = &self.seats[own];
        pin(seat.cpu());
        seat.take();
        let mut seen = 0;
        loop {
            while !spin(SPIN, || self.state.load(Relaxed) / NEXT_JOB != seen || self.stop.load(Relaxed)) {
                thread::park();
            }
            if self.stop.load(Relaxed) {
                return;
            }
            seen = self.state.load(Relaxed) / NEXT_JOB;
            self.join(own, seen, |job| self.work(job, own, scratch));
            if seat.is_guest() {
                seat.go_home();
            }
            self.watch_caller(own, seen);
        }
    }

    /// Calls `action` from inside the job of that number, if it is still open.
    fn join(&self, own: usize, number: u64, action: impl FnOnce(&Job<'_>)) {
        if self.state.fetch_update(Acquire, Relaxed, |state| is_open(state, number).then_some(state + 1)).is_err() {
            return;
        }
        self.parts[own].is_inside.store(true, Relaxed);
        // SAFETY: the job was stored before it was opened, and `run`, which cannot unwind meanwhile, keeps it alive
        // until the count of threads inside is back to zero.
        let job = unsafe { &*self.job.load(Relaxed).cast::<Job<'_>>() };
        action(job);
        let caller = job.caller.clone();
        self.parts[own].is_inside.store(false, Relaxed);
        if self.state.fetch_sub(1, AcqRel) & (OPEN | INSIDE) == 1 {
            caller.unpark();
        }
    }

    /// For a worker that has run out of tasks: trades cores with the caller if that stalls in its last one.
    fn watch_caller(&self, own: usize, number: u64) {
        let is_over = || !is_open(self.state.load(Relaxed), number) || self.traded.load(Relaxed) == number;
        watch(is_over, || {
            if self.seats[0].is_stalled() && self.traded.fetch_max(number, Relaxed) < number {
                // From inside, so that the caller still holds its lease.
                self.join(own, number, |_| self.seats[own].trade(&self.seats[0]));
                self.seats[own].go_home();
            }
            false
        });
    }

    /// For the caller, once it has closed the job: lends its core to workers that stall in their last task.
    fn wait_for_workers(&self) {
        let workers = || self.seats.iter().zip(&self.parts).skip(1);
        watch(
            || self.state.load(Acquire) & INSIDE == 0,
            || {
                for (seat, _) in workers().filter(|(seat, part)| part.is_inside.load(Relaxed) && seat.is_stalled()) {
                    seat.visit(&self.seats[0]);
                }
                self.seats.iter().any(Seat::is_guest)
            },
        );
        self.seats.iter().for_each(Seat::end_visit);
    }

    /// Consecutive tasks read consecutive memory, so a thread keeps to its own run for as long as that lasts.
    fn work(&self, job: &Job<'_>, own: usize, scratch: &mut Scratch) {
        let runs = self.parts.len();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for run in (own..runs).chain(0..own) {
                let (start, end) = (job.tasks * run / runs, job.tasks * (run + 1) / runs);
                let take = || Some(start + self.parts[run].taken.fetch_add(1, Relaxed)).filter(|index| *index < end);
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

fn is_open(state: u64, number: u64) -> bool {
    state & OPEN != 0 && state / NEXT_JOB == number
}

/// Whether `ready` became true within `limit`.
fn spin(limit: Duration, ready: impl Fn() -> bool) -> bool {
    let mut since = None;
    loop {
        for _ in 0..64 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if since.get_or_insert_with(Instant::now).elapsed() > limit {
            return false;
        }
    }
}

/// Waits until `ready`, with a `look` at the others now and then, which says whether one of them needs this core.
fn watch(ready: impl Fn() -> bool, look: impl Fn() -> bool) {
    let mut spun = Duration::ZERO;
    while !spin(GLANCE, &ready) {
        spun += GLANCE;
        if (look() || spun >= SPIN) && !ready() {
            thread::park_timeout(NAP);
        }
    }
}
