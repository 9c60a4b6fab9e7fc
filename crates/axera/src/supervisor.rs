//! Keeps one model on its NPU: notices that it is lost, releases it, and loads it again behind a circuit breaker with
//! exponential back-off.
//!
//! All of that can take minutes, so it has a thread of its own, and requests go to the fallback meanwhile.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use promptd_engine::STACK_BYTES;
use promptd_npu::{Backoff, Breaker};
use promptd_util::{CancelToken, lock};

use super::device::Way;
use super::verified::{Absence, LoadSpec, Unavailable, VerifiedModel};

/// Each attempt reads the whole model from the disk, so a card that stays bad is soon tried only now and then.
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(30 * 60));

/// After this long in service, the next wait is the shortest again.
const CALM: Duration = Duration::from_secs(10 * 60);

/// Hears of each change: how the model is in service, or else why it is not.
pub type Listener = Box<dyn Fn(Result<InService<'_>, &str>) + Send + Sync>;

#[derive(Clone, Copy)]
pub struct InService<'a> {
    pub context: usize,
    /// What it does without, and why. Empty if it runs as configured.
    pub remark: &'a str,
}

pub struct Supervisor {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    spec: LoadSpec,
    /// Locked for each step of a request.
    model: Mutex<Result<VerifiedModel, Unavailable>>,
    listener: Listener,
    /// Has the thread look at the model's fault latch, and at `cancel`.
    waker: Sender<()>,
    cancel: CancelToken,
}

impl Supervisor {
    /// With `wait`, which can cancel it, the first attempt is made before this returns. Without, it is made on the
    /// supervisor's thread.
    pub fn start(spec: LoadSpec, listener: Listener, wait: Option<&CancelToken>) -> io::Result<Self> {
        let (waker, wakeups) = mpsc::channel();
        let mut setback = None;
        let model = Mutex::new(match wait {
            Some(cancel) => spec.verify(&mut setback, &waker, cancel),
            None => Err(spec.loading()),
        });
        let shared = Arc::new(Shared { spec, model, listener, waker, cancel: CancelToken::new(i64::MIN) });
        if wait.is_some_and(|cancel| !cancel.is_cancelled()) {
            shared.report(&lock(&shared.model));
        }
        let own = shared.clone();
        let thread = thread::Builder::new().name("axera".into()).stack_size(STACK_BYTES);
        Ok(Self { shared, thread: Some(thread.spawn(move || own.supervise(setback, &wakeups))?) })
    }

    /// Runs `work` on the model, if it is in service. If it is not, or `work` loses it, the reason comes back too.
    pub fn with<T>(&self, work: impl FnOnce(&mut VerifiedModel) -> T) -> (Option<T>, Option<String>) {
        let mut model = lock(&self.shared.model);
        let result = model.as_mut().ok().filter(|verified| verified.fault_latch.get().is_none()).map(work);
        let reason = self.shared.health(&model).err();
        if model.is_ok() && reason.is_some() {
            // From here, so that the status has changed by the time the request is answered.
            self.shared.report(&model);
            self.shared.wake();
        }
        (result, reason)
    }

    /// The model's folder, if it is not tried again because of what it holds, or may yet turn out so.
    pub fn refused_folder(&self) -> Option<PathBuf> {
        matches!(self.shared.absence(), Some(Absence::Refused | Absence::Loading))
            .then(|| self.shared.spec.path.clone())
    }
}

/// Waits for the NPU to be released, so that another model can have it.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.shared.cancel.cancel();
        self.shared.wake();
        // A panic there has been logged already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    /// `setback` is what has gone wrong with shortcuts.
    fn supervise(&self, mut setback: Option<String>, wakeups: &Receiver<()>) {
        let mut breaker = Breaker::new(1, CALM, BACKOFF);
        loop {
            let pause = match self.absence() {
                None => {
                    breaker.close(Instant::now());
                    let Some((cause, way)) = self.wait_for_loss(wakeups) else { return };
                    self.set(Err(self.spec.absent(Absence::Lost, &cause)));
                    if way == Way::Shortcuts {
                        setback = Some(cause);
                    }
                    continue;
                }
                Some(Absence::Refused) => return,
                Some(Absence::Loading) => Duration::ZERO,
                Some(Absence::Lost) => breaker.open(Instant::now()),
            };
            let due = Instant::now() + pause;
            while !self.cancel.is_cancelled()
                && wakeups.recv_timeout(due.saturating_duration_since(Instant::now())) != Err(RecvTimeoutError::Timeout)
            {
            }
            let attempt =
                (!self.cancel.is_cancelled()).then(|| self.spec.verify(&mut setback, &self.waker, &self.cancel));
            match attempt {
                Some(attempt) if !self.cancel.is_cancelled() => self.set(attempt),
                _ => return,
            }
        }
    }

    fn absence(&self) -> Option<Absence> {
        lock(&self.model).as_ref().err().map(|unavailable| unavailable.kind)
    }

    /// The cause, and the way in which the model ran. `None` if the supervisor is dropped first.
    fn wait_for_loss(&self, wakeups: &Receiver<()>) -> Option<(String, Way)> {
        while !self.cancel.is_cancelled() {
            if let Ok(verified) = &*lock(&self.model)
                && let Some(fault) = verified.fault_latch.get()
            {
                return Some((fault.cause.clone(), verified.way));
            }
            wakeups.recv().ok()?;
        }
        None
    }

    fn health<'m>(&self, model: &'m Result<VerifiedModel, Unavailable>) -> Result<InService<'m>, String> {
        let verified = model.as_ref().map_err(|unavailable| unavailable.reason.clone())?;
        match verified.fault_latch.get() {
            Some(fault) => Err(self.spec.absent(Absence::Lost, &fault.cause).reason),
            None => Ok(InService { context: verified.limits.context, remark: &verified.remark }),
        }
    }

    fn report(&self, model: &Result<VerifiedModel, Unavailable>) {
        (self.listener)(self.health(model).as_ref().copied().map_err(String::as_str));
    }

    fn set(&self, new: Result<VerifiedModel, Unavailable>) {
        let mut model = lock(&self.model);
        let old = std::mem::replace(&mut *model, new);
        self.report(&model);
        // Releasing a card is slow, and no request should wait for it.
        drop(model);
        drop(old);
    }

    fn wake(&self) {
        // The thread has ended if the model is refused for good.
        let _ = self.waker.send(());
    }
}
