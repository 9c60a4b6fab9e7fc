//! Requantises a weight from the file's blocks to per-channel int8: one scale for each output.

use std::sync::{Arc, Mutex, PoisonError};

use promptd_util::lock;

use super::{Rotation, checksum};
use crate::simd::dispatch;
use crate::{Lease, Matrix};

/// A tile is this many outputs by this many inputs.
const TILE: usize = 32;

/// What the CPU keeps of a range of a weight's inputs, once the bytes are on the NPU.
#[derive(Debug)]
pub struct Segment {
    pub(super) rotation: Arc<Rotation>,
    /// For each output.
    pub(super) scales: Vec<f32>,
    /// For each input.
    pub(super) residues: Vec<i32>,
}

/// Packs one segment, a piece at a time.
pub struct Packer<'a> {
    matrix: &'a Matrix,
    start: usize,
    rotation: Arc<Rotation>,
    /// The scales, and the sums that become residues.
    totals: Mutex<(Vec<f32>, Vec<i64>)>,
}

impl<'a> Packer<'a> {
    /// For as many inputs from `start` on as the rotation takes.
    pub fn new(matrix: &'a Matrix, start: usize, rotation: Arc<Rotation>) -> Self {
        assert!(matrix.rows().is_multiple_of(TILE) && matrix.rows() <= checksum::MAX_OUTPUTS);
        let totals = Mutex::new((vec![0.0; matrix.rows()], vec![0; rotation.len()]));
        Self { matrix, start, rotation, totals }
    }

    /// Fills `out` with whole tiles, from output `first` on. Each output must be packed once.
    pub fn pack(&mut self, lease: &Lease<'_>, first: usize, out: &mut [i8]) {
        let isa = lease.isa();
        let k = self.rotation.len();
        let this = &*self;
        assert!(out.len().is_multiple_of(TILE * k));
        lease.for_each_chunk(out, TILE * k, |band, out, scratch| {
            let first = first + band * TILE;
            let (sums, scratch) = scratch.split_at_mut(2 * k);
            let (bytes, scratch) = scratch.split_at_mut(k / 4);
            let (sums, bytes): (&mut [i64], &mut [i8]) =
                (bytemuck::cast_slice_mut(sums), bytemuck::cast_slice_mut(bytes));
            let row = &mut scratch[..this.matrix.columns()];
            let tiles = out.as_chunks_mut::<TILE>().0.as_chunks_mut::<TILE>().0;

            sums.fill(0);
            let scales: [f32; TILE] = std::array::from_fn(|output| {
                this.matrix.read_row(first + output, row);
                let row = &mut row[this.start..][..k];
                let bytes = &mut *bytes;
                let sums = &mut *sums;
                let tiles = &mut *tiles;
                dispatch!(isa, |s| {
                    let scale = this.rotation.quantise(s, row, bytes);
                    checksum::add_weights(sums, bytes, first + output);
                    for (tile, run) in tiles.iter_mut().zip(bytes.as_chunks().0) {
                        tile[output] = *run;
                    }
                    scale
                })
            });

            let (all_scales, all_sums) = &mut *lock(&this.totals);
            all_scales[first..][..TILE].copy_from_slice(&scales);
            all_sums.iter_mut().zip(sums).for_each(|(total, sum)| *total += *sum);
        });
    }

    pub fn finish(self) -> Segment {
        let (scales, sums) = self.totals.into_inner().unwrap_or_else(PoisonError::into_inner);
        Segment { rotation: self.rotation, scales, residues: sums.into_iter().map(checksum::residue).collect() }
    }
}
