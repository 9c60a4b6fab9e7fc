//! A model's requests: those that wait, and those that have been admitted to its batch.

use std::cmp::Reverse;
use std::sync::Arc;
use std::{iter, mem};

use tokio::time::Instant;

use super::job::Job;
use super::queue::Queue;
use super::sessions::SessionHold;
use super::slots::{Contender, Seat, Slots};
use crate::config;

pub struct Jobs {
    pub queue: Queue<Arc<Job>>,
    /// In order of precedence. Each is the worker's, even if that has not woken yet or has had to put it aside.
    admitted: Vec<Arc<Job>>,
    pub slots: Slots,
    /// As configured.
    parallel: usize,
    /// As the engine last said.
    pub max_parallel: usize,
}

impl Jobs {
    pub fn new(model: &config::Model) -> Self {
        Self {
            queue: Queue::new(model.max_queue),
            admitted: Vec::new(),
            slots: Slots::default(),
            parallel: model.parallel,
            max_parallel: 1,
        }
    }

    pub fn admitted(&self) -> &[Arc<Job>] {
        &self.admitted
    }

    pub fn is_empty(&self) -> bool {
        self.admitted.is_empty() && self.queue.len() == 0
    }

    pub fn lowest_priority(&self) -> Option<i64> {
        self.admitted.last().into_iter().chain(self.queue.iter().next_back()).map(|job| job.priority()).min()
    }

    /// Admits those that now have a slot, and stops the pass for all that a newcomer outranks. Returns each admitted
    /// job that is to run.
    pub fn admit(&mut self) -> Vec<Arc<Job>> {
        let waiting = self.queue.iter().filter(|job| job.session.as_ref().is_none_or(SessionHold::may_begin));
        let jobs = Vec::from_iter(self.admitted.iter().chain(waiting).cloned());
        let n_admitted = self.admitted.len();
        let contender = |(index, job): (usize, &Arc<Job>)| Contender {
            priority: job.priority(),
            serial: job.serial,
            is_admitted: index < n_admitted,
        };
        let contenders = Vec::from_iter(jobs.iter().enumerate().map(contender));
        let seats = self.slots.assign(&contenders, self.parallel.min(self.max_parallel), Instant::now());

        let mut running = Vec::new();
        for (index, (job, seat)) in jobs.into_iter().zip(seats).enumerate().filter(|(_, (_, seat))| *seat != Seat::None)
        {
            if (index < n_admitted || self.take_in(&job)) && seat == Seat::Running {
                running.push(job);
            }
        }
        running
    }

    /// Between two steps: admits, and tells each job whether it runs in the next. A cancelled one always does, to end.
    pub fn arrange_step(&mut self) {
        let running = self.admit();
        for job in &self.admitted {
            let is_running = job.cancel.is_cancelled() || running.iter().any(|other| Arc::ptr_eq(other, job));
            job.cancel.set_preempted(!is_running);
        }
    }

    pub fn release(&mut self, job: &Arc<Job>) {
        self.admitted.retain(|other| !Arc::ptr_eq(other, job));
    }

    pub fn take_all(&mut self) -> Vec<Arc<Job>> {
        mem::take(&mut self.admitted).into_iter().chain(iter::from_fn(|| self.queue.pop())).collect()
    }

    /// Returns false if another turn of its session came first.
    fn take_in(&mut self, job: &Arc<Job>) -> bool {
        if !job.session.as_ref().is_none_or(SessionHold::begin) {
            return false;
        }
        self.queue.remove(|other| Arc::ptr_eq(other, job));
        let rank = |job: &Job| (Reverse(job.priority()), job.serial);
        for outranked in self.admitted.iter().filter(|other| other.priority() < job.priority()) {
            outranked.cancel.set_preempted(true);
        }
        self.admitted.insert(self.admitted.partition_point(|other| rank(other) < rank(job)), job.clone());
        true
    }
}
