//! Some tokens of a batch on their way to an NPU.
#![allow(unsafe_code, reason = "tasks write different rows of the same matrix")]

use std::ops::Range;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::Relaxed};

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Segment, checksum};
use crate::granules::{Granule, ROWS_PER_LINE, TILE_ROWS, scatter};
use crate::pool::Columns;
use crate::simd::{Simd, dispatch};
use crate::{Input, Lease};

/// The most segments of a row.
pub const MAX_SEGMENTS: usize = 64;

/// What has to be remembered between packing inputs and unpacking results. It allocates only when it grows.
///
/// Each row belongs to one task at a time, so its atomics are only cells that tasks can share.
#[derive(Debug, Default)]
pub struct Chunk {
    pub(super) tokens: Range<usize>,
    /// The tokens, and then rows of zeros.
    pub(super) rows: usize,
    segments: usize,
    /// The bits of a float, for each segment and row.
    scales: Vec<AtomicU32>,
    /// For each weight, segment and row: the checksum of the results read so far, less what they must add up to.
    balances: Vec<AtomicI64>,
}

impl Chunk {
    /// Writes `tokens` of `input` to `out`, which has a matrix for each segment, padded to as many rows as those have
    /// room for. It also works out what each of `weights` must make of them, from this process's own copy, which no
    /// helper can touch.
    pub fn pack(
        &mut self,
        lease: &Lease<'_>,
        input: &Input<'_>,
        tokens: Range<usize>,
        weights: &[impl AsRef<[Segment]> + Sync],
        out: &mut [impl AsMut<[u8]>],
    ) {
        let isa = lease.isa();
        let segments = weights[0].as_ref();
        assert!(out.len() == segments.len() && out.len() <= MAX_SEGMENTS);
        self.begin(tokens, out[0].as_mut().len() / segments[0].rotation.len(), weights.len(), segments.len());
        let mut matrices = out.iter_mut().map(AsMut::as_mut);
        let out: &[_; MAX_SEGMENTS] =
            &std::array::from_fn(|_| Columns::new(matrices.next().map_or(&mut [][..], cast_slice_mut)));
        let this = &*self;

        lease.run(this.rows.div_ceil(ROWS_PER_LINE), |task, scratch| {
            let (values, scratch) = scratch.split_at_mut(input.width());
            dispatch!(isa, |s| for row in task * ROWS_PER_LINE..this.rows.min((task + 1) * ROWS_PER_LINE) {
                if row < this.tokens.len() {
                    input.row(s, this.tokens.start + row, values);
                }
                let mut rest = &mut *values;
                for (index, segment) in segments.iter().enumerate() {
                    let values = rest.split_off_mut(..segment.rotation.len()).unwrap_or_default();
                    // SAFETY: each row belongs to one task.
                    unsafe { this.pack_row(s, (index, row), values, weights, scratch, &out[index]) };
                }
            });
        });
    }

    pub(super) fn begin(&mut self, tokens: Range<usize>, rows: usize, weights: usize, segments: usize) {
        assert!(tokens.len() <= rows);
        (self.tokens, self.rows, self.segments) = (tokens, rows, segments);
        self.scales.resize_with(segments * rows, AtomicU32::default);
        self.balances.resize_with(weights * segments * rows, AtomicI64::default);
    }

    /// Rotates and quantises one segment of one row. `values` are overwritten, and are not read for a row of padding.
    ///
    /// # Safety
    /// No other thread may be using that row of `out`.
    #[inline(always)]
    pub(super) unsafe fn pack_row<S: Simd>(
        &self,
        s: S,
        (segment, row): (usize, usize),
        values: &mut [f32],
        weights: &[impl AsRef<[Segment]>],
        scratch: &mut [f32],
        out: &Columns<'_, Granule>,
    ) {
        let bytes: &mut [i8] = cast_slice_mut(&mut scratch[..values.len() / 4]);
        let is_token = row < self.tokens.len();
        if is_token {
            let scale = weights[0].as_ref()[segment].rotation.quantise(s, values, bytes);
            self.scales[segment * self.rows + row].store(scale.to_bits(), Relaxed);
        } else {
            bytes.fill(0);
        }
        for (index, weight) in weights.iter().enumerate() {
            let residues = &weight.as_ref()[segment].residues;
            let expected = if is_token { checksum::expected(residues, cast_slice(values)) } else { 0 };
            self.balances(index, segment)[row].store(-i64::from(expected), Relaxed);
        }
        // SAFETY: the caller has the row to itself.
        unsafe { scatter(bytes, row, self.rows, out) };
    }

    #[inline(always)]
    pub(super) fn scale(&self, segment: usize, row: usize) -> f32 {
        f32::from_bits(self.scales[segment * self.rows + row].load(Relaxed))
    }

    /// One for each row.
    #[inline(always)]
    pub(super) fn balances(&self, weight: usize, segment: usize) -> &[AtomicI64] {
        &self.balances[(weight * self.segments + segment) * self.rows..][..self.rows]
    }

    /// Runs `task` for each tile of rows. Tiles are smaller where that gives every thread one.
    pub(super) fn for_each_tile(&self, lease: &Lease<'_>, task: impl Fn(Range<usize>, &mut [f32]) + Sync) {
        let height = self.rows.div_ceil(lease.threads()).next_multiple_of(ROWS_PER_LINE).min(TILE_ROWS);
        lease.run(self.rows.div_ceil(height), |index, scratch| {
            task(index * height..self.rows.min((index + 1) * height), scratch);
        });
    }
}
