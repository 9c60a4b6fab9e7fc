//! Owning `control.sock`: one daemon for each runtime folder.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixSocket};

use super::SOCKET_NAME;

const LOCK_NAME: &str = "control.lock";
/// The daemon's user and its group.
const SOCKET_MODE: u32 = 0o660;
const BACKLOG: u32 = 1024;

#[derive(Debug, thiserror::Error)]
pub enum SocketError {
    #[error("another promptd is serving from {}; stop it, or give this one its own runtime_dir", .0.display())]
    Taken(PathBuf),
    #[error("cannot create {}: {error}", path.display())]
    Unusable { path: PathBuf, error: io::Error },
}

/// The listening socket. Dropping it removes its file.
#[derive(Debug)]
pub struct Socket {
    pub(super) listener: UnixListener,
    path: PathBuf,
    /// The kernel lets go of it however the process ends, so a socket file without it is stale.
    _lock: File,
}

impl Socket {
    pub fn bind(runtime_dir: &Path) -> Result<Self, SocketError> {
        let path = runtime_dir.join(SOCKET_NAME);
        let unusable = |error| SocketError::Unusable { path: path.clone(), error };
        fs::create_dir_all(runtime_dir).map_err(unusable)?;
        let lock = File::options().append(true).create(true).mode(0o600).open(runtime_dir.join(LOCK_NAME));
        let lock = lock.map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => SocketError::Taken(runtime_dir.to_owned()),
            TryLockError::Error(error) => unusable(error),
        })?;
        Ok(Self { listener: listen(&path).map_err(unusable)?, path, _lock: lock })
    }

    /// The runtime folder, which no other daemon uses for as long as this socket lives.
    pub fn folder(&self) -> Option<&Path> {
        self.path.parent()
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    match fs::symlink_metadata(path) {
        Ok(stale) if stale.file_type().is_socket() => fs::remove_file(path)?,
        Ok(_) => return Err(io::Error::other("a file that is not a socket is in the way")),
        Err(_) => {}
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    // Nobody can connect before `listen`, so the umask never decides who may.
    fs::set_permissions(path, Permissions::from_mode(SOCKET_MODE))?;
    socket.listen(BACKLOG)
}

impl Drop for Socket {
    fn drop(&mut self) {
        // If this fails, the next daemon finds the file stale.
        let _ = fs::remove_file(&self.path);
    }
}
