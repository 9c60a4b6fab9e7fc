//! A model's thread: loads it, serves it, and loads it again when its files change.
//!
//! A model in service is looked at only when it has a request, so nothing wakes an idle daemon. Files that could not be
//! used are polled.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{io, thread};

use promptd_engine::STACK_BYTES;
use promptd_util::CancelToken;
use tokio::runtime::Handle;
use tokio::time::Instant;
use tracing::info;

use super::model_queue::ModelQueue;
use super::sessions::Sessions;
use super::worker::{End, Worker};
use crate::api::ModelKind;
use crate::loader::Loader;
use crate::loader::stamps::{POLL, Stamps};

/// How many polls requests wait for files to be completely written. Then a load is tried all the same, which
/// tells them what is wrong.
const PATIENCE_POLLS: usize = 20;

pub fn spawn(model_queue: Arc<ModelQueue>, loader: Loader, sessions: Arc<Sessions>) -> io::Result<()> {
    let alive = model_queue.worker.subscribe();
    let runtime = Handle::current();
    let Some(loading) = model_queue.begin_loading() else { return Ok(()) };
    let work = move || {
        // Deadlines are on the runtime's clock.
        let _clock = runtime.enter();
        Lifecycle {
            worker: Worker::new(&model_queue, &sessions),
            model_queue: &model_queue,
            loader,
            was_overtaken: false,
        }
        .run(loading);
        return_freed_memory();
        drop(alive);
    };
    thread::Builder::new().name("model".into()).stack_size(STACK_BYTES).spawn(work).map(drop)
}

struct Lifecycle<'a> {
    model_queue: &'a Arc<ModelQueue>,
    loader: Loader,
    worker: Worker<'a>,
    /// The files changed during the last load.
    was_overtaken: bool,
}

impl Lifecycle<'_> {
    fn run(mut self, first: Arc<CancelToken>) -> Option<()> {
        let mut loading = first;
        loop {
            let end = catch_unwind(AssertUnwindSafe(|| self.load_and_serve(&loading)));
            let end = end.unwrap_or_else(|_| self.failure("a fault in promptd stopped it"));
            return_freed_memory();
            let stamps = match end {
                End::Closed => return None,
                End::Stale => self.wait_until_still()?,
                End::Failed(reason) => {
                    self.model_queue.fail(&reason);
                    self.wait_for_other_files()?
                }
            };
            loading = self.model_queue.begin_loading()?;
            self.model_queue.set_stamps(stamps);
        }
    }

    fn load_and_serve(&mut self, loading: &CancelToken) -> End {
        let start = Instant::now();
        let loaded = match (self.loader)(loading) {
            Ok(loaded) => loaded,
            Err(reason) => return End::Failed(reason),
        };
        // It could have some shards of one model and some of another.
        let is_overtaken = !self.model_queue.stamps().contains(&Stamps::of(&loaded.files.paths));
        match (std::mem::replace(&mut self.was_overtaken, is_overtaken), is_overtaken) {
            (false, true) => End::Stale,
            (true, true) => self.failure("its files are still being written"),
            (_, false) => {
                let elapsed = start.elapsed().as_millis();
                let name = &self.model_queue.name;
                match loaded.kind() {
                    ModelKind::Chat => {
                        info!("model {name} loaded in {elapsed} ms, with a context of {}", loaded.context)
                    }
                    kind => info!("model {name} loaded in {elapsed} ms, as {}", kind.noun()),
                }
                self.worker.serve(loaded)
            }
        }
    }

    fn failure(&self, cause: &str) -> End {
        End::Failed(format!("{}: {cause}", self.model_queue.path.display()))
    }

    /// Like the next, it returns the files' stamps, or `None` once the model queue is closed.
    fn wait_until_still(&self) -> Option<Stamps> {
        let mut last = self.model_queue.stamps().renewed();
        for _ in 0..PATIENCE_POLLS {
            if self.stay_still(&mut last)? {
                break;
            }
        }
        Some(last)
    }

    fn wait_for_other_files(&self) -> Option<Stamps> {
        let failed = self.model_queue.stamps();
        let mut last = failed.renewed();
        while !self.stay_still(&mut last)? || last == failed {}
        Some(last)
    }

    /// Looks again after a pause.
    fn stay_still(&self, last: &mut Stamps) -> Option<bool> {
        self.model_queue.pause(POLL).then(|| last.renew())
    }
}

/// glibc keeps what is freed, and the next model's budget would count it as taken.
#[allow(unsafe_code, reason = "process set-up")]
fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
