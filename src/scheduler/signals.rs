//! What all model queues tell the outside.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::watch;

use crate::api::{Status, default_among};

#[derive(Clone)]
pub struct Signals {
    pub status: watch::Sender<Status>,
    pub queues: watch::Sender<()>,
    /// Its place among the status's models. It is used only while the status is locked.
    default_model: Arc<AtomicUsize>,
}

impl Signals {
    pub fn new(status: Status, default_model: usize) -> Self {
        let default_model = Arc::new(AtomicUsize::new(default_model));
        Self { status: watch::Sender::new(status), queues: watch::Sender::new(()), default_model }
    }

    /// Keeps `ready` true to whatever `change` does, and wakes readers if there is news.
    pub fn update(&self, change: impl FnOnce(&mut Status) -> bool) {
        self.status.send_if_modified(|status| {
            let is_changed = change(status);
            if is_changed {
                let default = default_among(&status.models, self.default_model.load(Relaxed));
                status.ready = default.is_some_and(|model| model.can_answer());
            }
            is_changed
        });
    }

    /// The same for a change that a new configuration brings.
    pub fn reconfigure(&self, default_model: usize, change: impl FnOnce(&mut Status)) {
        self.update(|status| {
            let before = status.clone();
            change(status);
            self.default_model.swap(default_model, Relaxed) != default_model || *status != before
        });
    }
}
