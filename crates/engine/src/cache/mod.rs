//! Prefix caching: keeps the KV state of recent prompts, so that callers who take turns each go on from their own.
//!
//! Prompts with a common start share its memory. The [`scope`] keeps callers apart. System text, tools and starts that
//! different requests shared also go to the [`disk`].

mod disk;
mod file;
mod grant;
mod resident;
mod scope;
#[cfg(test)]
mod tests;
mod write_budget;

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use promptd_model::{Decoder, KvState, Snapshot};
use promptd_util::CancelToken;

pub use self::disk::DiskCache;
pub use self::grant::Grant;
use self::grant::Grants;
pub use self::resident::ResidentCache;
pub use self::scope::{BLOCK, Scope, Scoped, shared};

const MAX_ENTRIES: usize = 16;
/// Fewer tokens than this are not worth a visit to the disk.
const LEAST_GAIN: usize = 64;

/// A prompt and its reply.
struct Entry {
    ids: Vec<u32>,
    scope: Scope,
    /// How many of the ids were the prompt, or 0 for what was read from the disk.
    prompt_len: usize,
    /// How many may go to the disk.
    savable: usize,
    snapshot: Snapshot,
    /// Orders it among all that the disk cache has seen.
    stamp: u64,
}

impl Entry {
    fn tokens(&self) -> Scoped<'_> {
        Scoped { ids: &self.ids, scope: self.scope }
    }

    /// How many of `tokens` a decoder would hold after going back from here, and how many the two have in common.
    fn prefix_match(&self, tokens: Scoped<'_>) -> (usize, usize) {
        let shared = self.tokens().shared(tokens);
        (self.snapshot.reach(shared), shared)
    }

    /// The part that may go to the disk, as far as the state can be cut there.
    fn savable_tokens(&self) -> Scoped<'_> {
        self.tokens().prefix(self.snapshot.reach(self.savable))
    }
}

pub struct PrefixCache {
    /// For these states and those of the running sequences together.
    memory: u64,
    grants: Grants,
    /// The latest last.
    entries: Vec<Arc<Entry>>,
    disk_cache: Arc<DiskCache>,
    /// Tells this model and its settings from any other in the disk cache.
    key: u128,
    io_thread: Option<JoinHandle<()>>,
    /// What the I/O thread is writing. It gives up if it becomes the only holder.
    being_saved: Option<Arc<Entry>>,
}

impl PrefixCache {
    pub fn new(memory: u64, disk_cache: Arc<DiskCache>, key: u128) -> Self {
        let mut cache = Self {
            memory,
            grants: Grants::default(),
            entries: Vec::new(),
            disk_cache,
            key,
            io_thread: None,
            being_saved: None,
        };
        cache.start_io(move |disk_cache| disk_cache.read_ahead(key));
        cache
    }

    pub(crate) fn memory(&self) -> u64 {
        self.memory
    }

    /// Notes that a running sequence may grow to `slots`, and will then hold at most `bytes`.
    pub(crate) fn grant(&self, slots: usize, bytes: u64) -> Grant {
        self.grants.add(slots, bytes)
    }

    /// The states in memory, with their tokens.
    pub(crate) fn states(&self) -> impl Iterator<Item = (Scoped<'_>, &Snapshot)> {
        self.entries.iter().map(|entry| (entry.tokens(), &entry.snapshot))
    }

