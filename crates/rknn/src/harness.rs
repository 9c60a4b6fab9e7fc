//! Starts helpers, and runs each test at load in one that has nothing else on the device.

use std::time::{Duration, Instant};

use promptd_npu::{Lock, LockError, Stopper};

use crate::plan::Exhaustion;
use crate::session::Manner;
use crate::{Error, Failure, Session, Settings};

/// How long a helper that was given up may keep the lock: a job in the driver can outlast SIGKILL by 18 seconds.
const DYING: Duration = Duration::from_secs(25);
const LOCK_POLL: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Lock(LockError),
    #[error(transparent)]
    Session(#[from] Error),
    #[error("the NPU is {}: {cause}", .cause.limit().map_or("out of memory".into(), |limit| limit.to_string()))]
    NoMemory { cause: Failure },
    #[error("no NPU core passed its self-test ({0})")]
    NoCore(String),
    #[error("the NPU failed its self-test with several weights, even one run at a time: {0}")]
    NoStep(String),
    #[error("stopped")]
    Stopped,
}

/// Lets another thread interrupt a [`Harness`].
pub trait StartObserver {
    /// Told of each helper, before any vendor code runs in it.
    fn started(&self, _helper: Stopper) {}

    /// Sleeps, and returns false if the work is no longer wanted.
    fn pause(&self, time: Duration) -> bool {
        std::thread::sleep(time);
        true
    }
}

impl StartObserver for () {}

/// A test that takes the helper down with it costs a new helper, and not the other tests.
pub struct Harness<'a> {
    pub settings: &'a Settings,
    observer: &'a dyn StartObserver,
    session: Option<Session>,
}

impl<'a> Harness<'a> {
    /// Waits up to `lock_timeout` for the NPU's lock.
    pub fn start(
        settings: &'a Settings,
        lock_timeout: Duration,
        observer: &'a dyn StartObserver,
    ) -> Result<Self, StartError> {
        Ok(Self { settings, observer, session: Some(launch(settings, lock_timeout, observer)?) })
    }

    /// Runs `test`, and frees all that it made on the device.
    pub fn isolate<T>(&mut self, manner: Manner, test: impl FnOnce(&mut Session) -> T) -> Result<T, StartError> {
        let mut session = self.take_session(manner)?;
        let outcome = test(&mut session);
        self.session = (!session.is_lost() && session.close().is_ok()).then_some(session);
        Ok(outcome)
    }

    pub fn take_session(&mut self, manner: Manner) -> Result<Session, StartError> {
        let mut session = self.session.take().map_or_else(|| launch(self.settings, DYING, self.observer), Ok)?;
        session.adopt(manner)?;
        Ok(session)
    }

    /// The last few lines that the library wrote, if its helper still lives.
    pub fn recent_output(&self) -> Vec<String> {
        self.session.as_ref().map(|session| session.helper().recent_output()).unwrap_or_default()
    }
}

fn launch(settings: &Settings, lock_timeout: Duration, observer: &dyn StartObserver) -> Result<Session, StartError> {
    let deadline = Instant::now() + lock_timeout;
    let mut pause = Duration::ZERO;
    let lock = loop {
        if !observer.pause(std::mem::replace(&mut pause, LOCK_POLL)) {
            return Err(StartError::Stopped);
        }
        match Lock::acquire(&settings.lock) {
            Ok(lock) => break Some(lock),
            Err(LockError::Busy) if Instant::now() < deadline => {}
            Err(LockError::Busy) => return Err(StartError::Lock(LockError::Busy)),
            // As on a read-only system. If the device itself is out of bounds, the library is about to say so.
            Err(error) => {
                tracing::warn!("{error}; using the NPU with no lock");
                break None;
            }
        }
    };
    let mut session = Session::start(settings, lock)?;
    observer.started(session.helper().stopper());
    session.load(settings)?;
    Ok(session)
}
