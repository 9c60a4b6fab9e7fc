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

impl Checkpoint {
    /// Lets go of its pages. A rewind may then keep fewer tokens.
    pub fn release(&mut self) {
        self.snapshot = None;
    }
}

impl Context {
    pub fn new(decoder: &dyn Decoder) -> Self {
        Self { state: SequenceState::new(decoder), tokens: Vec::new(), scope: Scope::default() }
    }

    /// Takes up as much of the start of `prompt` as is known, and returns how much that is. The last token never
    /// counts, since its logits are needed.
    pub fn resume(
        &mut self,
        prompt: Scoped<'_>,
        cache: Option<&mut PrefixCache>,
        decoder: &dyn Decoder,
        cancel: &CancelToken,
    ) -> usize {
        let reusable = prompt.prefix(prompt.ids.len().saturating_sub(1));
        if let Some(restored) =
            cache.and_then(|cache| cache.restore_best(reusable, &mut *self.state.kv, decoder, cancel))
        {
            restored.ids.clone_into(&mut self.tokens);
            self.scope = restored.scope;
        }
        self.truncate(reusable.shared(self.scoped()));
        self.scope = prompt.scope;
        self.expect_fork_after_preamble();
        self.tokens.len()
    }

    /// Replaces all that it holds with the start of a `snapshot`, which can reach the end of `tokens` and has those.
    pub fn adopt(&mut self, snapshot: &Snapshot, tokens: &[u32]) {
        if self.state.kv.restore(snapshot) {
            tokens.clone_into(&mut self.tokens);
            self.truncate(tokens.len());
            self.expect_fork_after_preamble();
        }
    }

    /// Keeps at most `keep` tokens, and frees the pages of the rest, which [`Self::truncate`] keeps for reuse.
    pub fn shrink(&mut self, keep: usize) {
        self.truncate(keep);
        if let Some(snapshot) = self.state.kv.snapshot() {
            self.state.kv.restore(&snapshot);
        }
    }

    fn expect_fork_after_preamble(&mut self) {
        self.state.kv.expect_fork(self.scope.preamble / BLOCK * BLOCK);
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
