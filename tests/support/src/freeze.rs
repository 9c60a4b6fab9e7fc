//! A daemon whose inference hangs, as it would in a device call that never returns.

use std::fs;
use std::sync::mpsc::{self, Sender};
use std::thread;

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::process::{Process, wait_for};

/// While it lives, every thread of the process but the first stands still.
pub struct Frozen {
    _thaw: Sender<()>,
}

impl Frozen {
    /// The process must be idle, so that no thread is caught holding a lock.
    pub fn workers_of(process: &Process) -> Self {
        let main = process.pid();
        let tasks = fs::read_dir(format!("/proc/{main}/task")).expect("cannot list the threads");
        let ids = tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
        let workers: Vec<_> = ids.filter(|&id| id != main).collect();
        let (thaw, thawed) = mpsc::channel();
        let (froze, frozen) = mpsc::channel();
        // The kernel lets traced threads go when their tracer ends, so the tracer is a thread of its own.
        thread::spawn(move || {
            for worker in workers {
                wait_for("a thread to sleep", || matches!(state(worker), Some('S') | None).then_some(()));
                match ptrace::seize(worker, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(worker)) {
                    Ok(()) => wait_for("a thread to stop", || matches!(state(worker), Some('t' | 'Z')).then_some(())),
                    Err(error) => assert_eq!(state(worker), None, "cannot trace a child's thread: {error}"),
                }
            }
            let _ = froze.send(());
            let _ = thawed.recv();
        });
        frozen.recv().expect("the threads were not frozen");
        Self { _thaw: thaw }
    }

    /// A process cannot be reaped while its threads are traced, so this thaws it once it has exited.
    pub fn until_exit_of(self, process: &Process) {
        wait_for("the process to exit", || (state(process.pid()) == Some('Z')).then_some(()));
    }
}

/// The letter that `ps` would show, unless the thread is gone.
fn state(thread: Pid) -> Option<char> {
    fs::read_to_string(format!("/proc/{thread}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}
