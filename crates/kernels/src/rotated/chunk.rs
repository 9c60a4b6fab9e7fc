//! Some tokens of a batch on their way to an NPU and back.
#![allow(unsafe_code, reason = "tasks write different parts of the same rows")]

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use promptd_util::lock;

use super::Segment;
use super::checksum::{self, MAX_RESULTS};
use crate::pool::Columns;
use crate::simd::{Simd, dispatch};
use crate::{Input, Lease};

/// The most rows.
pub const MAX_CHUNK: usize = 128;

/// Inputs and results both come in granules of 16 bytes, so four rows share each cache line.
const INPUT_GRANULE: usize = 16;
const RESULT_GRANULE: usize = 4;
const ROWS_PER_LINE: usize = 4;

/// Results are put in order this many rows at a time, which with [`MAX_RESULTS`] columns is 16 KiB.
const TILE_ROWS: usize = 16;

/// A row of results that does not add up.
#[derive(Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub row: usize,
}

/// What has to be remembered between packing inputs and unpacking results. It allocates only when it grows.
#[derive(Debug, Default)]
pub struct Chunk {
    tokens: Range<usize>,
    /// The tokens, and then rows of zeros.
    rows: usize,
    /// For each row and segment.
    scales: Vec<f32>,
    /// For each row, weight and segment.
    expected: Vec<i32>,
}

impl Chunk {
    /// Writes `tokens` of `input` to `out`, padded to as many rows as it has room for, and works out what each of
    /// `weights` must make of them. The sums come from this process's own copy, which no helper can touch.
    pub fn pack(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        tokens: Range<usize>,
        weights: &[impl AsRef<[Segment]> + Sync],
        out: &mut [i8],
    ) {
        let isa = lease.isa();
        let k = input.width();
        let segments = weights[0].as_ref();
        let rows = out.len() / k;
        let sums_per_row = weights.len() * segments.len();
        assert!((tokens.len()..=MAX_CHUNK).contains(&rows));
        (self.tokens, self.rows) = (tokens.clone(), rows);
        self.scales.resize(rows * segments.len(), 0.0);
        self.expected.resize(rows * sums_per_row, 0);
        let out = Columns::new(out);
        let scales = Columns::new(&mut self.scales);
        let expected = Columns::new(&mut self.expected);
        let (out, scales, expected, tokens) = (&out, &scales, &expected, &tokens);

        lease.run(rows.div_ceil(ROWS_PER_LINE), |task, scratch| {
            let (values, scratch) = scratch.split_at_mut(k);
            let bytes: &mut [i8] = bytemuck::cast_slice_mut(&mut scratch[..k / 4]);
            dispatch!(isa, |s| for row in task * ROWS_PER_LINE..rows.min((task + 1) * ROWS_PER_LINE) {
                // SAFETY: each row belongs to one task.
                let (scales, expected) = unsafe {
                    (scales.part(row * segments.len(), segments.len()), expected.part(row * sums_per_row, sums_per_row))
                };
                if row < tokens.len() {
                    input.row(s, tokens.start + row, values);
                    quantise_row(s, values, weights, bytes, scales, expected);
                } else {
                    bytes.fill(0);
                    expected.fill(0);
                }
                for (index, granule) in bytes.as_chunks::<INPUT_GRANULE>().0.iter().enumerate() {
                    // SAFETY: this granule belongs to this row.
                    unsafe { out.part((index * rows + row) * INPUT_GRANULE, INPUT_GRANULE) }.copy_from_slice(granule);
                }
            });
        });
    }

