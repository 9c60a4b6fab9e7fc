//! Attention of a tile of queries over one segment of the KV cache. Segments are merged by flash-style online softmax.
//!
//! Segments start at fixed slots and each has a softmax of its own, so the result does not depend on whether one
//! thread walks through them or several share them.

use std::ops::Range;

use super::Attention;
use super::page::{PAGE, Stored};
use crate::dense::FloatGemm;
use crate::simd::{MAX_LANES, Simd, enter};
use crate::vector::exp;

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
            let (old, new) = ((total[top] - highest).exp(), (part[top] - highest).exp());
            for (total, part) in total.iter_mut().zip(part) {
                *total = *total * old + part * new;
            }
            total[top] = highest;
        }
    }
}

impl Attention<'_> {
    /// Writes the partial result of `tile`, whose scaled queries are `queries`, for the segment of that number.
    pub(super) fn segment<S: Simd, E: Stored>(
        &self,
        s: S,
        tile: &Tile,
        queries: &[f32],
        segment: usize,
        partial: &mut [f32],
        scratch: &mut [f32],
    ) {
        let shape = self.shape;
        let rows = tile.tokens.len() * self.group();
        let start = segment * SEGMENT;
        let seen = self.seen_by(&tile.tokens);
        let slots = seen.start.max(start)..seen.end.min(start + SEGMENT);
        let pages = slots.start / PAGE..slots.end.div_ceil(PAGE);
        let head = |page: usize| shape.head::<E>(&self.pages[page - self.first_page], tile.kv_head);
        let (scores, scratch) = scratch.split_at_mut(rows * pages.len() * PAGE);
        let staged = &mut scratch[..rows * PAGE];
        let score_width = pages.len() * PAGE;

        scores.fill(0.0);
        for (index, page) in pages.clone().enumerate() {
            let keys = head(page);
            let upcoming = if page + 1 < pages.end { head(page + 1).keys } else { head(pages.start).values };
            for (run, scales) in keys.key_scales.chunks_exact(PAGE).enumerate() {
                let first = run * E::RUN;
                staged.fill(0.0);
                FloatGemm {
                    m: rows,
                    k: E::RUN.min(shape.key_width - first),
                    n: PAGE,
                    left: (&queries[first..], shape.key_width),
                    right: (&keys.keys[first * PAGE..], PAGE),
                    out: (staged, PAGE),
                    upcoming: upcoming.get(first * PAGE..).unwrap_or(upcoming),
                }
                .add(s);
                add_scaled(s, &mut scores[index * PAGE..], score_width, staged, scales);
            }
        }

        let stride = shape.value_stride();
        let width = partial_width(shape.value_stride());
        partial.fill(0.0);
        for (row, (scores, partial)) in
            scores.chunks_exact_mut(score_width).zip(partial.chunks_exact_mut(width)).enumerate()
        {
            let visible = (self.visible)(tile.tokens.start + row / self.group());
            let within = |slot: usize| slot.saturating_sub(pages.start * PAGE).min(score_width);
            (partial[stride], partial[stride + 1]) =
                masked_softmax(s, scores, within(visible.start)..within(visible.end));
        }

        for (index, page) in pages.clone().enumerate() {
            let values = head(page);
            let upcoming = head((page + 1).min(pages.end - 1)).values;
            // Slots that no query sees may hold anything, so they stay out of the matmul.
            let used = slots.start.saturating_sub(page * PAGE)..(slots.end - page * PAGE).min(PAGE);
            for (run, scales) in values.value_scales.chunks_exact(PAGE).enumerate() {
                let first = run * E::RUN;
                copy_scaled(s, staged, &scores[index * PAGE..], score_width, scales);
                FloatGemm {
                    m: rows,
                    k: used.len(),
                    n: E::RUN.min(stride - first),
                    left: (&staged[used.start..], PAGE),
                    right: (&values.values[used.start * stride + first..], stride),
                    out: (&mut partial[first..], width),
                    upcoming: &upcoming[first * PAGE..],
                }
                .add(s);
            }
        }
    }
}

/// Adds each row of `page_rows`, scaled slot by slot, to the start of a row of `rows`.
fn add_scaled<S: Simd>(s: S, rows: &mut [f32], width: usize, page_rows: &[f32], scales: &[f32]) {
    enter!(s, {
        for (row, page_row) in rows.chunks_mut(width).zip(page_rows.chunks_exact(PAGE)) {
            for ((sum, value), scale) in row[..PAGE].iter_mut().zip(page_row).zip(&scales[..PAGE]) {
                *sum += value * scale;
            }
        }
    });
}

/// Copies the start of each row of `rows`, scaled slot by slot, to a row of `page_rows`.
fn copy_scaled<S: Simd>(s: S, page_rows: &mut [f32], rows: &[f32], width: usize, scales: &[f32]) {
    enter!(s, {
        for (page_row, row) in page_rows.chunks_exact_mut(PAGE).zip(rows.chunks(width)) {
            for ((out, value), scale) in page_row.iter_mut().zip(&row[..PAGE]).zip(&scales[..PAGE]) {
                *out = value * scale;
            }
        }
    });
}

/// Turns the `visible` scores into weights of at most 1, and the others into 0. Returns the largest score and the
/// sum of the weights.
fn masked_softmax<S: Simd>(s: S, scores: &mut [f32], visible: Range<usize>) -> (f32, f32) {
    if visible.is_empty() {
        scores.fill(0.0);
        return (0.0, 0.0);
    }
    enter!(s, {
        scores[..visible.start].fill(f32::NEG_INFINITY);
        scores[visible.end..].fill(f32::NEG_INFINITY);
        let mut top = s.splat(f32::NEG_INFINITY);
        for scores in scores.chunks_exact(S::LANES) {
            top = s.max(top, s.load(scores));
        }
        let top = s.reduce_max(top);
        let mut sum = s.splat(0.0);
        for scores in scores.chunks_exact_mut(S::LANES) {
            let weights = exp(s, s.sub(s.load(scores), s.splat(top)));
            s.store(weights, scores);
            sum = s.add(sum, weights);
        }
        (top, s.reduce_sum(sum))
    })
}
