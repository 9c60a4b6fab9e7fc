//! File system calls for large files: atomic replacement, locks, free space, and telling that a file has changed.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use indicatif::DecimalBytes;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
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
    sync_folder(folder_of(to))
}

/// Swaps two entries of any kind in one step. Some file systems cannot, such as exFAT and NFS.
pub fn exchange(a: &Path, b: &Path) -> io::Result<()> {
    Ok(renameat2(AT_FDCWD, a, AT_FDCWD, b, RenameFlags::RENAME_EXCHANGE)?)
}

pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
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

/// What `stat` tells of a file's identity and its last change. Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub inode: u64,
    pub links: u64,
    pub size: u64,
    pub mtime: i64,
    /// Unlike `mtime`, it cannot be set back. It also moves on a rename, a link, an unlink, `chmod` and `chown`.
    pub ctime: i64,
}

impl Stamp {
    /// Follows links.
    pub fn at(path: &Path) -> io::Result<Self> {
        fs::metadata(path).map(Self::from)
    }

    pub fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(Self::from)
    }
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Self {
        let nanoseconds = |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        Self {
            inode: file.ino(),
            links: file.nlink(),
            size: file.size(),
            mtime: nanoseconds(file.mtime(), file.mtime_nsec()),
            ctime: nanoseconds(file.ctime(), file.ctime_nsec()),
        }
    }
}
