//! Checks a block's scores, and turns them into the f16 weights of its second matmul.
//!
//! Both matrices stay in the NPU's layout, where a cache line holds four columns of four rows. So nothing is transposed,
//! and each lane of a vector keeps to one row.
#![allow(unsafe_code, reason = "tasks write different rows of the same matrix")]

use std::array::from_fn;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::queries::Row;
use super::{BLOCK_KEYS, BLOCK_ROWS, KvBlock, Mismatch, QueryBlock, coefficient};
use crate::Lease;
use crate::granules::{Granule, ROWS_PER_LINE, TILE_ROWS, for_each_run};
use crate::pool::Columns;
use crate::simd::{MAX_LANES, Simd, dispatch};

/// A granule of each of four rows.
type Line = [f32; MAX_LANES];

/// The lines of a tile that hold the same four columns.
type Run = [Line; LINES];
const LINES: usize = TILE_ROWS / ROWS_PER_LINE;

/// The most vectors in a line.
const VECTORS: usize = 4;

/// Of the sum of a row's weights times the longest value's length: a quarter of that value's rounding to f16.
const VALUE_TOLERANCE: f32 = 1.0 / 8192.0;

/// A weight is computed as an f32 this many times its f16. The low five bits of the two exponents are then the same.
const F32_OVER_F16: f32 = 65_536.0;

/// Each granule's, repeated for the four rows.
static COEFFICIENTS: LazyLock<[Line; BLOCK_KEYS / 4]> =
    LazyLock::new(|| from_fn(|granule| from_fn(|lane| coefficient(4 * granule + lane % 4))));

impl QueryBlock {
    /// After an error `weights` holds nonsense.
    pub fn softmax(
        &mut self,
        lease: &Lease<'_>,
        kv: &KvBlock,
        scores: &[u8],
        weights: &mut [u8],
    ) -> Result<(), Mismatch> {
        let isa = lease.isa();
        let granules = self.block.slots.len().next_multiple_of(8) / 4;
        let scores = &cast_slice::<u8, Granule>(scores)[..granules * BLOCK_ROWS];
        let (weights, is_right) = (&Columns::new(cast_slice_mut(weights)), &AtomicBool::new(true));
        let longest_value = kv.summary.value_square.sqrt();

        lease.for_each_chunk(&mut self.rows, TILE_ROWS, |tile, rows, scratch| {
            let copy: &mut [Run] = cast_slice_mut(&mut scratch[..granules * LINES * MAX_LANES]);
            dispatch!(isa, |s| {
                // Each score is read once, so what is checked is what is used.
                let all_rows = tile * TILE_ROWS..(tile + 1) * TILE_ROWS;
                for_each_run(
                    s,
                    scores,
                    BLOCK_ROWS,
                    &all_rows,
                    #[inline(always)]
                    |index, run| cast_slice_mut(&mut copy[index]).copy_from_slice(run),
                );
                for (line, rows) in rows.chunks_mut(ROWS_PER_LINE).enumerate() {
                    let mut lines = Lines { scores: copy, line, rows };
                    let (tops, sums) = lines.check_and_mask(s);
                    if !lines.rows.iter().zip(sums).all(|(row, sum)| row.matches(sum)) {
                        return is_right.store(false, Relaxed);
                    }
                    let [totals, sums] = lines.weigh(s, tops, &kv.value_sums, tile * LINES + line, weights);
                    for (index, row) in lines.rows.iter_mut().enumerate() {
                        row.top = tops[index] * row.scale;
                        row.total = totals[index] / F32_OVER_F16;
                        row.expected = sums[index] / F32_OVER_F16;
                        row.tolerance = VALUE_TOLERANCE * row.total * longest_value;
                    }
                }
            });
        });
        if is_right.load(Relaxed) { Ok(()) } else { Err(Mismatch) }
    }
}

/// Up to four rows of a tile, which are one line of each run.
struct Lines<'a> {
    scores: &'a mut [Run],
    line: usize,
    rows: &'a mut [Row],
}

