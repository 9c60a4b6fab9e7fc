//! A model with the state of a conversation: cuts input into batches, and leases the cores for each.

use std::sync::Arc;

use super::pass::{Pass, Workspace};
use super::{KvType, Model};
use crate::api::Control;
use crate::cpu::vector::all_finite;
use crate::cpu::{Cancelled, MAX_BATCH, Pool};
use crate::decoder::{Batch, DecodeError, Decoder, Limits, Usage, Wanted};

pub struct NativeDecoder {
    model: Model,
    pool: Arc<Pool>,
    context: usize,
    space: Workspace,
    /// The slots in use.
    held: usize,
    logits: Vec<f32>,
}

impl NativeDecoder {
    pub(super) fn new(model: Model, context: usize, kv_type: KvType, pool: Arc<Pool>) -> Self {
        Self { space: Workspace::new(&model.needs, kv_type), model, pool, context, held: 0, logits: Vec::new() }
    }
}

impl Decoder for NativeDecoder {
    fn limits(&self) -> Limits {
        Limits { context: self.context, prompt: self.context, vocabulary: self.model.network.vocabulary() }
    }

    fn feed(&mut self, batch: Batch<'_>, wanted: Wanted, control: &Control) -> Result<&[f32], DecodeError> {
        let (Batch::Tokens(tokens), Limits { context, vocabulary, .. }) = (batch, self.limits());
        let end = self.held + tokens.len();
        if end > context {
            return Err(DecodeError::ContextFull { needed: end, context });
        }
        if let Some(&token) = tokens.iter().find(|token| **token as usize >= vocabulary) {
            return Err(DecodeError::UnknownToken { token, vocabulary });
        }
        let rows = match wanted {
            Wanted::None => 0,
            Wanted::Last => tokens.len().min(1),
            Wanted::All => tokens.len(),
        };
        if self.logits.len() < rows * vocabulary {
            self.logits.resize(rows * vocabulary, 0.0);
        }

        // Batches of equal size, since a short last one would read all the weights for little work.
        let batch_len = tokens.len().div_ceil(tokens.len().div_ceil(MAX_BATCH).max(1));
        let row_of = |slot: usize| (slot + rows).saturating_sub(end) * vocabulary;
        for tokens in tokens.chunks(batch_len.max(1)) {
            let slots = self.held..self.held + tokens.len();
            self.space.caches.iter_mut().for_each(|cache| cache.reserve(slots.clone()));
            let logits = &mut self.logits[row_of(slots.start)..row_of(slots.end)];
            let mut pass = Pass::new(self.pool.lease(control)?, &mut self.space, slots);
            self.model.network.forward(&mut pass, tokens, logits)?;
            self.held += tokens.len();
        }
        let logits = &self.logits[..rows * vocabulary];
        if all_finite(logits) { Ok(logits) } else { Err(DecodeError::NotFinite) }
    }

    fn rollback(&mut self, keep: usize) -> usize {
        self.held = self.held.min(keep);
        self.space.caches.iter_mut().for_each(|cache| cache.truncate(self.held));
        self.held
    }

    fn take_usage(&mut self) -> Usage {
        Usage::default()
    }
}

impl From<Cancelled> for DecodeError {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}
