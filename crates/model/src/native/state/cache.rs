//! One layer's paged KV cache. Pages are reference-counted and copied on write, so that prompts can share a prefix.
//!
//! A sliding-window layer's pages form a ring: those that no token can see any more take the next slots, unless a
//! checkpoint needs them.

use std::ops::Range;
use std::sync::Arc;

use promptd_kernels::attention::{PAGE, Page, PageShape};
use promptd_kernels::{Lease, MAX_BATCH};

use super::{MAX_DRAFT, MAX_PINNED, REACH};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheShape {
    pub page: PageShape,
    /// How many slots a token sees, its own included. `None` for all.
    pub window: Option<usize>,
}

impl CacheShape {
    /// The slots that the token in `slot` attends to.
    pub fn visible(&self, slot: usize) -> Range<usize> {
        self.window.map_or(0, |window| (slot + 1).saturating_sub(window))..slot + 1
    }

    pub(super) fn most_pages(&self, context: usize) -> usize {
        let pages = |slots: usize| slots.div_ceil(PAGE) + 1;
        let ring = self.window.map(|window| pages(window + MAX_DRAFT + MAX_BATCH) + MAX_PINNED * pages(window + REACH));
        context.div_ceil(PAGE).min(ring.unwrap_or(usize::MAX))
    }

    /// The numbers of the pages that it takes to go on from any of `slots`, or from their end.
    fn pages_for(&self, slots: &Range<usize>) -> Range<usize> {
        self.visible(slots.start).start / PAGE..slots.end.div_ceil(PAGE)
    }
}

pub struct LayerCache {
    shape: CacheShape,
    /// Each page's place, counted from the first slot. They rise, with gaps only before the latest window.
    pub(super) numbers: Vec<usize>,
    pub(super) pages: Vec<Arc<Page>>,
    /// Pages of forgotten slots, kept so that a warmed-up daemon allocates nothing.
    spare: Vec<Arc<Page>>,
}

impl LayerCache {
    pub(super) fn new(shape: CacheShape) -> Self {
        Self { shape, numbers: Vec::new(), pages: Vec::new(), spare: Vec::new() }
    }

    pub fn shape(&self) -> CacheShape {
        self.shape
    }

    /// The pages, and the number from which to count them. It holds for all that the batch can see.
    pub fn pages(&self) -> (&[Arc<Page>], usize) {
        (&self.pages, self.end() - self.pages.len())
    }

    /// Stores a row of `keys` and of `values` in each slot from `slot` on.
    pub fn write(&mut self, lease: &Lease<'_>, mut slot: usize, mut keys: &[f32], mut values: &[f32]) {
        let shape = self.shape.page;
        let first_page = self.pages().1;
        let (key_row, value_row) = (shape.heads * shape.key_width, shape.heads * shape.value_width);
        while !keys.is_empty() {
            let count = (PAGE - slot % PAGE).min(keys.len() / key_row);
            let (these_keys, later_keys) = keys.split_at(count * key_row);
            let (these_values, later_values) = values.split_at(count * value_row);
            let page = Arc::make_mut(&mut self.pages[slot / PAGE - first_page]);
            shape.write(lease, page, slot % PAGE, these_keys, these_values);
            (slot, keys, values) = (slot + count, later_keys, later_values);
        }
    }

    /// Gets pages of its own for `slots` before a forward pass, which must not allocate.
    pub(super) fn reserve(&mut self, slots: &Range<usize>, pinned: impl Iterator<Item = Range<usize>> + Clone) {
        let shape = self.shape;
        let missing = self.end()..slots.end.div_ceil(PAGE);
        if !missing.is_empty() {
            let kept = pinned.chain(std::iter::once(slots.start.saturating_sub(MAX_DRAFT)..slots.end));
            self.retain(|number| kept.clone().any(|slots| shape.pages_for(&slots).contains(&number)));
        }
        for number in missing {
            self.numbers.push(number);
            self.pages.push(self.spare.pop().unwrap_or_else(|| Arc::new(shape.page.new_page())));
        }
        self.spare.reserve(self.pages.len());
        let first = slots.start / PAGE - self.pages().1;
        for page in &mut self.pages[first..] {
            Arc::make_mut(page);
        }
    }

    /// The last slot up to `keep` whose window is still here.
    pub(super) fn reach(&self, keep: usize) -> usize {
        let mut runs = self.numbers.chunk_by(|a, b| a + 1 == *b).rev();
        let within = |run: &[usize]| {
            let slot = keep.min((run[0] + run.len()) * PAGE);
            (slot > run[0] * PAGE && self.shape.visible(slot).start >= run[0] * PAGE).then_some(slot)
        };
        runs.find_map(within).unwrap_or(0)
    }

    pub(super) fn truncate(&mut self, slots: usize) {
        self.retain(|number| number * PAGE < slots);
    }

    /// Zeroes the last page from `slot` on, where forgotten tokens still lie.
    pub(super) fn erase_from(&mut self, slot: usize) {
        if let Some(page) = self.pages.last_mut().filter(|_| self.numbers.last() == Some(&(slot / PAGE))) {
            self.shape.page.erase_from(Arc::make_mut(page), slot % PAGE);
        }
    }

    /// Another cache with the same pages for the first `slots`.
    pub(super) fn share(&self, slots: usize) -> Self {
        let len = self.numbers.partition_point(|number| number * PAGE < slots);
        Self { numbers: self.numbers[..len].to_vec(), pages: self.pages[..len].to_vec(), ..Self::new(self.shape) }
    }

    fn end(&self) -> usize {
        self.numbers.last().map_or(0, |last| last + 1)
    }

    fn retain(&mut self, is_kept: impl Fn(usize) -> bool) {
        let mut numbers = self.numbers.iter();
        let forgotten = self.pages.extract_if(.., |_| numbers.next().is_some_and(|number| !is_kept(*number)));
        self.spare.extend(forgotten.filter(|page| Arc::strong_count(page) == 1));
        self.numbers.retain(|number| is_kept(*number));
    }
}
