//! Drop-ins on trial: `NAME.toml.trial` stands in for `NAME.toml`, but only while its writer holds a lock on it.
//!
//! The kernel drops the lock when that process ends, so neither a kill nor a power cut leaves a trial in force. It is a
//! write lock of `fcntl`, which unlike `flock` cannot be taken by someone who may only read the file.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, F_RDLCK, F_UNLCK, F_WRLCK, SEEK_SET, c_int, c_short};

const EXTENSION: &str = "trial";

pub fn path_for(drop_in: &Path) -> PathBuf {
    drop_in.with_added_extension(EXTENSION)
}

/// Puts the trial in force until `file` is closed.
pub fn hold(file: &File) -> io::Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&whole_file(F_WRLCK)))?;
    Ok(())
}

/// The drop-in that `path` stands in for, if it is a trial in force.
pub(super) fn replaced_by(path: &Path) -> Option<PathBuf> {
    if path.extension()? != EXTENSION || !path.is_file() {
        return None;
    }
    let mut obstacle = whole_file(F_RDLCK);
    fcntl(File::open(path).ok()?, FcntlArg::F_OFD_GETLK(&mut obstacle)).ok()?;
    (c_int::from(obstacle.l_type) != F_UNLCK).then(|| path.with_extension(""))
}

fn whole_file(kind: c_int) -> libc::flock {
    libc::flock { l_type: kind as c_short, l_whence: SEEK_SET as c_short, l_start: 0, l_len: 0, l_pid: 0 }
}
