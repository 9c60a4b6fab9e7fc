//! Makes the process a fit place for vendor code.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::libc;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Pid, dup2_stdin};

/// Moves the socket away from standard input, where a library might read it or a child inherit it.
pub fn take_socket() -> io::Result<UnixStream> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    dup2_stdin(File::open("/dev/null")?)?;
    Ok(socket.into())
}

/// Returns the limit on open descriptors. Call it before starting any thread, as threads inherit the affinity.
pub fn prepare(cpus: &[usize]) -> io::Result<u64> {
    prctl::set_name(c"promptd-helper")?;
    if !cpus.is_empty() {
        let mut set = CpuSet::new();
        cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
        sched_setaffinity(Pid::from_raw(0), &set)?;
    }
    // Dumping gigabytes after an abort would fill an SD card and keep the NPU locked meanwhile.
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    flush_by_line();

    // Every device buffer costs a descriptor, and the usual soft limit is 1024.
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(if setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok() { hard } else { soft })
}

/// C holds back what is written to a pipe, which would lose the lines that explain an abort.
fn flush_by_line() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    // SAFETY: `stdout` is the C library's own stream and nothing has used it yet. With a null buffer it allocates one.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0) };
}
