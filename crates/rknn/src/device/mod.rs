//! The NPU with its helper, its budget and its breaker, shared by the models whose weights are registered with it.
//!
//! A thread of its own brings the NPU up while the CPU serves, and again after the breaker has opened.

mod backend;
mod batches;
mod bring_up;
mod resident;
mod supervisor;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use promptd_kernels::Pool;
use promptd_model::linear::{Catalogue, MatmulBackend};
use promptd_npu::Monitor;
use promptd_util::lock;

use self::backend::Backend;
use self::supervisor::Link;
use crate::{NAME, Target};

/// The helper shuts down once this and all its backends are dropped.
pub struct Device {
    link: Arc<Link>,
    target: Target,
    /// The weights of all its models.
    registered: Mutex<Option<Catalogue>>,
    supervisor: OnceLock<JoinHandle<()>>,
}

impl Device {
    /// `models` names those that it will serve, for the log.
    pub fn new(models: &str, target: Target) -> Arc<Self> {
        let link = Arc::new(Link::new(models, target.mode));
        Arc::new(Self { link, target, registered: Mutex::default(), supervisor: OnceLock::new() })
    }

    /// For one model, which has to register its weights before [`Self::start`].
    pub fn backend(self: &Arc<Self>) -> Box<dyn MatmulBackend> {
        Box::new(Backend::new(self.clone()))
    }

    /// Begins to place the registered weights, and returns at once. They are packed on `pool`, after any other work.
    pub fn start(&self, pool: Arc<Pool>) {
        let Some(catalogue) = lock(&self.registered).take() else { return };
        let (link, target) = (self.link.clone(), self.target.clone());
        let supervise = move || supervisor::run(&link, &target, &catalogue, &pool);
        match thread::Builder::new().name(NAME.into()).spawn(supervise) {
            Ok(thread) => self.supervisor.set(thread).expect("a device is started once"),
            Err(error) => self.link.give_up(&format!("cannot start a thread: {error}")),
        }
    }

    pub fn monitor(&self) -> Monitor {
        self.link.monitor.clone()
    }

    /// What the helper in service has copied for requests, between the daemon's memory and the library's.
    pub fn copied_bytes(&self) -> u64 {
        self.link.resident().as_ref().map_or(0, |resident| resident.session.meter.copied_bytes)
    }

    fn register(&self, weights: &Catalogue) {
        match &mut *lock(&self.registered) {
            Some(earlier) => earlier.merge(weights),
            none => *none = Some(weights.clone()),
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.link.stop();
        if let Some(supervisor) = self.supervisor.take() {
            // It catches its own panics.
            let _ = supervisor.join();
        }
    }
}
