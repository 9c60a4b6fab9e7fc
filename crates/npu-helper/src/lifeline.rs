//! Ends the helper when the daemon is gone, even if every other thread is stuck in a vendor call.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

/// Starts the watch. Once the socket closes or SIGTERM arrives, the process has `grace` to end by itself.
pub fn watch(socket: UnixStream, grace: Duration) -> io::Result<()> {
    // A stopped helper could not notice anything. SIGKILL here would rule out an orderly shutdown, and would also be
    // sent when only the thread that started the helper ends.
    prctl::set_pdeathsig(Signal::SIGCONT)?;
    let stops = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stops.thread_block()?;
    let signals = SignalFd::with_flags(&stops, SfdFlags::SFD_CLOEXEC)?;

    thread::Builder::new().name("lifeline".into()).spawn(move || {
        // A hang-up is reported without being asked for, so requests do not wake this thread.
        let mut watched =
            [PollFd::new(socket.as_fd(), PollFlags::empty()), PollFd::new(signals.as_fd(), PollFlags::POLLIN)];
        while poll(&mut watched, PollTimeout::NONE) == Err(Errno::EINTR) {}
        let _ = socket.shutdown(Shutdown::Both);
        thread::sleep(grace);
        let _ = kill(Pid::this(), Signal::SIGKILL);
    })?;
    Ok(())
}
