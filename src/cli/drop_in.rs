//! Writes drop-ins of the configuration, for good or on trial.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use promptd_util::disk::Staged;

use crate::config::{Config, trial};
use crate::scheduler::is_writable;

/// The folder of drop-ins. The daemon runs as another user, and must be able to read them whatever root's umask is.
pub struct DropIns(PathBuf);

/// A drop-in that counts until this is dropped or the process ends.
pub struct Trial {
    path: PathBuf,
    _lock: File,
}

impl DropIns {
    /// Fails now, and not after a long download, if they could not be written.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let folder = std::path::absolute(config.drop_in_folder())?;
        ensure!(
            is_writable(&folder),
            "--use writes to {}, which needs root and a writable file system; try sudo",
            folder.display()
        );
        Ok(Self(folder))
    }

    /// Makes the folder, and waits for any other process that is changing it. The lock lasts as long as the result.
    pub fn lock(&self) -> anyhow::Result<File> {
        let lock = || -> io::Result<File> {
            let missing: Vec<_> = self.0.ancestors().take_while(|folder| !folder.exists()).collect();
            fs::create_dir_all(&self.0)?;
            missing.iter().try_for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(0o755)))?;
            let folder = File::open(&self.0)?;
            folder.lock()?;
            Ok(folder)
        };
        lock().with_context(|| format!("cannot write to {}", self.0.display()))
    }

    pub fn write(&self, name: &str, text: &str) -> anyhow::Result<()> {
        let path = self.0.join(name);
        stage(&path, text).and_then(Staged::commit).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn put_on_trial(&self, name: &str, text: &str) -> anyhow::Result<Trial> {
        let path = trial::path_for(&self.0.join(name));
        let begin = || -> io::Result<File> {
            let staged = stage(&path, text)?;
            let lock = staged.file.try_clone()?;
            trial::hold(&lock)?;
            staged.commit()?;
            Ok(lock)
        };
        let lock = begin().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Trial { path, _lock: lock })
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        // Without its lock, a file that stays means nothing.
        let _ = fs::remove_file(&self.path);
    }
}

fn stage(path: &Path, text: &str) -> io::Result<Staged> {
    let mut staged = Staged::create(path)?;
    staged.file.set_permissions(Permissions::from_mode(0o644))?;
    staged.file.write_all(text.as_bytes())?;
    Ok(staged)
}
