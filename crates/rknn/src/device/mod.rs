//! The NPU with its helper, its budget and its breaker, shared by the models whose weights are registered with it.
//!
//! A thread of its own brings the NPU up while the CPU serves, and again after the breaker has opened. When a model
//! comes or goes, all are placed anew by another helper, so what is on the NPU never depends on what was there before.

mod backend;
mod batches;
mod bring_up;
mod resident;
mod supervisor;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use promptd_kernels::Pool;
use promptd_model::linear::{Catalogue, MatmulBackend};
use promptd_npu::{Condition, Monitor};
use promptd_util::lock;

use self::backend::Backend;
use self::supervisor::Link;
use crate::harness::StartObserver;
use crate::{NAME, Target};

const PLACING: &str = "the CPU serves while weights are being placed on the NPU";

/// How long the others wait to be placed again once a model has left. It may be back at once, or they may be leaving too.
const LINGER: Duration = Duration::from_secs(1);

/// The helper shuts down once all its backends are dropped.
#[derive(Default)]
pub struct Device {
    /// Held while one helper makes way for the next, which takes time.
    seating: Mutex<Seating>,
    /// That of the latest placement, for batches to pick up without waiting.
    link: Mutex<Option<Arc<Link>>>,
    seats: AtomicU64,
}

/// A model that wants the NPU.
#[derive(Clone)]
pub struct Tenant {
    name: String,
    /// Its memory is that of the whole device. The target of the model that came last counts.
    target: Target,
    is_guest: bool,
    monitor: Monitor,
}

impl Tenant {
    pub fn new(name: &str, target: Target) -> Self {
        Self { name: name.into(), target, is_guest: false, monitor: Monitor::new(name, PLACING) }
    }

    /// Its weights are placed after those of the others, in the room that they leave.
    pub fn as_guest(self) -> Self {
        Self { is_guest: true, ..self }
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }
}

#[derive(Default)]
struct Seating {
    /// In order of arrival.
    seats: Vec<Seat>,
    /// The pool and the thread of the latest placement.
    service: Option<(Arc<Pool>, Option<JoinHandle<()>>)>,
}

struct Seat {
    number: u64,
    tenant: Tenant,
    weights: Catalogue,
    is_served: bool,
}

impl Device {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// For one model, which has to register its weights before [`Self::start`]. Dropping it frees their room.
    pub fn backend(self: &Arc<Self>, tenant: &Tenant) -> Box<dyn MatmulBackend> {
        Box::new(Backend::new(self.clone(), self.seats.fetch_add(1, Ordering::Relaxed), tenant.clone()))
    }

    /// Begins to place the registered weights, unless it has already, and waits only for an earlier helper to end. They
    /// are packed on `pool`, after any other work.
    pub fn start(&self, pool: Arc<Pool>) {
        let seating = &mut lock(&self.seating);
        if seating.seats.iter().any(|seat| !seat.is_served) {
            self.stop(seating);
            self.serve(seating, pool, Duration::ZERO);
        }
    }

    /// What the helper in service has copied for requests, between the daemon's memory and the library's.
    pub fn copied_bytes(&self) -> u64 {
        self.link().and_then(|link| Some(link.resident().as_ref()?.session.meter.copied_bytes)).unwrap_or(0)
    }

    fn link(&self) -> Option<Arc<Link>> {
        lock(&self.link).clone()
    }

    fn register(&self, number: u64, tenant: &Tenant, weights: &Catalogue) {
        lock(&self.seating).seats.push(Seat {
            number,
            tenant: tenant.clone(),
            weights: weights.clone(),
            is_served: false,
        });
    }

    fn leave(&self, number: u64) {
        let seating = &mut lock(&self.seating);
        let was_served =
            seating.seats.extract_if(.., |seat| seat.number == number).filter(|it| it.is_served).count() > 0;
        if was_served && let Some(pool) = self.stop(seating) {
            self.serve(seating, pool, LINGER);
        }
    }

    /// Ends the latest placement, and returns its pool.
    fn stop(&self, seating: &mut Seating) -> Option<Arc<Pool>> {
        lock(&self.link).take()?.stop();
        let (pool, supervisor) = seating.service.take()?;
        // It catches its own panics.
        drop(supervisor.map(JoinHandle::join));
        for seat in seating.seats.iter().filter(|seat| seat.is_served) {
            seat.tenant.monitor.publish(Condition { reason: PLACING.into(), ..Condition::default() });
        }
        Some(pool)
    }

    fn serve(&self, seating: &mut Seating, pool: Arc<Pool>, delay: Duration) {
        seating.seats.iter_mut().for_each(|seat| seat.is_served = true);
        let Some(latest) = seating.seats.last() else { return };
        let mut target = latest.tenant.target.clone();
        let mut seats = Vec::from_iter(&seating.seats);
        seats.sort_by_key(|seat| seat.tenant.is_guest);
        let mut catalogue = seats[0].weights.clone();
        seats[1..].iter().for_each(|seat| catalogue.merge(&seat.weights));
        target.max_batch = seats.iter().map(|seat| seat.tenant.target.max_batch).fold(0, usize::max);

        let names = Vec::from_iter(seats.iter().map(|seat| &*seat.tenant.name)).join(" and ");
        let link = Arc::new(Link::new(names, seats.iter().map(|seat| seat.tenant.monitor()).collect(), target.mode));
        *lock(&self.link) = Some(link.clone());
        let (supervised, cores) = (link.clone(), pool.clone());
        let supervise = move || {
            if supervised.pause(delay) {
                supervisor::run(&supervised, &target, &catalogue, &cores);
            }
        };
        let thread = thread::Builder::new().name(NAME.into()).spawn(supervise);
        let thread = thread.inspect_err(|error| link.give_up(&format!("cannot start a thread: {error}")));
        seating.service = Some((pool, thread.ok()));
    }
}
