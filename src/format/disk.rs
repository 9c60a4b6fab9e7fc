//! Writing large files so that a crash, a full disk or a second writer leaves no half file under the real name.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use indicatif::DecimalBytes;
use nix::libc::O_NOFOLLOW;
use nix::sys::statvfs::statvfs;

/// A file written as `PATH.promptd-part`, which becomes `PATH` when it is committed and is deleted if it is dropped.
///
/// The name is fixed, so that what a killed process left behind is reused and does not pile up. A plain `.part` could
/// be a browser's download.
pub struct Staged {
    pub file: File,
    part: PathBuf,
    path: PathBuf,
}

impl Staged {
    pub fn create(path: &Path) -> io::Result<Self> {
        let part = path.with_added_extension("promptd-part");
        let file = File::options().write(true).create(true).truncate(false).custom_flags(O_NOFOLLOW).open(&part)?;
        if !(try_lock(&file)? && is_at(&file, &part)) {
            return Err(io::Error::new(ErrorKind::ResourceBusy, "another process is writing it"));
        }
        file.set_len(0)?;
        Ok(Self { file, part, path: path.to_owned() })
    }

    pub fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        rename(&self.part, &self.path)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if is_at(&self.file, &self.part) {
            // There is nobody to tell, and the next attempt overwrites it.
            let _ = fs::remove_file(&self.part);
        }
    }
}

/// A rename that a power cut does not undo.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    File::open(folder_of(to))?.sync_all()
}

/// Takes an exclusive lock, unless another process has it.
pub fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(fs::TryLockError::WouldBlock) => Ok(false),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}

/// Whether `path` still names `file`. A lock means nothing once its last holder has renamed or deleted the file.
pub fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(a), Ok(b)) if (a.dev(), a.ino()) == (b.dev(), b.ino()))
}

/// Fails unless the file system under `path` can take `needed` more bytes.
pub fn ensure_room(path: &Path, needed: u64) -> io::Result<()> {
    let stats = statvfs(path)?;
    let free = stats.blocks_available().saturating_mul(stats.fragment_size());
    if free < needed {
        let message =
            format!("not enough disk space: {} is needed and {} is free", DecimalBytes(needed), DecimalBytes(free));
        return Err(io::Error::new(ErrorKind::StorageFull, message));
    }
    Ok(())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
