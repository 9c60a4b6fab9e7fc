//! Attention in f32, over keys and values that are stored as halves.

use half::f16;
use half::slice::HalfFloatSliceExt;
use promptd_gguf::quant::largest_magnitude;

use super::Stored;
use super::page::PAGE;
use super::segment::{Segment, partial_width};
use crate::dense::FloatGemm;
use crate::simd::{Simd, enter};
use crate::vector::exp;

impl Stored for f16 {
    const RUN: usize = 1;

    /// The scale is 1 unless a value would overflow, as those of some models do.
    #[inline(always)]
    fn encode<S: Simd>(_: S, values: &mut [f32], out: &mut [f16]) -> f32 {
        let scale = largest_magnitude(values) / f16::MAX.to_f32_const();
        let fits = scale <= 1.0;
        if !fits {
            values.iter_mut().for_each(|value| *value /= scale);
        }
        out.convert_from_f32_slice(values);
        if fits { 1.0 } else { scale }
    }

    #[inline(always)]
    fn query<S: Simd>(_: S, query: &mut [f32], scale: f32, out: &mut [f32]) {
        for (out, value) in out.iter_mut().zip(query) {
            *out = *value * scale;
        }
    }

    fn query_len(key_stride: usize) -> usize {
        key_stride
    }

    fn attend<S: Simd>(s: S, segment: &Segment<'_>, queries: &[f32], partial: &mut [f32], scratch: &mut [f32]) {
        let Segment { shape, rows, ref seen, .. } = *segment;
        let slots = segment.slots();
        let scores = &mut scratch[..rows * slots];
        scores.fill(0.0);
        for page in 0..segment.pages {
            let head = segment.head::<f16>(page);
            FloatGemm {
                m: rows,
                k: shape.key_width,
                n: PAGE,
                left: (queries, shape.key_stride()),
                right: (head.keys, PAGE),
                out: (&mut scores[page * PAGE..], slots),
                upcoming: segment.after_keys(page),
            }
            .add(s);
            scale_slots(s, &mut scores[page * PAGE..], slots, head.key_scales);
        }

        let stride = shape.value_stride();
        let width = partial_width(stride);
        for (row, (scores, partial)) in scores.chunks_exact_mut(slots).zip(partial.chunks_exact_mut(width)).enumerate()
        {
            (partial[stride], partial[stride + 1]) = softmax(s, segment, row, scores);
        }

        for page in 0..segment.pages {
            let head = segment.head::<f16>(page);
            scale_slots(s, &mut scores[page * PAGE..], slots, head.value_scales);
            // Slots that no query sees may hold anything, so they stay out of the matmul.
            let used = seen.start.saturating_sub(page * PAGE)..(seen.end - page * PAGE).min(PAGE);
            FloatGemm {
                m: rows,
                k: used.len(),
                n: stride,
                left: (&scores[page * PAGE + used.start..], slots),
                right: (&head.values[used.start * stride..], stride),
                out: (&mut *partial, width),
                upcoming: segment.after_values(page),
            }
            .add(s);
        }
    }
}

/// Multiplies the start of each row by a page's `scales`, which are seldom anything but 1, or 0 in an empty slot.
fn scale_slots<S: Simd>(s: S, rows: &mut [f32], width: usize, scales: &[f32]) {
    enter!(s, {
        if scales.iter().fold(true, |plain, scale| plain & (*scale <= 1.0)) {
            return;
        }
        for row in rows.chunks_mut(width) {
            for (value, scale) in row.iter_mut().zip(scales) {
                *value *= scale;
            }
        }
    });
}

/// Turns the scores that `row` sees into weights of at most 1, and the others into 0. Returns the largest score and the
/// sum of the weights.
fn softmax<S: Simd>(s: S, segment: &Segment<'_>, row: usize, scores: &mut [f32]) -> (f32, f32) {
    enter!(s, {
        let Some(top) = segment.mask(s, row, scores) else {
            scores.fill(0.0);
            return (0.0, 0.0);
        };
        let mut sum = s.splat(0.0);
        for scores in scores.chunks_exact_mut(S::LANES) {
            let weights = exp(s, s.sub(s.load(scores), s.splat(top)));
            s.store(weights, scores);
            sum = s.add(sum, weights);
        }
        (top, s.reduce_sum(sum))
    })
}
