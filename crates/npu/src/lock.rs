//! One owner per NPU.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

/// The right to use one NPU.
///
/// It is handed to the helper, which never closes it. So the kernel releases it when the helper's last thread is gone,
/// which is also when the device's memory comes back, and a helper that is stuck in the driver keeps the next one out.
#[derive(Debug)]
pub struct Lock(File);

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("the daemon or another promptd process owns the NPU, or a helper has not ended yet")]
    Busy,
    #[error("cannot lock {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

impl Lock {
    /// Locks `path` without waiting, and makes it if need be. A device node is the best path, as every user and every
    /// configuration agrees on it.
    pub fn acquire(path: &Path) -> Result<Self, LockError> {
        let failed = |cause| LockError::Io { path: path.to_owned(), cause };
        let file = open(path).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(LockError::Busy),
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    // Reading is enough for a lock, and is all that may be allowed on another user's file.
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::options().append(true).create(true).open(path)
        }
        opened => opened,
    }
}

impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
