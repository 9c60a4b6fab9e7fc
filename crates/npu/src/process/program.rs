//! What to execute to get a helper.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::errno::Errno;
use nix::libc::MFD_EXEC;
use nix::sys::memfd::{MFdFlags, memfd_create};
use promptd_npu_helper as helper;

const NAME: &str = "promptd-helper";

/// A static binary cannot load a vendor's library, so it carries a dynamic program that can.
#[cfg(all(target_feature = "crt-static", target_env = "gnu"))]
const CARRIED: Option<&[u8]> =
    Some(include_bytes!(env!("PROMPTD_HELPER", "a static promptd carries its helper; build it with scripts/dist")));
#[cfg(not(all(target_feature = "crt-static", target_env = "gnu")))]
const CARRIED: Option<&[u8]> = None;

#[derive(Clone)]
pub struct Program {
    pub(super) source: Source,
    pub(super) arguments: Vec<String>,
}

#[derive(Clone)]
pub(super) enum Source {
    File(PathBuf),
    Carried(&'static [u8]),
}

impl Program {
    /// The program that the `helper` key names, or else the carried one, or else this very binary, even if an upgrade
    /// has replaced its file.
    pub fn new(configured: Option<&Path>) -> Self {
        let source = match (configured, CARRIED) {
            (Some(path), _) => Source::File(path.to_owned()),
            (None, Some(image)) => Source::Carried(image),
            (None, None) => Source::File("/proc/self/exe".into()),
        };
        Self { source, arguments: vec![helper::ARGUMENT.into()] }
    }

    /// For a test binary, which has no `main` of ours: it runs only the ignored test named `entry`, which is to call
    /// [`Self::serve_if_test_helper`].
    pub fn test_binary(entry: &str) -> Self {
        let arguments = ["--exact", entry, "--ignored", "--nocapture", "--quiet"];
        Self { source: Source::File("/proc/self/exe".into()), arguments: arguments.map(String::from).into() }
    }

    /// Does nothing unless this process was started from [`Self::test_binary`].
    pub fn serve_if_test_helper() {
        if std::env::args().next().is_some_and(|name| name == NAME) {
            std::process::exit(i32::from(helper::main() != std::process::ExitCode::SUCCESS));
        }
    }

    /// Lends `spawn` a command, whose path may be good only during the call.
    pub(super) fn with_command<T>(&self, spawn: impl FnOnce(&mut Command) -> io::Result<T>) -> io::Result<T> {
        let start = |path: &Path| spawn(Command::new(path).arg0(NAME).args(&self.arguments));
        match &self.source {
            Source::File(path) => start(path),
            Source::Carried(image) => in_memory(image)
                .and_then(|file| start(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd()))))
                .map_err(explain),
        }
    }
}

/// An executable file that is on no disk, so a read-only or `noexec` one is no obstacle.
fn in_memory(image: &[u8]) -> io::Result<File> {
    let create = |flags| memfd_create(NAME, MFdFlags::MFD_CLOEXEC | MFdFlags::from_bits_retain(flags));
    let mut file = File::from(match create(MFD_EXEC) {
        // Before Linux 6.3 there is no such flag, and every memfd is executable.
        Err(Errno::EINVAL) => create(0)?,
        created => created?,
    });
    file.write_all(image)?;
    Ok(file)
}

/// The bare error would seem to be about a file that the user can look for.
fn explain(error: io::Error) -> io::Error {
    let advice = match error.kind() {
        ErrorKind::NotFound => "it needs glibc's loader and /proc, as the vendors' libraries do",
        ErrorKind::PermissionDenied => "where vm.memfd_noexec forbids it, set helper to the path of promptd-helper",
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{error}; {advice}"))
}

impl fmt::Display for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::File(path) => path.display().fmt(formatter),
            Source::Carried(_) => formatter.write_str("that promptd carries"),
        }
    }
}

/// A derived one would print the carried bytes.
impl fmt::Debug for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Program({self})")
    }
}
