//! Keeps a server in service only while it passes its probe, behind a circuit breaker with exponential back-off.
//!
//! All of the server's I/O runs on this one thread, so no request waits for a probe. A server that works and has no
//! requests is left alone, and is free to sleep.

use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use promptd_npu::{Backoff, Breaker};
use promptd_util::{CancelToken, lock};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, oneshot};

use crate::Settings;
use crate::fault::{Fault, Refusal};
use crate::probe::{self, Link};
use crate::silence::{LastPiece, Silence};

/// A probe of a server that is down costs one packet, so it is soon noticed when it is back.
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
/// After this long in service, the next wait is the shortest again.
const CALM: Duration = Duration::from_secs(60);
/// A server may load its model only for the probe, and Ollama gives that up if nobody waits. So it gets this many times
/// the silence that a request allows.
const LOADING_PATIENCE: u32 = 5;
/// How often a wait for the first probe looks whether it is cancelled.
const CANCEL_POLL: Duration = Duration::from_millis(20);

/// Hears of each change: the server's context, if it is in service and tells that, or else why it is not in service.
pub type Listener = Box<dyn Fn(Result<Option<usize>, &str>) + Send + Sync>;

pub struct Supervisor {
    pub shared: Arc<Shared>,
    pub runtime: Handle,
    /// Dropping it ends the thread and every exchange.
    _stop: oneshot::Sender<()>,
}

pub struct Shared {
    pub settings: Settings,
    state: Mutex<State>,
    settled: Condvar,
    listener: Listener,
    last_piece: LastPiece,
    lost: Notify,
    doubted: Notify,
}

enum State {
    Unprobed,
    Up(Arc<Link>),
    Down(String),
}

impl Settings {
    /// The reason to give until the first probe has ended.
    pub fn probing(&self) -> String {
        self.blame("is still being probed")
    }

    /// `deed` completes a sentence that begins with the server.
    pub(crate) fn blame(&self, deed: impl std::fmt::Display) -> String {
        format!("the server at {} {deed}", self.address)
    }
}

impl Supervisor {
    /// With `wait`, which can cancel that, it returns once the first probe has ended.
    pub fn start(settings: Settings, listener: Listener, wait: Option<&CancelToken>) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            settings,
            state: Mutex::new(State::Unprobed),
            settled: Condvar::new(),
            listener,
            last_piece: Arc::new(Mutex::new(Instant::now().into())),
            lost: Notify::new(),
            doubted: Notify::new(),
        });
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let own = shared.clone();
        thread::Builder::new().name("remote".into()).spawn(move || {
            runtime.spawn(async move { own.supervise().await });
            let _ = runtime.block_on(stopped);
            // A resolver cannot be interrupted.
            runtime.shutdown_background();
        })?;

        let mut state = lock(&shared.state);
        while let Some(cancel) = wait.filter(|cancel| !cancel.is_cancelled() && matches!(*state, State::Unprobed)) {
            cancel.step();
            state = shared.settled.wait_timeout(state, CANCEL_POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
        drop(state);
        Ok(Self { shared, runtime: handle, _stop: stop })
    }
}

impl Shared {
    /// Or why the server is out of service.
    pub fn link(&self) -> Result<Arc<Link>, String> {
        match &*lock(&self.state) {
            State::Unprobed => Err(self.settings.probing()),
            State::Up(link) => Ok(link.clone()),
            State::Down(reason) => Err(reason.clone()),
        }
    }

    /// For a request that is sent now.
    pub fn silence(&self) -> Silence {
        Silence::new(self.settings.silence, &self.last_piece)
    }

    /// Takes the server out of service, unless it has passed a probe since `link` was made.
    pub fn lose(&self, link: &Arc<Link>, fault: Fault) {
        let mut state = lock(&self.state);
        if matches!(&*state, State::Up(current) if Arc::ptr_eq(current, link)) {
            self.set(&mut state, Err(fault));
            self.lost.notify_one();
        }
    }

    /// Has it probed, and leaves it in service meanwhile. One request can make a sound server fail.
    pub fn doubt(&self) {
        self.doubted.notify_one();
    }

    async fn supervise(&self) {
        let mut breaker = Breaker::new(1, CALM, BACKOFF);
        loop {
            let silence = Silence::new(self.settings.silence * LOADING_PATIENCE, &self.last_piece);
            let link = probe::run(&self.settings, silence).await.map(Arc::new);
            self.set(&mut lock(&self.state), link.clone());
            if let Ok(link) = link {
                breaker.close(Instant::now());
                tokio::select! {
                    () = self.wait_for_loss() => {}
                    fault = self.settle_doubts() => self.lose(&link, fault),
                }
            }
            tokio::time::sleep(breaker.open(Instant::now())).await;
        }
    }

    async fn wait_for_loss(&self) {
        while self.link().is_ok() {
            self.lost.notified().await;
        }
    }

    /// Returns when a probe fails for another reason than that the server is busy.
    async fn settle_doubts(&self) -> Fault {
        loop {
            self.doubted.notified().await;
            match probe::run(&self.settings, self.silence()).await {
                Ok(_) | Err(Fault::Refused(Refusal { status: Some(StatusCode::TOO_MANY_REQUESTS), .. })) => {}
                Err(fault) => return fault,
            }
        }
    }

    /// The listener is told under the lock, so that the status has changed by the time a request is answered.
    fn set(&self, state: &mut State, outcome: Result<Arc<Link>, Fault>) {
        let outcome = outcome.map_err(|fault| self.settings.blame(fault));
        (self.listener)(outcome.as_ref().map(|link| link.context).map_err(String::as_str));
        *state = outcome.map_or_else(State::Down, State::Up);
        self.settled.notify_all();
    }
}
