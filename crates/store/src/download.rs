//! Downloads one file, resuming it with range requests and verifying its checksum.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use promptd_util::progress::Progress;

use super::checksum::{BUFFER_BYTES, Checksum};
use super::header::HeaderCheck;
use super::hub::{Hub, HubError, RemoteFile};
use super::retry::Retries;
use super::{Reference, StoreError};

pub(super) struct Download<'a> {
    hub: &'a Hub,
    source: &'a Reference,
    pub remote: &'a RemoteFile,
    /// Where the file goes once it is verified.
    pub target: PathBuf,
    /// Named after the hash, so that bytes of an older revision are never continued.
    pub part: PathBuf,
    /// The hash's state before the first byte.
    seed: Checksum,
    /// It is a model's GGUF, and ends early if its header shows that it cannot run.
    pub checks_header: bool,
}

/// The bytes on disk so far.
struct Part {
    file: File,
    len: u64,
    digest: Checksum,
    header: Option<HeaderCheck>,
}

impl<'a> Download<'a> {
    /// Prepares to fetch `remote` as `target`.
    pub fn new(hub: &'a Hub, source: &'a Reference, remote: &'a RemoteFile, target: PathBuf) -> Result<Self, HubError> {
        let seed = match Checksum::like(&remote.hash, remote.size) {
            Some(seed) => seed,
            // A gated repository lists its files to everyone, but with stars for their hashes.
            None if remote.hash.starts_with('*') => return Err(hub.refusal()),
            None => return Err(HubError::Protocol(format!("it lists no checksum for {:?}", remote.path))),
        };
        let part = target.with_file_name(format!("{}.part", remote.hash));
        Ok(Self { hub, source, remote, target, part, seed, checks_header: false })
    }

    /// How much more disk space the file will take.
    pub fn missing_bytes(&self) -> u64 {
        let len = |path: &Path| fs::metadata(path).map_or(0, |metadata| metadata.len());
        self.remote.size.saturating_sub(len(&self.part).max(len(&self.target)))
    }

    pub fn run(&self, progress: &mut dyn Progress) -> Result<(), StoreError> {
        let failed = StoreError::at(&self.part);
        let mut part = self.open(progress).map_err(failed)?;
        let is_resumed = part.len > 0;
        self.check_header(&mut part)?;
        self.complete(&mut part, progress)?;
        if is_resumed && !self.matches(&part) {
            // A power cut can leave zeros where the last bytes were.
            progress.note("what was downloaded earlier is damaged or out of date; starting again");
            self.empty(&mut part).map_err(failed)?;
            self.complete(&mut part, progress)?;
        }
        if !self.matches(&part) {
            fs::remove_file(&self.part).map_err(failed)?;
            return Err(StoreError::Checksum(self.remote.path.clone()));
        }
        part.file.sync_all().and_then(|()| fs::rename(&self.part, &self.target)).map_err(failed)
    }

    /// Takes up what an earlier pull left, finished or not, and hashes it.
    fn open(&self, progress: &mut dyn Progress) -> io::Result<Part> {
        if self.target.exists() {
            fs::rename(&self.target, &self.part)?;
        }
        let file = File::options().read(true).append(true).create(true).open(&self.part)?;
        let len = file.metadata()?.len();
        if len > 0 {
            progress.start(&format!("checking what there is of {}", self.remote.path), 0, len);
        }
        let mut part = Part { file, len, digest: self.seed.clone(), header: self.header_check() };
        part.digest.read(&part.file, |count| {
            progress.advance(count);
            Ok(())
        })?;
        Ok(part)
    }

    fn complete(&self, part: &mut Part, progress: &mut dyn Progress) -> Result<(), StoreError> {
        let mut retries = Retries::default();
        let mut furthest = part.len;
        while part.len < self.remote.size {
            match self.transfer(part, progress) {
                Err(StoreError::Hub(error)) => {
                    // A poor link may break any number of times, as long as the file keeps growing.
                    if part.len > furthest {
                        retries = Retries::default();
                        furthest = part.len;
                    }
                    retries.wait(error, progress)?;
                }
                result => result?,
            }
        }
        Ok(())
    }

    /// One request for all that is missing.
    fn transfer(&self, part: &mut Part, progress: &mut dyn Progress) -> Result<(), StoreError> {
        let failed = StoreError::at(&self.part);
        let (start, body) = self.hub.fetch(self.source, &self.remote.path, part.len)?;
        if start != part.len {
            self.empty(part).map_err(failed)?;
        }
        progress.start(&format!("downloading {}", self.remote.path), part.len, self.remote.size);
        let mut body = body.take(self.remote.size - part.len);
        let mut buffer = vec![0; BUFFER_BYTES];
        while part.len < self.remote.size {
            let bytes = match body.read(&mut buffer).map_err(HubError::Interrupted)? {
                0 => return Err(HubError::Interrupted(ErrorKind::UnexpectedEof.into()).into()),
                count => &buffer[..count],
            };
            part.file.write_all(bytes).map_err(failed)?;
            part.digest.update(bytes);
            part.len += bytes.len() as u64;
            progress.advance(bytes.len() as u64);
            self.check_header(part)?;
        }
        Ok(())
    }

    fn header_check(&self) -> Option<HeaderCheck> {
        self.checks_header.then(|| HeaderCheck::new(self.remote))
    }

    fn check_header(&self, part: &mut Part) -> Result<(), StoreError> {
        let Some(header) = &mut part.header else { return Ok(()) };
        header
            .look(&self.part, part.len)
            .map_err(|cause| StoreError::Unsupported { file: self.remote.path.clone(), cause })
    }

    fn empty(&self, part: &mut Part) -> io::Result<()> {
        part.len = 0;
        part.digest = self.seed.clone();
        part.header = self.header_check();
        part.file.set_len(0)
    }

    fn matches(&self, part: &Part) -> bool {
        part.digest.to_hex() == self.remote.hash
    }
}
