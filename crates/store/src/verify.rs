//! Checks a model's files against the hashes in its record.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use nix::libc::{EBADMSG, EIO, EUCLEAN};
use promptd_util::CancelToken;
use promptd_util::disk::Stamp;
use promptd_util::progress::Progress;

use super::Model;
use super::checksum::Checksum;
use super::names::{is_projector, record_path};
use super::record::StoredFile;

/// The first of each kind. A model with none is verified.
#[derive(Debug, Default)]
pub struct Findings {
    /// Which file, and how.
    pub damaged: Option<String>,
    /// A file that is not the one that was pulled.
    pub replaced: Option<String>,
    /// Why a file could not be checked.
    pub unchecked: Option<String>,
}

impl Findings {
    /// Why a model that is not damaged is unverified, if it is.
    pub fn doubt(&self) -> Option<String> {
        let replaced = self.replaced.as_ref().map(|file| format!("{file} was replaced since it was pulled"));
        replaced.or_else(|| self.unchecked.clone())
    }
}

enum Outcome {
    Sound,
    Damaged,
    Replaced,
}

impl Model {
    pub fn verify(&self, cancel: &CancelToken, progress: &mut dyn Progress) -> Findings {
        self.verify_where(|_| true, cancel, progress)
    }

    /// Checks only what opening `path` reads: the projector, or all but the projector.
    pub fn verify_part(&self, path: &Path, cancel: &CancelToken) -> Findings {
        let wants_projector = is_projector(&self.name, path);
        self.verify_where(|file| is_projector(&self.name, file) == wants_projector, cancel, &mut ())
    }

    pub(super) fn recorded_files(&self) -> Vec<StoredFile> {
        self.record.as_ref().map(|record| record.stored_files(self)).unwrap_or_default()
    }

    fn verify_where(
        &self,
        is_wanted: impl Fn(&Path) -> bool,
        cancel: &CancelToken,
        progress: &mut dyn Progress,
    ) -> Findings {
        let mut recorded = self.recorded_files();
        if recorded.is_empty() {
            return Findings { unchecked: Some("no hash was recorded".into()), ..Findings::default() };
        }
        let unrecorded = |path: &PathBuf| {
            let name = path.file_name().filter(|_| is_wanted(path))?;
            (!recorded.iter().any(|file| file.path.starts_with(name))).then(|| name.display().to_string())
        };
        let mut findings = Findings {
            damaged: None,
            replaced: self.files.iter().find_map(unrecorded),
            unchecked: self.projector.iter().find_map(unrecorded).map(|name| format!("{name} has no recorded hash")),
        };
        recorded.retain(|file| is_wanted(&file.path));

        let total = recorded.iter().map(|file| file.size).fold(0, u64::saturating_add);
        progress.start(&format!("checking {}", self.name), 0, total);
        let mut missing = None;
        for file in &recorded {
            let name = file.path.display();
            let (kind, text) = match self.check(file, cancel, progress) {
                Ok(Outcome::Sound) => continue,
                Ok(Outcome::Damaged) => (&mut findings.damaged, format!("{name} does not match its hash")),
                Ok(Outcome::Replaced) => (&mut findings.replaced, name.to_string()),
                Err(error) if error.kind() == ErrorKind::NotFound => (&mut missing, format!("{name} is missing")),
                Err(error) if is_disk_fault(&error) => (&mut findings.damaged, format!("{name}: {error}")),
                Err(error) => (&mut findings.unchecked, format!("{name}: {error}")),
            };
            kind.get_or_insert(text);
        }
        // Another model need not have the same files.
        findings.damaged = findings.damaged.or(missing.filter(|_| findings.replaced.is_none()));
        findings
    }

    fn check(&self, recorded: &StoredFile, cancel: &CancelToken, progress: &mut dyn Progress) -> io::Result<Outcome> {
        let path = self.folder().join(&recorded.path);
        // Opening a pipe would block.
        if !path.metadata()?.is_file() {
            return Ok(Outcome::Replaced);
        }
        let file = File::open(path)?;
        let now = Stamp::of(&file)?;
        if now.size == recorded.size {
            let checksum = Checksum::like(&recorded.hash, recorded.size);
            let mut checksum = checksum.ok_or_else(|| io::Error::other("what was recorded is no hash"))?;
            checksum.read(&file, |count| {
                progress.advance(count);
                cancel.step();
                if cancel.is_cancelled() { Err(io::Error::other("the check was cancelled")) } else { Ok(()) }
            })?;
            if checksum.to_hex() == recorded.hash {
                return Ok(Outcome::Sound);
            }
        }
        let record = Stamp::at(&record_path(self.folder(), &self.name))?;
        let is_store_copied = self.record.as_ref().and_then(|record| record.inode) != Some(record.inode);
        let is_damaged = match &recorded.provenance {
            Some(provenance) => provenance.is_damaged(&file, recorded.size, is_store_copied)?,
            // All that is known is that the record was written last.
            None => now.size == recorded.size && now.mtime <= record.mtime,
        };
        Ok(if is_damaged { Outcome::Damaged } else { Outcome::Replaced })
    }
}

/// The last two are how file systems report a failed checksum and corrupt metadata.
fn is_disk_fault(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(EIO | EBADMSG | EUCLEAN))
}
