//! A sequence's KV cache and recurrent state, and how far they can be rolled back.
//!
//! Full attention can be cut at any slot. A sliding-window layer forgets and a recurrent one overwrites, so they can go
//! back only to where something was kept: the last batch if it was short, and a few *pinned checkpoints*. A prompt pins
//! one on its last slots, where the next one tends to differ: the reply comes back in other tokens, the template drops
//! its opening of a reply, or another question follows the same system text.

mod cache;
mod checkpoints;
mod hidden;
mod snapshot;
mod spans;
mod suspended;

use std::ops::Range;

use promptd_kernels::MAX_BATCH;
use promptd_kernels::attention::{KvType, PageShape};

pub use cache::{CacheShape, LayerCache};
use checkpoints::Checkpoints;
pub use checkpoints::{RecurrentShape, Run};
use hidden::Hidden;
pub use snapshot::Snapshot;
pub use spans::Span;
use spans::Spans;
pub use suspended::Suspended;

use crate::KvState;

/// Up to this many tokens are a draft, which can be rolled back slot by slot. More are a prompt.
pub const MAX_DRAFT: usize = 8;
/// The slots that a pinned checkpoint covers.
pub const REACH: usize = 64;
/// The last prompt's checkpoint, and the most useful earlier one.
const MAX_PINNED: usize = 2;

/// The sizes of all that a model's layers keep between batches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KvLayout {
    pub caches: Vec<CacheShape>,
    pub recurrent: Vec<RecurrentShape>,
    /// Whether keys are rotated by LongRoPE's long factors.
    pub has_long_rope: bool,
}

impl KvLayout {
    pub fn with_type(&self, kv_type: KvType) -> Self {
        let typed = |shape: &CacheShape| CacheShape { page: PageShape { kv_type, ..shape.page }, ..*shape };
        Self { caches: self.caches.iter().map(typed).collect(), ..self.clone() }
    }

    /// All the recurrent layers together.
    pub fn recurrent_total(&self) -> RecurrentShape {
        RecurrentShape::sum(&self.recurrent)
    }

    /// The most that a [`State`] holds for a context of that size.
    pub fn bytes(&self, context: usize) -> u64 {
        let bytes =
            |shape: &CacheShape| (shape.page.page_bytes() as u64).saturating_mul(shape.most_pages(context) as u64);
        let recurrent = self.recurrent_total().most_floats() * size_of::<f32>();
        self.caches.iter().map(bytes).fold(recurrent as u64, u64::saturating_add)
    }
}

/// What a batch leaves behind for a rollback into it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trail {
    None,
    /// Until the next batch.
    Draft,
    Pinned,
}

pub struct State {
    layout: KvLayout,
    /// The most slots that it may have.
    context: usize,
    /// The slots in use.
    n_past: usize,
    /// Where the last rollback that fell short wanted to go. It will probably be asked for again.
    fork: usize,
    pub caches: Vec<LayerCache>,
    pub checkpoints: Checkpoints,
    pub spans: Spans,
    pub hidden: Hidden,
    /// The batch after `n_past`, if it was paused on its way through the layers.
    pub suspended: Option<Suspended>,
}

impl State {
    pub fn new(layout: KvLayout, context: usize) -> Self {
        let caches = layout.caches.iter().copied().map(LayerCache::new).collect();
        Self {
            context,
            n_past: 0,
            fork: 0,
            caches,
            checkpoints: Checkpoints::new(layout.recurrent_total()),
            spans: Spans::default(),
            hidden: Hidden::default(),
            suspended: None,
            layout,
        }
    }

    /// How many layers write to it.
    pub fn writers(&self) -> usize {
        self.caches.len() + self.layout.recurrent.len()
    }

    /// Notes the tiles among the slots that are about to be filled.
    pub fn expect(&mut self, spans: impl Iterator<Item = Span>) {
        self.spans.truncate(self.n_past);
        spans.for_each(|span| self.spans.push(span));
    }

