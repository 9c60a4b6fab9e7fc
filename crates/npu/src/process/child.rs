//! Reaps a helper on a thread of its own, so that one which cannot die holds up nobody.

use std::io;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use promptd_util::lock;

type Notify = Box<dyn FnOnce(Option<ExitStatus>) + Send>;

#[derive(Clone)]
pub struct Child(Arc<(Mutex<State>, Condvar)>);

enum State {
    Running(std::process::Child, Option<Notify>),
    /// With no status if SIGCHLD is ignored, as the kernel then discards it.
    Ended(Option<ExitStatus>),
}

impl Child {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let process = command.spawn()?;
        let pid = Pid::from_raw(process.id().cast_signed());
        let child = Self(Arc::new((Mutex::new(State::Running(process, None)), Condvar::new())));
        let reaper = child.clone();
        match thread::Builder::new().name("helper-reaper".into()).spawn(move || reaper.reap(pid)) {
            Ok(_) => Ok(child),
            Err(error) => {
                child.kill();
                Err(error)
            }
        }
    }

    fn reap(&self, pid: Pid) {
        // The pid is released only under the lock, so `kill` can never reach a process that has reused it.
        while waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) == Err(Errno::EINTR) {}
        let mut state = self.state();
        let State::Running(process, notify) = &mut *state else { return };
        let notify = notify.take();
        let status = process.wait().ok();
        *state = State::Ended(status);
        drop(state);
        self.0.1.notify_all();
        if let Some(notify) = notify {
            notify(status);
        }
    }

    pub fn on_exit(&self, notify: Notify) {
        let status = match &mut *self.state() {
            State::Running(_, slot) => return *slot = Some(notify),
            State::Ended(status) => *status,
        };
        notify(status);
    }

    /// The exit status, if there is one by `deadline`.
    pub fn wait(&self, deadline: Instant) -> Option<ExitStatus> {
        let left = deadline.saturating_duration_since(Instant::now());
        let waited = self.0.1.wait_timeout_while(self.state(), left, |state| matches!(state, State::Running(..)));
        match *waited.unwrap_or_else(PoisonError::into_inner).0 {
            State::Running(..) => None,
            State::Ended(status) => status,
        }
    }

    pub fn kill(&self) {
        if let State::Running(process, _) = &mut *self.state() {
            // Nothing more can be done about a process that refuses SIGKILL.
            let _ = process.kill();
        }
    }

    /// Returns at once. The helper ends itself after the same time, unless it is stopped or is not a helper at all.
    pub fn kill_after(&self, grace: Duration) {
        let child = self.clone();
        let deadline = Instant::now() + grace;
        let killer = thread::Builder::new().name("helper-killer".into()).spawn(move || {
            child.wait(deadline);
            child.kill();
        });
        if killer.is_err() {
            self.kill();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.0)
    }
}

impl std::fmt::Debug for Child {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Child").finish_non_exhaustive()
    }
}
