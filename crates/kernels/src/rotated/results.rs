//! Checks and scales what an NPU has made of a chunk.
#![allow(unsafe_code, reason = "tasks write different rows of the same output")]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{cast_slice, cast_slice_mut};

use super::checksum::{self, MAX_RESULTS};
use super::{Chunk, Segment};
use crate::Lease;
use crate::granules::{TILE_ROWS, gather};
use crate::pool::Columns;
use crate::simd::{Simd, dispatch};

/// A row of results that does not add up.
#[derive(Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub row: usize,
}

/// One weight's results, where the NPU left them. Each is read once, so what is checked is what is used.
pub struct Results<'a, P> {
    pub chunk: &'a Chunk,
    /// The weight's place among those that the chunk was packed for.
    pub weight: usize,
    pub segments: &'a [Segment],
    /// A matrix for each piece, by segment and then by column.
    pub pieces: &'a [P],
}

impl<P: AsRef<[u8]> + Sync> Results<'_, P> {
    /// Writes the chunk's rows of `out`. After an error they hold nonsense.
    pub fn unpack(&self, lease: &Lease<'_>, out: &mut [f32]) -> Result<(), Mismatch> {
        let isa = lease.isa();
        let n = self.segments[0].scales.len();
        let tokens = &self.chunk.tokens;
        let out = &Columns::new(&mut out[tokens.start * n..tokens.end * n]);
        self.chunk.for_each_tile(lease, |tile, scratch| {
            let first = tile.start.min(tokens.len());
            // SAFETY: each row belongs to one tile.
            let out = unsafe { out.part(first * n, (tile.end.min(tokens.len()) - first) * n) };
            dispatch!(isa, |s| for start in (0..n).step_by(MAX_RESULTS) {
                let out = out.get_mut(start..).unwrap_or_default();
                self.read(s, &tile, start..n.min(start + MAX_RESULTS), (out, n), scratch);
            });
        });
        self.verify()
    }

    /// Holds each row against its checksum, once every result has been read.
    pub fn verify(&self) -> Result<(), Mismatch> {
        for segment in 0..self.segments.len() {
            let balances = self.chunk.balances(self.weight, segment);
            if let Some(row) = balances.iter().position(|balance| checksum::residue(balance.load(Relaxed)) != 0) {
                return Err(Mismatch { row });
            }
        }
        Ok(())
    }

    /// Adds up the segments of up to [`MAX_RESULTS`] columns. `out` gets a row for each token of `tile`, at its stride.
    #[inline(always)]
    pub(super) fn read<S: Simd>(
        &self,
        s: S,
        tile: &Range<usize>,
        columns: Range<usize>,
        (out, stride): (&mut [f32], usize),
        scratch: &mut [f32],
    ) {
        let (coefficients, ordered) = cast_slice_mut::<f32, i32>(scratch).split_at_mut(MAX_RESULTS);
        for (coefficient, column) in coefficients.iter_mut().zip(columns.clone()) {
            *coefficient = checksum::coefficient(column);
        }
        let ordered = &mut ordered[..TILE_ROWS * MAX_RESULTS];
        let slices = self.pieces.len() / self.segments.len();
        for (index, (segment, pieces)) in self.segments.iter().zip(self.pieces.chunks(slices)).enumerate() {
            self.gather(s, pieces, tile, &columns, ordered);
            let balances = self.chunk.balances(self.weight, index);
            for (row, results) in tile.clone().zip(ordered.chunks_exact(MAX_RESULTS)) {
                let results = &results[..columns.len()];
                let sum = checksum::of_results(coefficients, results);
                balances[row].store(balances[row].load(Relaxed) + i64::from(sum), Relaxed);
                if row < self.chunk.tokens.len() {
                    let out = &mut out[(row - tile.start) * stride..][..columns.len()];
                    let scales = (self.chunk.scale(index, row), &segment.scales[columns.clone()]);
                    if index == 0 {
                        scale_row::<S, false>(s, results, scales, out);
                    } else {
                        scale_row::<S, true>(s, results, scales, out);
                    }
                }
            }
        }
    }

    /// Puts some columns of one segment in order, from whichever pieces have them.
    #[inline(always)]
    fn gather<S: Simd>(&self, s: S, pieces: &[P], tile: &Range<usize>, columns: &Range<usize>, out: &mut [i32]) {
        let rows = self.chunk.rows;
        let mut first = 0;
        for piece in pieces {
            let piece: &[i32] = cast_slice(piece.as_ref());
            let end = first + piece.len() / rows;
            let shared = columns.start.max(first)..columns.end.min(end);
            if !shared.is_empty() {
                let part = &piece[(shared.start - first) * rows..(shared.end - first) * rows];
                gather(s, part, rows, tile, &mut out[shared.start - columns.start..], MAX_RESULTS);
            }
            first = end;
        }
    }
}

/// The length is a multiple of 32.
#[inline(always)]
fn scale_row<S: Simd, const ADD: bool>(s: S, results: &[i32], (row_scale, scales): (f32, &[f32]), out: &mut [f32]) {
    let row_scale = s.splat(row_scale);
    let operands = cast_slice::<i32, f32>(results).as_chunks::<32>().0.iter().zip(scales.as_chunks::<32>().0);
    for (out, (results, scales)) in out.as_chunks_mut::<32>().0.iter_mut().zip(operands) {
        for at in (0..32).step_by(S::LANES) {
            let whole = s.to_float(bytemuck::cast(s.load(&results[at..])));
            let scale = s.mul(s.load(&scales[at..]), row_scale);
            let scaled = if ADD { s.mul_add(whole, scale, s.load(&out[at..])) } else { s.mul(whole, scale) };
            s.store(scaled, &mut out[at..]);
        }
    }
}
