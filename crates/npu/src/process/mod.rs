//! A running helper, as the daemon sees it: started, called with deadlines, and stopped without ever waiting on it for
//! long.

mod child;
mod output;
mod program;
#[cfg(test)]
mod tests;

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::ExitStatus;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use promptd_npu_helper as helper;
use promptd_npu_helper::wire::Channel;
use promptd_npu_helper::{Hello, Vendor, Welcome, wire};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Lock;
use child::Child;
use output::Output;
pub use program::Program;

/// For a helper to start and greet. No vendor code has run by then.
const START: Duration = Duration::from_secs(10);

/// For the exit status and last words of a helper that hung up. One that is stuck in the kernel has neither.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// How to start one helper.
#[derive(Clone, Debug)]
pub struct Launch {
    pub program: Program,
    /// The device's name, for logs.
    pub device: String,
    pub vendor: Vendor,
    /// How long an orderly shutdown may take before the helper is killed.
    pub grace: Duration,
    /// Where its threads may run. If empty, wherever the calling thread may.
    pub cpus: Vec<usize>,
}

/// Each of these leaves the helper stopped or stopping.
#[derive(Debug, thiserror::Error)]
pub enum HelperError {
    #[error("cannot start the helper {program}: {cause}")]
    Start { program: String, cause: io::Error },
    #[error("the helper is from promptd {0}, not {release}", release = helper::RELEASE)]
    Release(String),
    #[error("the helper did not answer within {:.1} s", .0.as_secs_f32())]
    Hung(Duration),
    #[error("the helper ended{}{}",
        .status.map(|status| format!(" ({status})")).unwrap_or_default(),
        .last_line.as_ref().map(|line| format!(" after writing {line:?}")).unwrap_or_default())]
    Ended { status: Option<ExitStatus>, last_line: Option<String> },
    #[error("cannot talk to the helper: {0}")]
    Protocol(io::Error),
}

/// A helper process. Dropping it shuts the helper down in order, and waits for that for no longer than its grace.
#[derive(Debug)]
pub struct Helper {
    channel: Channel,
    stopper: Stopper,
    _socket: Arc<UnixStream>,
    child: Child,
    output: Output,
    grace: Duration,
    welcome: Welcome,
    lost: bool,
}

/// Stops a helper from another thread. A call in progress returns at once.
#[derive(Clone, Debug)]
pub struct Stopper(Weak<UnixStream>);

impl Stopper {
    pub fn stop(&self) {
        if let Some(socket) = self.0.upgrade() {
            // It fails only if the socket is closed already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Helper {
    /// Starts a helper, which takes over `lock`.
    pub fn start(launch: &Launch, lock: Option<Lock>) -> Result<Self, HelperError> {
        let mut helper =
            Self::spawn(launch).map_err(|cause| HelperError::Start { program: launch.program.to_string(), cause })?;
        let release: String = helper.receive(START)?;
        if release != helper::RELEASE {
            return Err(HelperError::Release(release));
        }
        let hello = Hello { vendor: launch.vendor, grace: launch.grace, cpus: launch.cpus.clone() };
        helper.welcome = helper.call(&hello, lock.as_ref().map(AsFd::as_fd).as_slice(), START)?;
        Ok(helper)
    }

    fn spawn(launch: &Launch) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let (reader, writer) = io::pipe()?;
        let channel = Channel::new(ours.try_clone()?);
        let output = Output::capture(reader, launch.device.clone())?;
        let child = launch.program.with_command(|command| {
            command.stdin(OwnedFd::from(theirs)).stdout(writer.try_clone()?).stderr(writer);
            // Ctrl-C is for the daemon, which may need its helper to finish what it has accepted.
            Child::spawn(command.process_group(0))
        })?;
        let socket = Arc::new(ours);
        let stopper = Stopper(Arc::downgrade(&socket));
        let grace = launch.grace;
        let welcome = Welcome::default();
        Ok(Self { channel, stopper, _socket: socket, child, output, grace, welcome, lost: false })
    }

    /// The helper's limit on open descriptors.
    pub fn descriptors(&self) -> u64 {
        self.welcome.descriptors
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Has `notify` called when the process has ended for any reason, at once if it has already. That is how a death
    /// is noticed between calls.
    pub fn on_exit(&self, notify: impl FnOnce(HelperError) + Send + 'static) {
        let output = self.output.clone();
        self.child.on_exit(Box::new(move |status| {
            notify(HelperError::Ended { status, last_line: output.last_line(Instant::now() + LAST_WORDS) });
        }));
    }

    /// The last few lines that the vendor's library wrote, oldest first.
    pub fn recent_output(&self) -> Vec<String> {
        self.output.recent()
    }

    /// Sends `request` and waits for one reply.
    pub fn call<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
        limit: Duration,
    ) -> Result<T, HelperError> {
        self.send(request, descriptors, limit)?;
        self.receive(limit)
    }

    pub fn send(
        &mut self,
        request: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
        limit: Duration,
    ) -> Result<(), HelperError> {
        self.channel.send(request, descriptors, Some(Instant::now() + limit)).map_err(|error| self.lose(error, limit))
    }

    /// Waits for the next message, asleep in the kernel.
    pub fn receive<T: DeserializeOwned>(&mut self, limit: Duration) -> Result<T, HelperError> {
        self.receive_attached(limit).map(|(reply, _)| reply)
    }

    /// The same, with the descriptors that came with it.
    pub fn receive_attached<T: DeserializeOwned>(&mut self, limit: Duration) -> Result<(T, Vec<OwnedFd>), HelperError> {
        self.channel.receive(Some(Instant::now() + limit)).map_err(|error| self.lose(error, limit))
    }

    /// Waits for up to `limit` and loses nothing, for a caller that has more to watch than a deadline.
    pub fn has_message(&self, limit: Duration) -> bool {
        self.channel.is_readable(Instant::now() + limit)
    }

    /// For such a caller, when the helper has made no progress for `limit`.
    pub fn give_up(&mut self, limit: Duration) -> HelperError {
        self.lose(io::ErrorKind::TimedOut.into(), limit)
    }

    /// Gives the helper up. It gets its grace in the background, since a kill in the middle of a call can hang a
    /// device.
    fn lose(&mut self, error: io::Error, limit: Duration) -> HelperError {
        if !std::mem::replace(&mut self.lost, true) {
            self.stopper.stop();
            self.child.kill_after(self.grace);
        }
        if wire::is_hang_up(&error) {
            let deadline = Instant::now() + LAST_WORDS;
            HelperError::Ended { status: self.child.wait(deadline), last_line: self.output.last_line(deadline) }
        } else if error.kind() == io::ErrorKind::TimedOut {
            HelperError::Hung(limit)
        } else {
            HelperError::Protocol(error)
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if !self.lost {
            self.stopper.stop();
            if self.child.wait(Instant::now() + self.grace).is_none() {
                self.child.kill();
            }
        }
    }
}