    /// Puts `kv` in the state that shares the longest prefix with `tokens`, and returns that state's tokens.
    pub(super) fn restore_best(
        &mut self,
        tokens: Scoped<'_>,
        kv: &mut dyn KvState,
        decoder: &dyn Decoder,
        cancel: &CancelToken,
    ) -> Option<Scoped<'_>> {
        let known = self.entries.iter().map(|entry| entry.tokens().shared(tokens)).max().unwrap_or(0);
        let granted = self.grants.bytes();
        // Reading a token's state is some ten times quicker than computing it, and a file is read whole.
        let saved = self.disk_cache.best(self.key, tokens).filter(|(shared, saved)| {
            shared.saturating_sub(known) >= LEAST_GAIN.max(saved.ids.len() / 8)
                && saved.ids.len() <= decoder.limits().context
                && (granted == 0 || granted + saved.bytes <= self.memory)
        });
        if let Some((shared, saved)) = saved {
            kv.rollback(0);
            self.make_room(&[], granted + saved.bytes);
            if let Some(snapshot) = self.disk_cache.read(&saved, decoder, cancel) {
                // A state that cannot go back to where prompts part would keep a better one from being saved.
                if snapshot.reach(shared) < shared / 2 && saved.tokens().scope.caller == tokens.scope.caller {
                    self.disk_cache.remove(&saved);
                }
                self.add(saved.tokens(), 0, saved.ids.len(), snapshot);
            }
        }
        let best = self.entries.iter().max_by_key(|entry| entry.prefix_match(tokens))?;
        kv.restore(&best.snapshot).then(|| best.tokens())
    }

    /// Drops the oldest states until `more` bytes fit beside the rest and the `running` sequences' states.
    pub(super) fn make_room(&mut self, running: &[Snapshot], more: u64) {
        if self.is_io_idle() {
            self.being_saved = None;
        }
        let fits = |cache: &Self| {
            let states = cache.entries.iter().chain(&cache.being_saved).map(|entry| &entry.snapshot);
            Snapshot::bytes_of(states.chain(running)).saturating_add(more) <= cache.memory
        };
        while !self.entries.is_empty() && !fits(self) {
            let dropped = self.entries.remove(0);
            // Or a slow disk would cost later prompts their places.
            self.being_saved.take_if(|entry| entry.stamp <= dropped.stamp);
        }
        if !fits(self) {
            self.being_saved = None;
        }
    }

    /// Keeps the state after a request. Of its `tokens`, `prompt_len` were the prompt and `reused` were cached.
    pub(super) fn insert(&mut self, tokens: Scoped<'_>, prompt_len: usize, reused: usize, snapshot: Snapshot) {
        let savable = self.savable(tokens.prefix(prompt_len));
        let entry = self.add(tokens, prompt_len, savable, snapshot);
        let key = self.key;
        // Only a start that came twice is written while serving. A conversation is written again each time it has
        // grown by a third, so all its copies add up to four times the last.
        let is_worth_saving = self.adds_to_disk(entry.savable_tokens().prefix(reused), 4 * LEAST_GAIN, 4);
        if is_worth_saving && self.is_io_idle() {
            self.being_saved = Some(entry.clone());
            self.start_io(move |disk_cache| disk_cache.write(key, &entry, || Arc::strong_count(&entry) > 1));
        }
    }

    /// Writes what the disk cache lacks, the latest first.
    pub(super) fn save(&mut self) {
        self.finish_io();
        for entry in self.entries.iter().rev().filter(|entry| self.adds_to_disk(entry.savable_tokens(), LEAST_GAIN, 32))
        {
            self.disk_cache.write(self.key, entry, || true);
        }
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
    }

    /// The length of the system text and tools, or of a start that `prompt` shares with a different request. The same
    /// prompt again is most likely a retry, and proves nothing.
    fn savable(&self, prompt: Scoped<'_>) -> usize {
        if !self.disk_cache.takes_conversations() {
            return prompt.scope.preamble;
        }
        let shared = |entry: &Arc<Entry>| match entry.tokens().shared(prompt) {
            len if len == prompt.ids.len() && len == entry.prompt_len => entry.savable,
            len => len,
        };
        self.entries.iter().map(shared).fold(prompt.scope.preamble, usize::max)
    }

    /// Whether the disk cache lacks at least `least` of `tokens`, and at least one in `parts`.
    fn adds_to_disk(&self, tokens: Scoped<'_>, least: usize, parts: usize) -> bool {
        let saved = self.disk_cache.best(self.key, tokens).map_or(0, |(shared, _)| shared);
        tokens.ids.len() - saved >= least.max(tokens.ids.len() / parts)
    }

    fn add(&mut self, tokens: Scoped<'_>, prompt_len: usize, savable: usize, snapshot: Snapshot) -> Arc<Entry> {
        let stamp = self.disk_cache.note_use(self.key, tokens);
        let entry =
            Arc::new(Entry { ids: tokens.ids.to_vec(), scope: tokens.scope, prompt_len, savable, snapshot, stamp });
        self.entries.push(entry.clone());
        let worths: Vec<_> = (0..self.entries.len() - 1).map(|index| (self.worth(index), index)).collect();
        if let Some((worth, index)) = worths.into_iter().min()
            && (worth == 0 || self.entries.len() > MAX_ENTRIES)
        {
            self.entries.remove(index);
        }
        entry
    }

    /// The tokens that no later entry can supply, discounted by the number of those entries.
    fn worth(&self, index: usize) -> usize {
        let tokens = self.entries[index].tokens();
        let later = &self.entries[index + 1..];
        let own = tokens.ids.len() - later.iter().map(|entry| entry.prefix_match(tokens).0).max().unwrap_or(0);
        own * MAX_ENTRIES / later.len()
    }

    fn is_io_idle(&self) -> bool {
        self.io_thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Runs `work` on the I/O thread.
    fn start_io(&mut self, work: impl FnOnce(&DiskCache) + Send + 'static) {
        let disk_cache = self.disk_cache.clone();
        let unpinned = move || {
            // It would inherit the worker's core.
            let _ = sched_getaffinity(Pid::this()).and_then(|all| sched_setaffinity(Pid::from_raw(0), &all));
            work(&disk_cache);
        };
        self.io_thread = thread::Builder::new().name("prompt-cache".into()).spawn(unpinned).ok();
    }

    fn finish_io(&mut self) {
        // A panic there has been logged already.
        let _ = self.io_thread.take().map(JoinHandle::join);
    }
}
