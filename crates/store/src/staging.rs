//! `.NAME.pull/`: the staging folder, in which a model is put together, and the lock on that name.
//!
//! It lies beside the models, since a rename cannot cross file systems.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use promptd_util::disk;

/// Held by the one process that may change a model. An empty folder is removed when it is dropped.
pub(super) struct StagingFolder {
    pub path: PathBuf,
    _lock: File,
}

impl StagingFolder {
    /// The model that a folder of this name is for.
    pub fn model_of(folder_name: &str) -> Option<&str> {
        folder_name.strip_prefix('.')?.strip_suffix(".pull")
    }

    /// Takes the lock, and settles any switch that its last holder left. If another process has it, `when_busy` can
    /// refuse to wait by failing.
    pub fn enter(models: &Path, name: &str, mut when_busy: impl FnMut() -> io::Result<()>) -> io::Result<Self> {
        let path = models.join(format!(".{name}.pull"));
        fs::create_dir_all(models)?;
        loop {
            match fs::create_dir(&path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            let lock = match File::open(&path) {
                // Its last holder has just removed it.
                Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => continue,
                result => result?,
            };
            if !disk::try_lock(&lock)? {
                when_busy()?;
                lock.lock()?;
            }
            if disk::is_at(&lock, &path) {
                super::switch::settle(&path)?;
                return Ok(Self { path, _lock: lock });
            }
        }
    }

    pub fn clear(&self) -> io::Result<()> {
        self.retain(|_| false)
    }

    /// Deletes every file that `keep` does not want.
    pub fn retain(&self, keep: impl Fn(&Path) -> bool) -> io::Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let path = entry?.path();
            if !keep(&path) {
                super::compiled::remove(path)?;
            }
        }
        Ok(())
    }
}

impl Drop for StagingFolder {
    fn drop(&mut self) {
        // This fails, as it should, while there is something to resume.
        let _ = fs::remove_dir(&self.path);
    }
}
