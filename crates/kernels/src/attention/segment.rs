//! A tile of queries with one segment of the KV cache. Segments are merged by flash-style online softmax.
//!
//! Segments start at fixed slots and each has a softmax of its own, so the result does not depend on whether one
//! thread walks through them or several share them.

use std::ops::Range;

use super::page::{Head, PAGE, PageShape};
use super::{Attention, Stored};
use crate::simd::{MAX_LANES, Simd};

/// The slots of a segment.
pub const SEGMENT: usize = 4 * PAGE;

/// Some tokens' queries for all the heads that read one KV head, so that it is read once for all of them.
pub struct Tile {
    pub kv_head: usize,
    pub tokens: Range<usize>,
}

/// A partial result is a row for each query: the weighted sum of values, the largest score, and the sum of weights.
pub fn partial_width(value_stride: usize) -> usize {
    value_stride + MAX_LANES
}

/// Folds the partial result of a later segment into `total`, which starts as zeros.
#[inline(always)]
pub fn merge(total: &mut [f32], part: &[f32], value_stride: usize) {
    let width = partial_width(value_stride);
    for (total, part) in total.chunks_exact_mut(width).zip(part.chunks_exact(width)) {
        let (top, weight) = (value_stride, value_stride + 1);
        if total[weight] == 0.0 {
            total.copy_from_slice(part);
        } else if part[weight] != 0.0 {
            let highest = total[top].max(part[top]);
            let fade = (-(total[top] - part[top]).abs()).exp();
            let (old, new) = if total[top] < part[top] { (fade, 1.0) } else { (1.0, fade) };
            for (total, part) in total.iter_mut().zip(part) {
                *total = *total * old + part * new;
            }
            total[top] = highest;
        }
    }
}

/// The pages of one segment that a tile sees any of. Pages and slots count from the first of them.
pub struct Segment<'a> {
    attention: &'a Attention<'a>,
    tile: &'a Tile,
    first_page: usize,
    pub shape: PageShape,
    pub pages: usize,
    /// The tile's queries.
    pub rows: usize,
    /// The slots that any of them sees.
    pub seen: Range<usize>,
}

impl<'a> Segment<'a> {
    pub fn new(attention: &'a Attention<'a>, tile: &'a Tile, number: usize) -> Self {
        let seen = attention.seen_by(&tile.tokens);
        let slots = seen.start.max(number * SEGMENT)..seen.end.min((number + 1) * SEGMENT);
        let first_page = slots.start / PAGE;
        let seen = slots.start - first_page * PAGE..slots.end - first_page * PAGE;
        let rows = tile.tokens.len() * attention.group();
        Self { attention, tile, first_page, shape: attention.shape, pages: seen.end.div_ceil(PAGE), rows, seen }
    }

    /// The length of a row of scores.
    pub fn slots(&self) -> usize {
        self.pages * PAGE
    }

    pub(super) fn head<E: Stored>(&self, page: usize) -> Head<'a, E> {
        let index = self.first_page + page - self.attention.first_page;
        self.shape.head(&self.attention.pages[index], self.tile.kv_head)
    }

    /// What is read after the keys of `page`.
    pub(super) fn after_keys<E: Stored>(&self, page: usize) -> &'a [E] {
        if page + 1 < self.pages { self.head(page + 1).keys } else { self.head(0).values }
    }

    /// What is likely to be read after the values of `page`: at the end, the keys of the next segment or head.
    pub(super) fn after_values<E: Stored>(&self, page: usize) -> &'a [E] {
        let Attention { pages, first_page, .. } = self.attention;
        if page + 1 < self.pages {
            self.head(page + 1).values
        } else if let Some(next) = pages.get(self.first_page + self.pages - first_page) {
            self.shape.head(next, self.tile.kv_head).keys
        } else {
            self.shape.head(&pages[0], (self.tile.kv_head + 1) % self.shape.heads).keys
        }
    }

    /// Sets the `scores` that query `row` does not see to minus infinity. Returns the largest, if it sees any.
    #[inline(always)]
    pub fn mask<S: Simd>(&self, s: S, row: usize, scores: &mut [f32]) -> Option<f32> {
        let visible = (self.attention.visible)(self.tile.tokens.start + row / self.attention.group());
        let [start, end] =
            [visible.start, visible.end].map(|slot| slot.saturating_sub(self.first_page * PAGE).min(self.slots()));
        if start >= end {
            return None;
        }
        scores[..start].fill(f32::NEG_INFINITY);
        scores[end..].fill(f32::NEG_INFINITY);
        let mut tops = [s.splat(f32::NEG_INFINITY); 4];
        for scores in scores.chunks_exact(4 * S::LANES) {
            for (index, top) in tops.iter_mut().enumerate() {
                *top = s.max(*top, s.load(&scores[index * S::LANES..]));
            }
        }
        Some(s.reduce_max(s.max(s.max(tops[0], tops[1]), s.max(tops[2], tops[3]))))
    }
}
