//! The decoder and the tokens that it holds, so that a prompt pays only for what no earlier one had.

use std::sync::Arc;

use super::cache::{BLOCK, Cache, Scope, Scoped};
use crate::api::{Control, Image};
use crate::decoder::{Batch, DecodeError, Decoder, Embedded, Limits, Snapshot, Usage, View, Wanted};

pub struct Context {
    decoder: Box<dyn Decoder>,
    /// All that was offered to the decoder. After a cancelled batch it holds only a prefix of this.
    fed: Vec<u32>,
    /// Whose that is.
    scope: Scope,
    cache: Option<Cache>,
    passes: usize,
}

/// A place to come back to.
pub struct Checkpoint {
    len: usize,
    /// A window layer or a recurrent one cannot simply be rolled back over several batches.
    snapshot: Option<Snapshot>,
}

impl Context {
    pub fn new(decoder: Box<dyn Decoder>) -> Self {
        Self { decoder, fed: Vec::new(), scope: Scope::default(), cache: None, passes: 0 }
    }

    pub fn use_cache(&mut self, cache: Cache) {
        self.cache = Some(cache);
    }

    /// Takes up as much of the start of `prompt` as is known, and returns how much that is. The last token never
    /// counts, since its logits are needed. `reply` is the most that will be fed after the prompt.
    pub fn resume(&mut self, prompt: Scoped<'_>, reply: usize, control: &Control) -> usize {
        let reusable = prompt.prefix(prompt.ids.len().saturating_sub(1));
        if let Some(held) = self.cache.as_mut().and_then(|cache| cache.recall(reusable, &mut *self.decoder, control)) {
            held.ids.clone_into(&mut self.fed);
            self.scope = held.scope;
        }
        self.truncate(reusable.shared(Scoped { ids: &self.fed, scope: self.scope }));
        self.scope = prompt.scope;
        self.decoder.expect_fork(prompt.scope.preamble / BLOCK * BLOCK);
        if let (Some(cache), Some(own)) = (&mut self.cache, self.decoder.snapshot()) {
            cache.make_room(Some(&own), own.growth(prompt.ids.len() + reply));
        }
        self.fed.len()
    }

    /// Appends `tokens`, and returns the `wanted` logits. After an error, resume or clear before feeding.
    pub fn feed(&mut self, tokens: &[u32], wanted: Wanted<'_>, control: &Control) -> Result<&[f32], DecodeError> {
        if control.is_cancelled() {
            return Err(DecodeError::Cancelled);
        }
        self.fed.extend_from_slice(tokens);
        self.passes += 1;
        self.decoder.feed(Batch::Tokens(tokens), wanted, control)
    }

    /// Appends `ids`, among which are the slots of some `views`.
    pub fn show(&mut self, ids: &[u32], views: &[View], control: &Control) -> Result<(), DecodeError> {
        self.fed.extend_from_slice(ids);
        self.decoder.feed(Batch::Mixed(ids, views), Wanted::None, control).map(drop)
    }

    pub fn encode(&mut self, image: &Image, control: &Control) -> Result<Vec<Arc<Embedded>>, DecodeError> {
        self.decoder.encode(image, control)
    }

    /// How often it has been fed.
    pub fn passes(&self) -> usize {
        self.passes
    }

    pub fn fed(&self) -> &[u32] {
        &self.fed
    }

    /// Keeps at most `keep` tokens.
    pub fn truncate(&mut self, keep: usize) {
        self.fed.truncate(self.decoder.rollback(keep));
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        Checkpoint { len: self.fed.len(), snapshot: self.decoder.snapshot() }
    }

    /// Without a snapshot this may keep fewer tokens than the checkpoint had, as [`Self::truncate`] may.
    pub fn rewind(&mut self, checkpoint: &Checkpoint) {
        if let Some(snapshot) = &checkpoint.snapshot {
            self.decoder.restore(snapshot);
        }
        self.truncate(checkpoint.len);
    }

    /// Hands what a request has left to the cache. `reused` is what [`resume`](Self::resume) returned for it.
    pub fn remember(&mut self, prompt_len: usize, reused: usize) {
        if self.cache.is_some() {
            self.truncate(self.fed.len());
        }
        if let (Some(cache), Some(snapshot)) = (&mut self.cache, self.decoder.snapshot())
            && !self.fed.is_empty()
        {
            cache.remember(Scoped { ids: &self.fed, scope: self.scope }, prompt_len, reused, snapshot);
        }
    }

    pub fn save(&mut self) {
        self.cache.iter_mut().for_each(Cache::save);
    }

    pub fn clear(&mut self) {
        self.cache.iter_mut().for_each(Cache::clear);
        self.truncate(0);
    }

    pub fn limits(&self) -> Limits {
        self.decoder.limits()
    }

    pub fn max_trial(&self) -> usize {
        self.decoder.max_trial()
    }

    pub fn take_usage(&mut self) -> Usage {
        self.decoder.take_usage()
    }
}
