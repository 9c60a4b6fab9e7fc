//! The one owner of the big cores: a pinned pool, leased to one batch at a time.

mod affinity;
mod columns;
mod crew;
mod turns;

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use affinity::Pinned;
pub use columns::Columns;
use crew::{Crew, Scratch};
use turns::Turns;

use super::simd::Isa;
use crate::api::Control;

/// How often a thread that waits for the cores looks whether it was cancelled.
const CANCEL_POLL: Duration = Duration::from_millis(10);

pub struct Pool {
    isa: Isa,
    crew: Crew,
    turns: Mutex<Turns>,
    turn_changed: Condvar,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Cancelled;

impl Pool {
    /// The thread that holds the lease works on the first CPU, and the pool keeps a thread on each of the others.
    pub fn new(cpus: &[usize]) -> io::Result<Arc<Self>> {
        Self::with_isa(cpus, Isa::best())
    }

    pub fn with_isa(cpus: &[usize], isa: Isa) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { isa, crew: Crew::start(cpus)?, turns: Mutex::default(), turn_changed: Condvar::new() }))
    }

    pub fn threads(&self) -> usize {
        self.crew.size()
    }

    /// Waits for the cores, in order of priority and then of arrival, and pins this thread to one until the lease ends.
    pub fn lease<'a>(&'a self, control: &'a Control) -> Result<Lease<'a>, Cancelled> {
        let ticket = self.turns().join(control.priority());
        let mut lease =
            Lease { pool: self, control, ticket, since: Instant::now(), pinned: None, not_sync: Default::default() };
        lease.wait_for_turn()?;
        lease.pinned = self.crew.pin_caller();
        Ok(lease)
    }

    fn turns(&self) -> MutexGuard<'_, Turns> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The right to run work on the pool.
pub struct Lease<'a> {
    pool: &'a Pool,
    control: &'a Control,
    ticket: turns::Ticket,
    since: Instant,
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
    pub fn checkpoint(&mut self) -> Result<(), Cancelled> {
        self.control.step();
        if self.control.is_cancelled() {
            return Err(Cancelled);
        }
        if self.pool.turns().give_way(self.since.elapsed()) {
            self.pool.turn_changed.notify_all();
            self.wait_for_turn()?;
        }
        Ok(())
    }

    /// Calls `task` once for each index below `tasks`, with scratch memory of unspecified content that is aligned
    /// for any vector. Each thread starts on its own run of consecutive indices, then helps with the others'.
    pub fn run(&self, tasks: usize, task: impl Fn(usize, &mut [f32]) + Sync) {
        self.pool.crew.run(tasks, &|index, scratch: &mut Scratch| task(index, scratch.floats()));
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

    fn wait_for_turn(&mut self) -> Result<(), Cancelled> {
        let mut turns = self.pool.turns();
        while !turns.holds(self.ticket) {
            if self.control.is_cancelled() {
                return Err(Cancelled);
            }
            self.control.step();
            turns = self.pool.turn_changed.wait_timeout(turns, CANCEL_POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
        self.since = Instant::now();
        Ok(())
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // First, so that this thread need not wait behind the next holder for the core.
        drop(self.pinned.take());
        if self.pool.turns().leave(self.ticket) {
            self.pool.turn_changed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests;
