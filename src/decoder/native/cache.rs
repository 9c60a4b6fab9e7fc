//! One layer's KV cache: reference-counted pages, so that prompts can share a prefix.

use std::ops::Range;
use std::sync::Arc;

use crate::cpu::Lease;
use crate::cpu::attention::{PAGE, Page, PageShape};

pub struct LayerCache {
    shape: PageShape,
    pages: Vec<Arc<Page>>,
    /// Pages of forgotten slots, kept so that a daemon in its stride allocates nothing.
    spare: Vec<Arc<Page>>,
}

impl LayerCache {
    pub fn new(shape: PageShape) -> Self {
        Self { shape, pages: Vec::new(), spare: Vec::new() }
    }

    pub fn shape(&self) -> PageShape {
        self.shape
    }

    /// The pages, and the number of the first.
    pub fn pages(&self) -> (&[Arc<Page>], usize) {
        (&self.pages, 0)
    }

    /// Gets pages of its own for `slots` before a forward pass, which must not allocate.
    pub fn reserve(&mut self, slots: Range<usize>) {
        while self.pages.len() * PAGE < slots.end {
            self.pages.push(self.spare.pop().unwrap_or_else(|| Arc::new(self.shape.new_page())));
        }
        self.spare.reserve(self.pages.len());
        for page in &mut self.pages[slots.start / PAGE..] {
            Arc::make_mut(page);
        }
    }

    /// Stores a row of `keys` and of `values` in each slot from `slot` on.
    pub fn write(&mut self, lease: &Lease<'_>, mut slot: usize, mut keys: &[f32], mut values: &[f32]) {
        let shape = self.shape;
        let (key_row, value_row) = (shape.heads * shape.key_width, shape.heads * shape.value_width);
        while !keys.is_empty() {
            let count = (PAGE - slot % PAGE).min(keys.len() / key_row);
            let ((these_keys, later_keys), (these_values, later_values)) =
                (keys.split_at(count * key_row), values.split_at(count * value_row));
            shape.write(lease, Arc::make_mut(&mut self.pages[slot / PAGE]), slot % PAGE, these_keys, these_values);
            (slot, keys, values) = (slot + count, later_keys, later_values);
        }
    }

    pub fn truncate(&mut self, slots: usize) {
        let forgotten = self.pages.drain(slots.div_ceil(PAGE).min(self.pages.len())..);
        self.spare.extend(forgotten.filter(|page| Arc::strong_count(page) == 1));
    }
}
