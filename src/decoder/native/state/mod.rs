//! What a decoder remembers of a conversation, and how far back it can go.
//!
//! Full attention can be cut at any slot. A window layer forgets and a recurrent one overwrites, so they can go back
//! only to where something was kept: the last batch if it was short, and a few *marks*. A prompt leaves a mark on its
//! last slots, where the next one tends to differ: the reply comes back in other tokens, the template drops its
//! opening of a reply, or another question follows the same system text.

mod cache;
mod frames;
mod snapshot;
mod spans;

use std::ops::Range;

pub use cache::{CacheShape, LayerCache};
use frames::Frames;
pub use frames::{RecurrentShape, Run};
pub use snapshot::Snapshot;
pub use spans::Span;
use spans::Spans;

use crate::cpu::MAX_BATCH;
use crate::cpu::attention::{KvType, PageShape};

/// Up to this many tokens are a draft, which can be taken back slot by slot. More are a prompt.
pub const DRAFT: usize = 8;
/// The slots that a mark covers.
const REACH: usize = 64;
/// The last prompt's mark, and the most useful earlier one.
const MARKS: usize = 2;

/// The sizes of all that a model's layers remember.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub caches: Vec<CacheShape>,
    pub recurrent: Vec<RecurrentShape>,
}

impl Layout {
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
    Mark,
}

pub struct State {
    layout: Layout,
    /// The slots in use.
    held: usize,
    /// Where the last rollback that fell short wanted to go. It will probably be asked for again.
    fork: usize,
    pub caches: Vec<LayerCache>,
    pub frames: Frames,
    pub spans: Spans,
}

impl State {
    pub fn new(layout: Layout) -> Self {
        let caches = layout.caches.iter().copied().map(LayerCache::new).collect();
        Self {
            held: 0,
            fork: 0,
            caches,
            frames: Frames::new(layout.recurrent_total()),
            spans: Spans::default(),
            layout,
        }
    }

    pub fn held(&self) -> usize {
        self.held
    }

    /// How many layers write to it.
    pub fn writers(&self) -> usize {
        self.caches.len() + self.layout.recurrent.len()
    }

    /// Notes the views among the slots that are about to be filled.
    pub fn expect(&mut self, spans: impl Iterator<Item = Span>) {
        self.spans.truncate(self.held);
        spans.for_each(|span| self.spans.push(span));
    }

    /// A rollback that has just fallen short knows better, and full attention needs no mark.
    pub fn expect_fork(&mut self, slot: usize) {
        let forgets =
            !self.layout.recurrent.is_empty() || self.layout.caches.iter().any(|shape| shape.window.is_some());
        if forgets && self.fork <= self.held + REACH {
            self.fork = slot;
        }
    }

    /// Makes room for the next batch of the input that fills `input`, and returns the batch's slots.
    pub fn begin(&mut self, input: &Range<usize>) -> Range<usize> {
        let forks = self.held + REACH < self.fork && self.fork + REACH < input.end;
        let left = if forks { self.fork } else { input.end } - self.held;
        // Batches of equal size, since a short last one would read all the weights for little work.
        let mut slots = self.held..self.held + left.div_ceil(left.div_ceil(MAX_BATCH));
        if let Some(Span { slots: view, is_mutual: true, .. }) = self.spans.divided_at(slots.end) {
            slots.end = if view.end - slots.start <= MAX_BATCH { view.end } else { view.start };
        }
        let trail = match input.len() {
            _ if slots.len() < left => Trail::None,
            ..=DRAFT => Trail::Draft,
            _ => Trail::Mark,
        };
        self.frames.begin(&slots, trail);
        self.caches.iter_mut().for_each(|cache| cache.reserve(&slots, self.frames.marks()));
        slots
    }

    /// Every layer has taken in the batch that ends at `end`.
    pub fn commit(&mut self, end: usize) {
        self.frames.commit();
        self.held = end;
    }

    pub fn rollback(&mut self, keep: usize) -> usize {
        let reached = self.reach(keep);
        if keep < self.held {
            self.fork = keep;
        }
        self.caches.iter_mut().for_each(|cache| cache.truncate(reached));
        self.frames.truncate(reached);
        self.spans.truncate(reached);
        self.held = reached;
        reached
    }

    /// The last slot up to `keep` from which every layer can go on. A view of a picture is kept whole or not at all.
    fn reach(&self, keep: usize) -> usize {
        let mut slot = keep.min(self.held);
        loop {
            let reached = self.caches.iter().fold(self.frames.reach(slot), |slot, cache| cache.reach(slot));
            let reached = self.spans.divided_at(reached).map_or(reached, |span| span.slots.start);
            if reached == slot {
                return slot;
            }
            slot = reached;
        }
    }

    /// The same content in the same memory, until one of the two writes to it.
    fn share(&self) -> Self {
        let caches = self.caches.iter().map(|cache| cache.share(self.held)).collect();
        let mut spans = self.spans.clone();
        spans.truncate(self.held);
        Self { layout: self.layout.clone(), held: self.held, fork: 0, caches, frames: self.frames.share(), spans }
    }
}
