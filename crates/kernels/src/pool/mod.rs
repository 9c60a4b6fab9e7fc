//! The one owner of the big cores: a pinned pool, leased to one batch at a time.

mod affinity;
mod columns;
mod scheduler;
mod workers;

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu};
use nix::unistd::Pid;
use promptd_util::{CancelToken, lock};

use super::simd::Isa;
use affinity::Pinned;
pub use columns::Columns;
use scheduler::CoreScheduler;
use workers::{Scratch, Workers};

/// How often a thread that waits for the cores looks whether it was cancelled, or they are no longer kept for another.
const CANCEL_POLL: Duration = Duration::from_millis(10);

pub struct Pool {
    isa: Isa,
    cpus: Vec<usize>,
    workers: Workers,
    scheduler: Mutex<CoreScheduler>,
    holder_changed: Condvar,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Cancelled;

impl Pool {
    /// The thread that holds the lease works on the first CPU, and the pool keeps a thread on each of the others.
    pub fn new(cpus: &[usize]) -> io::Result<Arc<Self>> {
        Self::with_isa(cpus, Isa::best().tuned_for(cpus.first().copied().unwrap_or(0)))
    }

    pub fn with_isa(cpus: &[usize], isa: Isa) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            isa,
            cpus: cpus.to_vec(),
            workers: Workers::start(cpus)?,
            scheduler: Mutex::default(),
            holder_changed: Condvar::new(),
        }))
    }

    /// Has `threads` even on a machine with fewer CPUs.
    #[doc(hidden)]
    pub fn for_tests(threads: usize, isa: Isa) -> Arc<Self> {
        let allowed = sched_getaffinity(Pid::this()).expect("a process has CPUs");
        let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).cycle().take(threads);
        Self::with_isa(&Vec::from_iter(cpus), isa).expect("threads can be started")
    }

    pub fn threads(&self) -> usize {
        self.workers.size()
    }

    /// For a library that brings threads of its own, which may use them while it holds a lease.
    pub fn cpus(&self) -> &[usize] {
        &self.cpus
    }

    /// Waits for the cores, in order of priority and then of arrival. This thread works on the first of them.
    pub fn lease<'a>(&'a self, cancel: &'a CancelToken) -> Result<Lease<'a>, Cancelled> {
        self.lease_to(Tenants::One(cancel))
    }

    /// The same for several requests together, at the highest of their priorities. It gives up only once each of them
    /// is cancelled or must give way.
    pub fn lease_shared<'a>(&'a self, cancels: &'a [&'a CancelToken]) -> Result<Lease<'a>, Cancelled> {
        self.lease_to(Tenants::Shared(cancels))
    }

    fn lease_to<'a>(&'a self, tenants: Tenants<'a>) -> Result<Lease<'a>, Cancelled> {
        let priority = tenants.all().iter().map(|cancel| cancel.priority()).max().unwrap_or(i64::MIN);
        let ticket = self.scheduler().join(priority, Instant::now());
        let mut lease = Lease { pool: self, tenants, ticket, pinned: None, not_sync: Default::default() };
        lease.wait_for_cores()?;
        lease.stay_on_core();
        Ok(lease)
    }

    fn scheduler(&self) -> MutexGuard<'_, CoreScheduler> {
        lock(&self.scheduler)
    }
}

/// Those for whom a lease is held.
enum Tenants<'a> {
    One(&'a CancelToken),
    Shared(&'a [&'a CancelToken]),
}

impl Tenants<'_> {
    fn all(&self) -> &[&CancelToken] {
        match self {
            Self::One(cancel) => std::slice::from_ref(cancel),
            Self::Shared(cancels) => cancels,
        }
    }

    /// Records that they are alive, if any still wants the cores.
    fn step(&self) -> Result<(), Cancelled> {
        self.all().iter().for_each(|cancel| cancel.step());
        let have_left = match self {
            Self::One(cancel) => cancel.is_cancelled(),
            Self::Shared(cancels) => cancels.iter().all(|cancel| cancel.is_cancelled() || cancel.must_give_way()),
        };
        if have_left { Err(Cancelled) } else { Ok(()) }
    }
}

/// The right to run work on the pool.
pub struct Lease<'a> {
    pool: &'a Pool,
    tenants: Tenants<'a>,
    ticket: scheduler::Ticket,
    pinned: Option<Pinned>,
    /// Keeps a lease out of the tasks that it runs, which must not start jobs of their own.
    not_sync: std::marker::PhantomData<RefCell<()>>,
}

impl Lease<'_> {
    pub fn isa(&self) -> Isa {
        self.pool.isa
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// To be called between layers: reports progress, lets waiting work in if it is due, and notices cancellation.
    pub fn yield_point(&mut self) -> Result<(), Cancelled> {
        self.tenants.step()?;
        if self.pool.scheduler().give_way(Instant::now()) {
            self.pool.holder_changed.notify_all();
            self.wait_for_cores()?;
        }
        self.stay_on_core();
        Ok(())
    }

    /// Calls `task` once for each index below `tasks`, with scratch memory of unspecified content that is aligned
    /// for any vector. Each thread starts on its own run of consecutive indices, then helps with the others'.
    pub fn run(&self, tasks: usize, task: impl Fn(usize, &mut [f32]) + Sync) {
        self.pool.workers.run(tasks, &|index, scratch: &mut Scratch| task(index, scratch.floats()));
    }

    /// Runs a task for each piece of `data`, as `chunks_mut(len)` would cut it.
    pub fn for_each_chunk<T: Send>(
        &self,
        data: &mut [T],
        len: usize,
        task: impl Fn(usize, &mut [T], &mut [f32]) + Sync,
    ) {
        columns::for_each_chunk(self, data, len, task);
    }

    fn wait_for_cores(&mut self) -> Result<(), Cancelled> {
        let mut scheduler = self.pool.scheduler();
        while !scheduler.acquire(self.ticket, Instant::now()) {
            self.tenants.step()?;
            scheduler =
                self.pool.holder_changed.wait_timeout(scheduler, CANCEL_POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(())
    }

    /// Pins this thread until the lease ends, but only if it is elsewhere. From one token to the next it seldom is.
    fn stay_on_core(&mut self) {
        if self.pinned.is_none() && sched_getcpu() != Ok(self.pool.workers.caller_cpu()) {
            self.pinned = self.pool.workers.pin_caller();
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // First, so that this thread need not wait behind the next holder for the core.
        drop(self.pinned.take());
        if self.pool.scheduler().leave(self.ticket, Instant::now()) {
            self.pool.holder_changed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests;
