//! The prefix cache's disk tier: a folder of saved prompts that all models share, with LRU eviction. Whatever goes
//! wrong in it costs only time.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use promptd_model::{Decoder, Snapshot};
use promptd_util::disk::{Staged, ensure_room};
use promptd_util::{CancelToken, lock};
use tracing::warn;

use super::write_budget::WriteBudget;
use super::{Entry, Scope, Scoped, file};

const EXTENSION: &str = "prompt";
const WRITE_BUDGET_FILE: &str = "allowance.json";
const MAX_FILES: usize = 64;
/// A cache must not be what fills the disk.
const LEFT_FREE: u64 = 64 << 20;

pub struct DiskCache {
    folder: PathBuf,
    limit: u64,
    files: Mutex<Vec<Arc<Saved>>>,
    /// Counts uses, since a board's clock cannot be trusted to order them. A file is named after its stamp.
    stamps: AtomicU64,
    /// Held by whoever writes.
    write_budget: Mutex<WriteBudget>,
    has_complained: AtomicBool,
    takes_conversations: AtomicBool,
}

pub(super) struct Saved {
    path: PathBuf,
    key: u128,
    pub ids: Vec<u32>,
    scope: Scope,
    pub bytes: u64,
    last_use: AtomicU64,
}

impl DiskCache {
    /// Clears out what is unreadable, half written or past `limit`. The folder is made when it is first needed.
    pub fn open(folder: PathBuf, limit: u64) -> Arc<Self> {
        let mut files = Vec::new();
        for path in fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            // That of a half-written file begins the same way.
            if path.extension().is_some_and(|extension| extension.to_string_lossy().starts_with(EXTENSION)) {
                match Saved::open(&path) {
                    Some(saved) => files.push(Arc::new(saved)),
                    None => drop(fs::remove_file(path)),
                }
            }
        }
        let latest = files.iter().map(|saved| saved.last_use()).max().unwrap_or(0);
        let write_budget =
            File::open(folder.join(WRITE_BUDGET_FILE)).ok().and_then(|file| serde_json::from_reader(file).ok());
        let disk_cache = Self {
            folder,
            limit,
            files: Mutex::new(files),
            stamps: AtomicU64::new(latest),
            write_budget: Mutex::new(write_budget.unwrap_or_default()),
            has_complained: AtomicBool::new(false),
            takes_conversations: AtomicBool::new(true),
        };
        for saved in disk_cache.to_evict(0, u64::MAX).unwrap_or_default() {
            disk_cache.remove(&saved);
        }
        Arc::new(disk_cache)
    }

    /// From now on it takes only system text and tools, and nothing that a user said.
    pub fn refuse_conversations(&self) {
        self.takes_conversations.store(false, Relaxed);
    }

    pub(super) fn takes_conversations(&self) -> bool {
        self.takes_conversations.load(Relaxed)
    }

    /// The file that has the longest prefix in common with `tokens`, after that length.
    pub(super) fn best(&self, key: u128, tokens: Scoped<'_>) -> Option<(usize, Arc<Saved>)> {
        let files = lock(&self.files);
        let matches = files.iter().filter(|saved| saved.key == key).map(|saved| (saved.tokens().shared(tokens), saved));
        matches.max_by_key(|(shared, saved)| (*shared, saved.last_use())).map(|(shared, saved)| (shared, saved.clone()))
    }

    /// Returns a new stamp, which also goes on the file that `tokens` have most use for.
    pub(super) fn note_use(&self, key: u128, tokens: Scoped<'_>) -> u64 {
        let stamp = self.stamps.fetch_add(1, Relaxed) + 1;
        if let Some((_, saved)) = self.best(key, tokens).filter(|(shared, saved)| 2 * shared >= saved.ids.len()) {
            saved.last_use.store(stamp, Relaxed);
        }
        stamp
    }

    /// Gets the latest file into the page cache, since the first request will probably want it.
    pub(super) fn read_ahead(&self, key: u128) {
        let latest = lock(&self.files).iter().filter(|saved| saved.key == key).max_by_key(|it| it.last_use()).cloned();
        if let Some(Ok(mut file)) = latest.map(|saved| File::open(&saved.path)) {
            let _ = io::copy(&mut file, &mut io::sink());
        }
    }

    pub(super) fn read(&self, saved: &Saved, decoder: &dyn Decoder, cancel: &CancelToken) -> Option<Snapshot> {
        let goes_on = || {
            cancel.step();
            !cancel.is_cancelled()
        };
        let outcome = file::read(&saved.path, saved.key, saved.tokens(), decoder, goes_on);
        if let Some(error) = outcome.as_ref().err().filter(|error| !file::is_cancelled(error)) {
            warn!("dropping the saved prompt {}: {error}", saved.path.display());
            self.remove(saved);
        }
        outcome.ok()
    }

    pub(super) fn remove(&self, saved: &Saved) {
        lock(&self.files).retain(|other| other.path != saved.path);
        let _ = fs::remove_file(&saved.path);
    }

    /// Gives up if `is_wanted` turns false. The log hears only of the first of several failures in a row.
    pub(super) fn write(&self, key: u128, entry: &Entry, is_wanted: impl Fn() -> bool) {
        match self.try_write(key, entry, is_wanted) {
            Err(error) if file::is_cancelled(&error) => {}
            Err(_) if self.has_complained.swap(true, Relaxed) => {}
            Err(error) => warn!("cannot save a prompt in {}: {error}", self.folder.display()),
            Ok(()) => self.has_complained.store(false, Relaxed),
        }
    }

    fn try_write(&self, key: u128, entry: &Entry, is_wanted: impl Fn() -> bool) -> io::Result<()> {
        let tokens = entry.savable_tokens();
        let stamp = entry.stamp;
        let ids = tokens.ids;
        let snapshot = &entry.snapshot.prefix(tokens.ids.len());
        // The ids and the numbers that describe the state take far less than this margin.
        let bytes = Snapshot::bytes_of([snapshot]) * 33 / 32 + 4 * ids.len() as u64 + 4096;
        let mut write_budget = lock(&self.write_budget);
        if self.limit == 0 || ids.len() > file::MAX_IDS {
            return Ok(());
        } else if bytes > self.limit {
            let message = format!("it takes {} MiB, which is more than prompt_cache_mb", bytes.div_ceil(1 << 20));
            return Err(io::Error::new(ErrorKind::FileTooLarge, message));
        }
        let Some(to_evict) = self.to_evict(bytes, stamp) else { return Ok(()) };
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        *write_budget = write_budget.at_the_latest(now);
        let left = write_budget.spend(bytes, self.limit.saturating_mul(2), now);
        let left = left.ok_or_else(|| io::Error::new(ErrorKind::QuotaExceeded, "today's writes are used up"))?;

        // The ids are the prompt's text.
        fs::create_dir_all(self.folder.parent().unwrap_or(&self.folder))?;
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let freed: u64 = to_evict.iter().map(|saved| saved.bytes).sum();
        ensure_room(&self.folder, bytes.saturating_sub(freed) + LEFT_FREE)?;
        for saved in &to_evict {
            self.remove(saved);
        }
        // First, so that a daemon that dies while writing, again and again, pays each time.
        *write_budget = left;
        let staged = Staged::create(&self.folder.join(WRITE_BUDGET_FILE))?;
        serde_json::to_writer(&staged.file, &left)?;
        staged.commit()?;

        let path = self.folder.join(format!("{stamp}.{EXTENSION}"));
        let staged = Staged::create(&path)?;
        file::write(&staged.file, key, tokens, snapshot, is_wanted)?;
        staged.commit()?;
        let is_covered = |old: &&Arc<Saved>| {
            old.key == key && snapshot.reach(tokens.shared(old.tokens())) >= old.ids.len() * 31 / 32
        };
        let covered: Vec<_> = lock(&self.files).iter().filter(is_covered).cloned().collect();
        for old in &covered {
            self.remove(old);
        }
        lock(&self.files).extend(Saved::open(&path).map(Arc::new));
        Ok(())
    }

    /// The files that must go for one of `bytes` to fit, unless some of them were used after its `stamp`.
    fn to_evict(&self, bytes: u64, stamp: u64) -> Option<Vec<Arc<Saved>>> {
        let mut files = lock(&self.files).clone();
        files.sort_by_key(|saved| u64::MAX - saved.last_use());
        let mut total = bytes;
        let fitting = files.iter().take(MAX_FILES - usize::from(bytes > 0)).take_while(|saved| {
            total += saved.bytes;
            total <= self.limit
        });
        let rest = files.split_off(fitting.count());
        rest.iter().all(|saved| saved.last_use() <= stamp).then_some(rest)
    }
}

impl Saved {
    fn open(path: &Path) -> Option<Self> {
        let stamp: u32 = path.file_name()?.to_str()?.strip_suffix(EXTENSION)?.strip_suffix('.')?.parse().ok()?;
        let bytes = path.metadata().ok().filter(|file| file.is_file())?.len();
        let file::Header { key, scope, ids } = file::read_header(path).ok()?;
        Some(Self { path: path.to_owned(), key, ids, scope, bytes, last_use: AtomicU64::new(stamp.into()) })
    }

    pub fn tokens(&self) -> Scoped<'_> {
        Scoped { ids: &self.ids, scope: self.scope }
    }

    fn last_use(&self) -> u64 {
        self.last_use.load(Relaxed)
    }
}