    /// Checks and scales the results of weight number `weight`, which hold one segment after another, into this
    /// chunk's rows of `out`. Each result is read once, so what is checked is what is used. After an error those rows
    /// hold nonsense.
    pub fn unpack(
        &self,
        lease: &Lease<'_>,
        weight: usize,
        segments: &[Segment],
        results: &[i32],
        out: &mut [f32],
    ) -> Result<(), Mismatch> {
        let isa = lease.isa();
        let rows = self.rows;
        let n = segments[0].scales.len();
        assert_eq!(results.len(), segments.len() * rows * n);
        let out = &Columns::new(&mut out[self.tokens.start * n..self.tokens.end * n]);

        for (index, (segment, results)) in segments.iter().zip(results.chunks_exact(rows * n)).enumerate() {
            let totals = Mutex::new([0i64; MAX_CHUNK]);
            lease.run(n.div_ceil(MAX_RESULTS), |task, scratch| {
                let first = task * MAX_RESULTS;
                let scales = &segment.scales[first..n.min(first + MAX_RESULTS)];
                let results = &results[first * rows..][..scales.len() * rows];
                let sums = dispatch!(isa, |s| {
                    for_each_row(
                        results,
                        first,
                        rows,
                        scratch,
                        #[inline(always)]
                        |row, results| {
                            if row < self.tokens.len() {
                                // SAFETY: these columns belong to this task.
                                let out = unsafe { out.part(row * n + first, scales.len()) };
                                scale_row(
                                    s,
                                    results,
                                    self.scales[row * segments.len() + index],
                                    scales,
                                    index > 0,
                                    out,
                                );
                            }
                        },
                    )
                });
                let mut totals = lock(&totals);
                totals.iter_mut().zip(&sums[..rows]).for_each(|(total, &sum)| *total += i64::from(sum));
            });

            let totals = totals.into_inner().unwrap_or_else(PoisonError::into_inner);
            let expected = self.expected[weight * segments.len() + index..].iter().step_by(self.expected.len() / rows);
            if let Some(row) = expected.zip(totals).position(|(&expected, total)| checksum::residue(total) != expected)
            {
                return Err(Mismatch { row });
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn quantise_row<S: Simd>(
    s: S,
    values: &mut [f32],
    weights: &[impl AsRef<[Segment]>],
    bytes: &mut [i8],
    scales: &mut [f32],
    expected: &mut [i32],
) {
    let mut start = 0;
    for (index, Segment { rotation, .. }) in weights[0].as_ref().iter().enumerate() {
        let (values, bytes) = (&mut values[start..][..rotation.len()], &mut bytes[start..][..rotation.len()]);
        scales[index] = rotation.quantise(s, values, bytes);
        // The floats are done with, and widening once serves every weight.
        for (wide, narrow) in values.chunks_exact_mut(S::LANES).zip(bytes.chunks_exact(S::LANES)) {
            s.store(s.from_bits(s.load_bytes(narrow)), wide);
        }
        for (weight, expected) in weights.iter().zip(expected.chunks_exact_mut(scales.len())) {
            expected[index] = checksum::expected(&weight.as_ref()[index].residues, bytemuck::cast_slice(values));
        }
        start += rotation.len();
    }
}

/// Hands `each` every row of some columns of results, from column `first` on, and returns the rows' checksums.
#[inline(always)]
fn for_each_row(
    results: &[i32],
    first: usize,
    rows: usize,
    scratch: &mut [f32],
    each: impl Fn(usize, &[i32]),
) -> [i32; MAX_CHUNK] {
    let columns = results.len() / rows;
    let (coefficients, tile) = bytemuck::cast_slice_mut::<f32, i32>(scratch).split_at_mut(MAX_RESULTS);
    for (column, coefficient) in coefficients.iter_mut().enumerate() {
        *coefficient = checksum::coefficient(first + column);
    }
    let tile = tile.as_chunks_mut::<RESULT_GRANULE>().0.as_chunks_mut::<{ MAX_RESULTS / RESULT_GRANULE }>().0;

    let mut sums = [0; MAX_CHUNK];
    for top in (0..rows).step_by(TILE_ROWS) {
        let tile = &mut tile[..TILE_ROWS.min(rows - top)];
        for (index, granules) in results.as_chunks::<RESULT_GRANULE>().0.chunks_exact(rows).enumerate() {
            for (row, granule) in tile.iter_mut().zip(&granules[top..]) {
                row[index] = *granule;
            }
        }
        for (row, ordered) in (top..).zip(&*tile) {
            let ordered = &ordered.as_flattened()[..columns];
            sums[row] = checksum::of_results(coefficients, ordered);
            each(row, ordered);
        }
    }
    sums
}

#[inline(always)]
fn scale_row<S: Simd>(s: S, results: &[i32], row_scale: f32, scales: &[f32], add: bool, out: &mut [f32]) {
    let results = bytemuck::cast_slice::<i32, f32>(results);
    let row_scale = s.splat(row_scale);
    let operands = results.chunks_exact(S::LANES).zip(scales.chunks_exact(S::LANES));
    for (out, (results, scales)) in out.chunks_exact_mut(S::LANES).zip(operands) {
        let whole = s.to_float(bytemuck::cast(s.load(results)));
        let scale = s.mul(s.load(scales), row_scale);
        s.store(if add { s.mul_add(whole, scale, s.load(out)) } else { s.mul(whole, scale) }, out);
    }
}