    /// The slots of the next batch of an input that ends at `end`. They never depend on other sequences.
    pub fn next_batch(&self, end: usize) -> Range<usize> {
        let left = self.next_stop(end) - self.n_past;
        // Batches of equal size, since a short last one would read all the weights for little work.
        let mut slots = self.n_past..self.n_past + left.div_ceil(left.div_ceil(MAX_BATCH));
        if let Some(Span { slots: tile, is_bidirectional: true, .. }) = self.spans.divided_at(slots.end) {
            slots.end = if tile.end - slots.start <= MAX_BATCH { tile.end } else { tile.start };
        }
        slots
    }

    /// Where the next checkpoint is to be pinned.
    fn next_stop(&self, end: usize) -> usize {
        if self.n_past + REACH < self.fork && self.fork + REACH < end { self.fork } else { end }
    }

    /// Makes room for the `slots` of the next batch of the input that fills `input`.
    pub fn begin(&mut self, slots: &Range<usize>, input: &Range<usize>) {
        let trail = match input.len() {
            _ if slots.end < self.next_stop(input.end) => Trail::None,
            ..=MAX_DRAFT => Trail::Draft,
            _ => Trail::Pinned,
        };
        self.suspended = None;
        self.checkpoints.begin(slots, trail);
        self.caches.iter_mut().for_each(|cache| cache.reserve(slots, self.checkpoints.pinned()));
    }

    /// Every layer has taken in the batch that ends at `end`.
    pub fn commit(&mut self, end: usize) {
        self.checkpoints.commit();
        self.n_past = end;
    }

    /// The last slot up to `keep` from which every layer can go on. A tile of an image is kept whole or not at all.
    fn reach(&self, keep: usize) -> usize {
        let mut slot = keep.min(self.n_past);
        loop {
            let reached = self.caches.iter().fold(self.checkpoints.reach(slot), |slot, cache| cache.reach(slot));
            let reached = self.spans.divided_at(reached).map_or(reached, |span| span.slots.start);
            if reached == slot {
                return slot;
            }
            slot = reached;
        }
    }

    /// The same content in the same memory, until one of the two writes to it.
    fn share(&self) -> Self {
        let caches = self.caches.iter().map(|cache| cache.share(self.n_past)).collect();
        let mut spans = self.spans.clone();
        spans.truncate(self.n_past);
        Self {
            layout: self.layout.clone(),
            context: self.context,
            n_past: self.n_past,
            fork: 0,
            caches,
            checkpoints: self.checkpoints.share(),
            spans,
            hidden: Hidden::default(),
            suspended: None,
        }
    }
}

impl KvState for State {
    fn n_past(&self) -> usize {
        self.n_past
    }

    fn rollback(&mut self, keep: usize) -> usize {
        let reached = self.reach(keep);
        if keep < self.n_past {
            self.fork = keep;
        }
        self.caches.iter_mut().for_each(|cache| cache.truncate(reached));
        self.checkpoints.truncate(reached);
        self.spans.truncate(reached);
        self.suspended = None;
        self.n_past = reached;
        reached
    }

    /// A rollback that has just fallen short knows better, and full attention needs no checkpoint.
    fn expect_fork(&mut self, slot: usize) {
        let forgets =
            !self.layout.recurrent.is_empty() || self.layout.caches.iter().any(|shape| shape.window.is_some());
        if forgets && self.fork <= self.n_past + REACH {
            self.fork = slot;
        }
    }

    fn hidden(&self, slot: usize) -> Option<&[f32]> {
        self.hidden.row(slot).filter(|_| slot < self.n_past)
    }

    fn set_hidden(&mut self, width: usize, rows: &[f32]) {
        self.hidden.set(self.n_past, width, rows);
    }

    fn snapshot(&self) -> Option<Snapshot> {
        Some(Snapshot(self.share()))
    }

    fn restore(&mut self, Snapshot(saved): &Snapshot) -> bool {
        let fits = saved.layout == self.layout && saved.n_past <= self.context;
        if fits {
            *self = Self { context: self.context, ..saved.share() };
        }
        fits
    }
}
