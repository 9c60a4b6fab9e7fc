//! Attention in int8: both matmuls are dot products of bytes.
//!
//! A query, a key and a value each have one scale. Queries and keys first go through a Hadamard transform, which leaves
//! their products as they were and spreads the outliers that keys have in a few channels. A query's softmax weights
//! have a scale for each page, so that one large weight rounds away only its neighbours.

use std::f32::consts::LOG2_E;

use bytemuck::{cast_slice, cast_slice_mut};
use promptd_gguf::quant::largest_magnitude;

use super::Stored;
use super::byte_gemm::{ByteGemm, STEP};
use super::page::PAGE;
use super::segment::{Segment, partial_width};
use crate::simd::{MAGIC, MAX_LANES, Simd, enter};
use crate::walsh;

/// Keeps the reciprocal of a scale finite.
const LEAST_PEAK: f32 = f32::MIN_POSITIVE * 128.0;

/// The floats after a query's bytes: its scale, the sum of the bytes, and padding.
const QUERY_TAIL: usize = STEP / size_of::<f32>();

impl Stored for i8 {
    const RUN: usize = 4;

    #[inline(always)]
    fn rotate<S: Simd>(s: S, row: &mut [f32]) {
        walsh::transform(s, row, |_, values| values);
    }

    #[inline(always)]
    fn encode<S: Simd>(s: S, values: &mut [f32], out: &mut [i8]) -> f32 {
        quantise(s, values, largest_magnitude(values), out)
    }

    #[inline(always)]
    fn query<S: Simd>(s: S, query: &mut [f32], scale: f32, out: &mut [f32]) {
        Self::rotate(s, query);
        let (bytes, tail) = out.split_at_mut(query.len() / size_of::<f32>());
        let bytes = cast_slice_mut(bytes);
        tail[0] = quantise(s, query, largest_magnitude(query), bytes) * scale / walsh::block(query.len()) as f32;
        tail[1] = bytes.iter().map(|byte| i32::from(*byte)).sum::<i32>() as f32;
    }

    fn query_len(key_stride: usize) -> usize {
        key_stride / size_of::<f32>() + QUERY_TAIL
    }

    fn attend<S: Simd>(s: S, segment: &Segment<'_>, queries: &[f32], partial: &mut [f32], scratch: &mut [f32]) {
        let Segment { shape, rows, pages, .. } = *segment;
        let slots = segment.slots();
        let (scores, scratch) = scratch.split_at_mut(rows * slots);
        let (weights, scratch) = scratch.split_at_mut(rows * slots / size_of::<f32>());
        let (weight_scales, scratch) = scratch.split_at_mut(rows * pages);
        let value_scales = &mut scratch[..slots];
        let query_len = Self::query_len(shape.key_stride());
        let tail = |row: usize| &queries[(row + 1) * query_len - QUERY_TAIL..];

        for page in 0..pages {
            let head = segment.head::<i8>(page);
            // They are read after the next matmul, by when they have arrived.
            for line in head.key_scales.chunks(MAX_LANES).chain(head.value_scales.chunks(MAX_LANES)) {
                s.prefetch(line.as_ptr().cast());
            }
            ByteGemm {
                m: rows,
                n: PAGE,
                left: (cast_slice(queries), query_len / QUERY_TAIL),
                right: cast_slice(head.keys),
                upcoming: segment.after_keys(page),
            }
            .run::<S, true>(
                s,
                #[inline(always)]
                |row| tail(row)[1] as i32,
                #[inline(always)]
                |row, slot, dots| {
                    let len = dots.len() * S::LANES;
                    let out = &mut scores[row * slots + page * PAGE + slot..][..len];
                    let scales = &head.key_scales[slot..][..len];
                    for (at, dot) in (0..).step_by(S::LANES).zip(dots) {
                        s.store(s.mul(s.to_float(*dot), s.load(&scales[at..])), &mut out[at..]);
                    }
                },
            );
            value_scales[page * PAGE..][..PAGE].copy_from_slice(head.value_scales);
        }

        let stride = shape.value_stride();
        let width = partial_width(stride);
        for (row, (scores, partial)) in scores.chunks_exact_mut(slots).zip(partial.chunks_exact_mut(width)).enumerate()
        {
            let out = Weights {
                bytes: &mut cast_slice_mut(weights)[row * slots..][..slots],
                scales: &mut weight_scales[row * pages..][..pages],
            };
            (partial[stride], partial[stride + 1]) = softmax(s, segment, row, scores, tail(row)[0], value_scales, out);
        }

        for page in 0..pages {
            ByteGemm {
                m: rows,
                n: stride,
                left: (&cast_slice(weights)[page * PAGE / STEP..], slots / STEP),
                right: cast_slice(segment.head::<i8>(page).values),
                upcoming: segment.after_values(page),
            }
            .run::<S, false>(
                s,
                #[inline(always)]
                |_| 0,
                #[inline(always)]
                |row, column, dots| {
                    let sums = &mut partial[row * width + column..][..dots.len() * S::LANES];
                    let scale = weight_scales[row * pages + page];
                    for (sum, dot) in sums.chunks_exact_mut(S::LANES).zip(dots) {
                        s.store(s.scale_add(s.to_float(*dot), scale, s.load(sum)), sum);
                    }
                },
            );
        }
    }
}