impl Lines<'_> {
    /// Returns each row's highest visible score and its checksum. Scores that a row does not see become minus infinity.
    #[inline(always)]
    fn check_and_mask<S: Simd>(&mut self, s: S) -> ([f32; ROWS_PER_LINE], [f32; ROWS_PER_LINE]) {
        let starts = self.spread(s, |row| row.visible.start as f32 - 0.5);
        let ends = self.spread(s, |row| row.visible.end as f32 - 0.5);
        // Both ends rise from row to row.
        let seen_by_all = self.rows[self.rows.len() - 1].visible.start..self.rows[0].visible.end;
        let unmasked = seen_by_all.start.div_ceil(8) * 2..seen_by_all.end / 8 * 2;
        let lane_slots = s.load(&from_fn::<_, MAX_LANES, _>(|lane| (lane % 4 * 2) as f32));

        let mut tops = [s.splat(f32::MIN); VECTORS];
        let mut sums = [s.splat(0.0); VECTORS];
        for (granule, (run, coefficients)) in self.scores.iter_mut().zip(&*COEFFICIENTS).enumerate() {
            let line = &mut run[self.line % LINES];
            for v in 0..MAX_LANES / S::LANES {
                sums[v] = s.mul_add(s.load(&line[v * S::LANES..]), s.load(coefficients), sums[v]);
            }
            if !unmasked.contains(&granule) {
                let slots = s.add(lane_slots, s.splat((granule / 2 * 8 + granule % 2) as f32));
                for v in 0..MAX_LANES / S::LANES {
                    let inside = s.min(s.sub(slots, starts[v]), s.sub(ends[v], slots));
                    let limit = s.mul(inside, s.splat(f32::INFINITY));
                    s.store(s.min(s.load(&line[v * S::LANES..]), limit), &mut line[v * S::LANES..]);
                }
            }
            for v in 0..MAX_LANES / S::LANES {
                tops[v] = s.max(tops[v], s.load(&line[v * S::LANES..]));
            }
        }
        (by_row(s, tops, f32::max), by_row(s, sums, |a, b| a + b))
    }

    /// Writes line number `place` of each run of weights. Returns each row's total, and the checksum of its values.
    #[inline(always)]
    fn weigh<S: Simd>(
        &self,
        s: S,
        tops: [f32; ROWS_PER_LINE],
        value_sums: &[Line],
        place: usize,
        out: &Columns<'_, Line>,
    ) -> [[f32; ROWS_PER_LINE]; 2] {
        let tops = vectors(s, from_fn(|lane| tops[lane / 4]));
        let scales = self.spread(s, |row| row.scale);
        let seen = self.rows[0].visible.start / 8..self.rows[self.rows.len() - 1].visible.end.div_ceil(8);
        // SAFETY: each line of the weights belongs to one task.
        let out = |pair: usize| unsafe { &mut out.part(pair * (BLOCK_ROWS / ROWS_PER_LINE) + place, 1)[0] };
        (0..seen.start).chain(seen.end..BLOCK_KEYS / 8).for_each(|pair| *out(pair) = [0.0; MAX_LANES]);

        let mut totals = [s.splat(0.0); VECTORS];
        let mut sums = [s.splat(0.0); VECTORS];
        let pairs =
            self.scores.as_chunks::<2>().0[seen.clone()].iter().zip(&value_sums.as_chunks::<2>().0[seen.clone()]);
        for (pair, (runs, value_sums)) in seen.zip(pairs) {
            let out = out(pair);
            for v in 0..MAX_LANES / S::LANES {
                let mut bits = [s.splat_int(0); 2];
                for half in 0..2 {
                    let score = s.load(&runs[half][self.line % LINES][v * S::LANES..]);
                    bits[half] = weight(s, s.mul(s.sub(score, tops[v]), scales[v]));
                    totals[v] = s.add(totals[v], s.from_bits(bits[half]));
                    sums[v] = s.mul_add(s.from_bits(bits[half]), s.load(&value_sums[half]), sums[v]);
                }
                let low = s.and(s.shift_right(bits[0], 13), s.splat_int(0xffff));
                s.store(s.from_bits(s.or(low, s.shift_left(bits[1], 3))), &mut out[v * S::LANES..]);
            }
        }
        [totals, sums].map(|lanes| by_row(s, lanes, |a, b| a + b))
    }

    /// A number of each row's in all its lanes. The last row also stands for any that are missing.
    #[inline(always)]
    fn spread<S: Simd>(&self, s: S, number: impl Fn(&Row) -> f32) -> [S::F; VECTORS] {
        vectors(s, from_fn(|lane| number(&self.rows[(lane / 4).min(self.rows.len() - 1)])))
    }
}

#[inline(always)]
fn vectors<S: Simd>(s: S, line: Line) -> [S::F; VECTORS] {
    from_fn(|v| s.load(&line[v * S::LANES % MAX_LANES..]))
}

/// Combines the four lanes of each row.
#[inline(always)]
fn by_row<S: Simd>(_: S, vectors: [S::F; VECTORS], combine: impl Fn(f32, f32) -> f32) -> [f32; ROWS_PER_LINE] {
    let rows: &[[f32; 4]] = cast_slice(&vectors);
    from_fn(|row| combine(combine(rows[row][0], rows[row][1]), combine(rows[row][2], rows[row][3])))
}

/// The bits of 2 to the power `x` + 31, for an `x` up to 0, cut to the precision of an f16.
///
/// Adding a large number rounds `x` and leaves the exponent in the sum's low bits. A cubic does the rest, to within 1e-4.
/// At -30 and below the result has the bits of an f16 zero.
#[inline(always)]
fn weight<S: Simd>(s: S, x: S::F) -> S::I {
    const ROUNDER: f32 = 12_582_912.0 + 31.0;
    let x = s.max(s.splat(-30.0), x);
    let rounded = s.add(x, s.splat(ROUNDER));
    let fraction = s.sub(x, s.sub(rounded, s.splat(ROUNDER)));
    let mut power = s.splat(0.055_008_93);
    for coefficient in [0.242_210_96, 0.693_282_9, 1.0] {
        power = s.mul_add(power, fraction, s.splat(coefficient));
    }
    s.and(s.add_int(cast(power), s.shift_left(cast(rounded), 23)), s.splat_int(!0x1fff))
}
