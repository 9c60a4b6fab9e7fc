//! The helper process: the only place where vendor code runs.
//!
//! A static promptd carries this crate as a small dynamic program, so it uses no other crate of the workspace.
//!
//! The socket to the daemon arrives as standard input. The daemon sends [`Hello`], the helper answers [`Welcome`], and
//! the rest is in the vendor's own protocol. The helper shuts down in order when the socket closes.

pub mod axera;
mod lifeline;
pub mod rknn;
mod setup;
pub mod shared;
pub mod wire;

use std::io;
use std::os::fd::IntoRawFd;
use std::process::ExitCode;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use wire::Channel;

/// The argument that makes promptd's own binary act as a helper.
pub const ARGUMENT: &str = "--npu-helper";

/// The protocol may change in any release, so both ends must be of the same one. The helper sends this first.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Whose library a helper drives.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Vendor {
    Rknn,
    Axera,
}

/// The daemon's first message. The NPU's lock travels with it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub vendor: Vendor,
    /// How long an orderly shutdown may take before the helper ends itself.
    pub grace: Duration,
    /// Where the helper's threads may run. If empty, wherever the thread that started it may.
    pub cpus: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Welcome {
    /// The helper's limit on open descriptors, after raising it.
    pub descriptors: u64,
}

/// Whether this process was started as a helper.
pub fn is_requested() -> bool {
    std::env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT)
}

/// Serves the daemon on standard input until it hangs up.
pub fn main() -> ExitCode {
    let served = run(|vendor, channel| match vendor {
        Vendor::Rknn => rknn::serve(channel),
        Vendor::Axera => axera::serve(channel),
    });
    match served {
        Err(error) if !wire::is_hang_up(&error) => {
            eprintln!("promptd helper: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Prepares the process, greets the daemon and hands the channel to `serve`, which returns once it has released the
/// device.
pub fn run(serve: impl FnOnce(Vendor, Channel) -> io::Result<()>) -> io::Result<()> {
    let socket = setup::take_socket()?;
    let mut channel = Channel::new(socket.try_clone()?);
    channel.send(RELEASE, &[], None)?;
    let (hello, locks) = channel.receive::<Hello>(None)?;
    for lock in locks {
        // Left for the kernel to close, after the last thread has come out of the driver.
        let _ = lock.into_raw_fd();
    }
    let descriptors = setup::prepare(&hello.cpus)?;
    lifeline::watch(socket, hello.grace)?;
    channel.send(&Welcome { descriptors }, &[], None)?;
    serve(hello.vendor, channel)
}

/// Loads a vendor's library for the rest of the process's life. Unloading one runs destructors that were written for
/// the process's exit.
#[allow(unsafe_code)]
fn load_library(path: &std::path::Path) -> Result<&'static libloading::Library, String> {
    // SAFETY: loading runs the library's initialisers, which nobody here can vouch for. That is why this is a process
    // of its own, whose results the daemon distrusts.
    match unsafe { libloading::Library::new(path) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(std::error::Error::source(&error).unwrap_or(&error).to_string()),
    }
}