/// One query's softmax weights, times the scales of their values.
struct Weights<'a> {
    bytes: &'a mut [i8],
    /// One for each page.
    scales: &'a mut [f32],
}

/// `scores` have yet to be multiplied by `scale`. Returns the largest score and the sum of the weights.
fn softmax<S: Simd>(
    s: S,
    segment: &Segment<'_>,
    row: usize,
    scores: &mut [f32],
    scale: f32,
    value_scales: &[f32],
    out: Weights<'_>,
) -> (f32, f32) {
    enter!(s, {
        let Some(top) = segment.mask(s, row, scores) else {
            out.scales.fill(0.0);
            return (0.0, 0.0);
        };
        let pages = scores.as_chunks_mut::<PAGE>().0;
        let mut sum = s.splat(0.0);
        for ((scores, value_scales), peak) in
            pages.iter_mut().zip(value_scales.chunks_exact(PAGE)).zip(&mut *out.scales)
        {
            let mut peaks = s.splat(0.0);
            for (scores, value_scales) in scores.chunks_exact_mut(S::LANES).zip(value_scales.chunks_exact(S::LANES)) {
                let weights = rough_exp2(s, s.mul(s.sub(s.load(scores), s.splat(top)), s.splat(scale * LOG2_E)));
                let scaled = s.mul(weights, s.load(value_scales));
                sum = s.add(sum, weights);
                peaks = s.max(peaks, scaled);
                s.store(scaled, scores);
            }
            *peak = s.reduce_max(peaks);
        }
        for ((weights, bytes), peak) in pages.iter().zip(out.bytes.chunks_exact_mut(PAGE)).zip(out.scales) {
            *peak = quantise(s, weights, *peak, bytes);
        }
        (top * scale, s.reduce_sum(sum))
    })
}

/// 2 to the power `x`, which is at most 0, within one part in 10,000. Exactly 0 from -127 down.
#[inline(always)]
fn rough_exp2<S: Simd>(s: S, x: S::F) -> S::F {
    // Adding this rounds to a whole number, and leaves a float's biased exponent in the low bits.
    let shifter = s.splat(MAGIC + 127.0);
    let x = s.max(s.splat(-127.0), x);
    let shifted = s.add(x, shifter);
    let rest = s.sub(x, s.sub(shifted, shifter));
    let mut series = s.splat(0.055_171_67);
    for coefficient in [0.242_611_12, 0.693_261, 0.999_928_06] {
        series = s.mul_add(series, rest, s.splat(coefficient));
    }
    s.mul(series, s.from_bits(s.shift_left(bytemuck::cast(shifted), 23)))
}

/// Writes the bytes for which `peak` would be 127, and returns their scale. That is not finite if `peak` is not.
#[inline(always)]
fn quantise<S: Simd>(s: S, values: &[f32], peak: f32, out: &mut [i8]) -> f32 {
    let peak = peak + LEAST_PEAK;
    let factor = s.splat(127.0 / peak);
    let fours = values.chunks_exact(4 * S::LANES);
    let (out, last) = out.split_at_mut(values.len() - fours.remainder().len());
    for (values, out) in fours.remainder().chunks_exact(S::LANES).zip(last.chunks_exact_mut(S::LANES)) {
        s.store_bytes(s.round(s.mul(s.load(values), factor)), out);
    }
    for (values, out) in fours.zip(out.chunks_exact_mut(4 * S::LANES)) {
        let mut rounded = [s.splat_int(0); 4];
        for (rounded, values) in rounded.iter_mut().zip(values.chunks_exact(S::LANES)) {
            *rounded = s.round(s.mul(s.load(values), factor));
        }
        out.copy_from_slice(cast_slice(&[s.narrow(rounded)]));
    }
    peak * (1.0 / 127.0)
}
