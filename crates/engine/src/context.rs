//! A sequence's KV cache and the tokens in it, so that prefill covers only what follows the longest cached prefix.

use promptd_model::{Decoder, SequenceState, Snapshot};
use promptd_util::CancelToken;

use crate::cache::{BLOCK, PrefixCache, Scope, Scoped};

pub struct Context {
    pub state: SequenceState,
    /// One for each slot of the state.
    tokens: Vec<u32>,
    /// Whose they are.
    scope: Scope,
}

/// A place to come back to.
pub struct Checkpoint {
    len: usize,
    /// A sliding-window layer or a recurrent one cannot simply be rolled back over several batches.
    snapshot: Option<Snapshot>,
}

impl Context {
    pub fn new(decoder: &dyn Decoder) -> Self {
        Self { state: SequenceState::new(decoder), tokens: Vec::new(), scope: Scope::default() }
    }

    /// Takes up as much of the start of `prompt` as is known, and returns how much that is. The last token never
    /// counts, since its logits are needed. `reply` is the most that will follow the prompt.
    pub fn resume(
        &mut self,
        prompt: Scoped<'_>,
        reply: usize,
        mut cache: Option<&mut PrefixCache>,
        decoder: &dyn Decoder,
        cancel: &CancelToken,
    ) -> usize {
        let reusable = prompt.prefix(prompt.ids.len().saturating_sub(1));
        if let Some(restored) =
            cache.as_mut().and_then(|cache| cache.restore_best(reusable, &mut *self.state.kv, decoder, cancel))
        {
            restored.ids.clone_into(&mut self.tokens);
            self.scope = restored.scope;
        }
        self.truncate(reusable.shared(self.scoped()));
        self.scope = prompt.scope;
        self.state.kv.expect_fork(prompt.scope.preamble / BLOCK * BLOCK);
        if let (Some(cache), Some(own)) = (cache, self.state.kv.snapshot()) {
            cache.make_room(Some(&own), own.growth(prompt.ids.len() + reply));
        }
        self.tokens.len()
    }

    /// Hands what a request has left to the cache. `reused` is what [`resume`](Self::resume) returned for it.
    pub fn save_to(&self, cache: &mut PrefixCache, prompt_len: usize, reused: usize) {
        if let Some(snapshot) = self.state.kv.snapshot().filter(|_| !self.tokens.is_empty()) {
            cache.insert(self.scoped(), prompt_len, reused, snapshot);
        }
    }

    /// Notes `tokens` that a forward pass is about to append to the state. [`Self::sync`] must follow that pass.
    pub fn extend(&mut self, tokens: &[u32]) -> &mut SequenceState {
        self.tokens.extend_from_slice(tokens);
        &mut self.state
    }

    /// Forgets the tokens that the state does not hold, as after a pass that was cancelled.
    pub fn sync(&mut self) {
        self.tokens.truncate(self.state.kv.n_past());
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn logits(&self) -> &[f32] {
        &self.state.logits
    }

    /// Keeps at most `keep` tokens.
    pub fn truncate(&mut self, keep: usize) {
        self.tokens.truncate(self.state.kv.rollback(keep));
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { len: self.tokens.len(), snapshot: self.state.kv.snapshot() }
    }

    /// Without a snapshot this may keep fewer tokens than the checkpoint had, as [`Self::truncate`] may.
    pub fn rewind(&mut self, checkpoint: &Checkpoint) {
        if let Some(snapshot) = &checkpoint.snapshot {
            self.state.kv.restore(snapshot);
        }
        self.truncate(checkpoint.len);
    }

    /// Replaces its tokens with at most `keep` of another's, on the device that holds both.
    pub fn copy_from(&mut self, source: &Self, keep: usize) {
        let copied = self.state.kv.copy_from(&*source.state.kv, keep);
        source.tokens[..copied].clone_into(&mut self.tokens);
        self.scope = source.scope;
    }

    pub fn scoped(&self) -> Scoped<'_> {
        Scoped { ids: &self.tokens, scope: self.scope }
    }
}
