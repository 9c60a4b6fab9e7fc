//! Packs a block's keys and values, each as the B of a matmul: tiles of 16 outputs by 32 inputs.
#![allow(unsafe_code, reason = "tasks write different tiles of the same matrix")]

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bytemuck::cast_slice_mut;
use half::f16;
use promptd_gguf::quant::largest_magnitude;
use promptd_util::lock;

use super::{
    AttentionOp, BLOCK_KEYS, Block, HeadShape, NotFinite, READ_SLOTS, coefficient, factor_for, round_to_halves,
};
use crate::Lease;
use crate::pool::Columns;
use crate::simd::{MAX_LANES, Simd, dispatch};
use crate::vector::{add, dot};

const TILE_OUTPUTS: usize = 16;
const TILE_INPUTS: usize = 32;

type Run = [f16; TILE_INPUTS];

/// The factor that is tried first, before the peak is known. It suits keys and values below 1,000.
const USUAL_FACTOR: f32 = 64.0;

/// The column of scores that a slot's key is packed for. The softmax interleaves each two granules of four scores as it
/// narrows them, and this order undoes that.
pub(super) fn column_of(slot: usize) -> usize {
    slot / 8 * 8 + slot % 2 * 4 + slot % 8 / 2
}

/// What the CPU keeps of a block's keys and values.
pub struct KvBlock {
    /// What the keys and the values were multiplied by.
    pub(super) factors: [f32; 2],
    pub(super) summary: Summary,
    /// For each slot, the checksum of its value. They are in the order of the scores, each granule repeated to fill a
    /// vector.
    pub(super) value_sums: Vec<[f32; MAX_LANES]>,
}

#[derive(Default)]
pub(super) struct Summary {
    /// The keys, each times its coefficient, added up.
    pub key_sum: Vec<f32>,
    /// The squares of their lengths, added up.
    pub key_squares: f32,
    /// The square of the longest value's length.
    pub value_square: f32,
    /// Of the keys and of the values, before their factors.
    peaks: [u32; 2],
}

impl KvBlock {
    pub fn new(shape: &HeadShape) -> Self {
        let summary = Summary { key_sum: vec![0.0; shape.key_stride()], ..Summary::default() };
        Self { factors: [1.0; 2], summary, value_sums: vec![[0.0; MAX_LANES]; BLOCK_KEYS / 4] }
    }

    pub fn pack(
        &mut self,
        lease: &Lease<'_>,
        op: &dyn AttentionOp,
        block: &Block,
        keys: &mut [u8],
        values: &mut [u8],
    ) -> Result<(), NotFinite> {
        self.factors = [USUAL_FACTOR; 2];
        self.pack_scaled(lease, op, block, keys, values);
        let peaks = self.summary.peaks.map(f32::from_bits);
        if !peaks.iter().all(|peak| peak.is_finite()) {
            return Err(NotFinite);
        }
        if peaks.iter().any(|peak| peak * USUAL_FACTOR > f16::MAX.to_f32()) {
            self.factors = peaks.map(factor_for);
            self.pack_scaled(lease, op, block, keys, values);
        }
        Ok(())
    }

    fn pack_scaled(
        &mut self,
        lease: &Lease<'_>,
        op: &dyn AttentionOp,
        block: &Block,
        keys: &mut [u8],
        values: &mut [u8],
    ) {
        let (isa, shape, factors) = (lease.isa(), op.shape(), self.factors);
        let mut key_sum = std::mem::take(&mut self.summary.key_sum);
        key_sum.fill(0.0);
        let summary = Mutex::new(Summary { key_sum, ..Summary::default() });
        let packer = Packer {
            shape,
            factors,
            keys: Columns::new(cast_slice_mut(keys)),
            values: Columns::new(cast_slice_mut(values)),
            summary: &summary,
        };
        let seen = op.visible(0).start..block.slots.end;
        lease.for_each_chunk(&mut self.value_sums, READ_SLOTS / 4, |part, value_sums, scratch| {
            let first = block.slots.start + part * READ_SLOTS;
            let within = |slot: usize| slot.clamp(first, first + READ_SLOTS) - first;
            let used = within(seen.start)..within(seen.end);
            let (keys, scratch) = scratch.split_at_mut(READ_SLOTS * shape.key_width);
            let (values, scratch) = scratch.split_at_mut(READ_SLOTS * shape.value_stride());
            if !used.is_empty() {
                op.read(isa, block.kv_head, first, keys, &mut values[..READ_SLOTS * shape.value_width]);
            }
            let packer = &packer;
            dispatch!(isa, |s| {
                // Scores past the block's end are never read, but their weights of zero do meet values.
                if !used.is_empty() {
                    packer.pack_keys(s, part, &used, keys, scratch);
                }
                packer.pack_values(s, part, &used, values, value_sums);
            });
        });
        self.summary = summary.into_inner().unwrap_or_else(PoisonError::into_inner);
    }
}

/// Packs the parts of a block, of [`READ_SLOTS`] each. Slots that are not `used` become zeros.
struct Packer<'a> {
    shape: HeadShape,
    factors: [f32; 2],
    keys: Columns<'a, Run>,
    values: Columns<'a, Run>,
    summary: &'a Mutex<Summary>,
}

impl Packer<'_> {
    #[inline(always)]
    fn pack_keys<S: Simd>(&self, s: S, part: usize, used: &Range<usize>, keys: &[f32], scratch: &mut [f32]) {
        let (width, stride) = (self.shape.key_width, self.shape.key_stride());
        let (key, scratch) = scratch.split_at_mut(stride);
        let (sum, scratch) = scratch.split_at_mut(stride);
        let halves: &mut [f16] = cast_slice_mut(&mut scratch[..stride / 2]);
        let runs = stride / TILE_INPUTS;
        // SAFETY: each part's keys are whole rows of tiles, which belong to its task.
        let out = unsafe { self.keys.part(part * READ_SLOTS * runs, READ_SLOTS * runs) };
        let mut squares = 0.0;
        sum.fill(0.0);
        for slot in 0..READ_SLOTS {
            let filled = if used.contains(&slot) { width } else { 0 };
            key[..filled].copy_from_slice(&keys[slot * width..][..filled]);
            key[filled..].fill(0.0);
            round_to_halves(s, key, self.factors[0], halves);
            let column = column_of(slot);
            for (index, run) in halves.as_chunks().0.iter().enumerate() {
                out[(column / TILE_OUTPUTS * runs + index) * TILE_OUTPUTS + column % TILE_OUTPUTS] = *run;
            }
            let coefficient = coefficient(part * READ_SLOTS + column);
            sum.iter_mut().zip(&*key).for_each(|(sum, value)| *sum += coefficient * value);
            squares += dot(s, key, key);
        }
        let peak = largest_magnitude(&keys[used.start * width..used.end * width]);
        let mut summary = lock(self.summary);
        add(&mut summary.key_sum, sum);
        summary.key_squares += squares;
        summary.peaks[0] = summary.peaks[0].max(peak.to_bits());
    }

    #[inline(always)]
    fn pack_values<S: Simd>(
        &self,
        s: S,
        part: usize,
        used: &Range<usize>,
        values: &mut [f32],
        value_sums: &mut [[f32; MAX_LANES]],
    ) {
        const RUNS: usize = READ_SLOTS / TILE_INPUTS;
        let (mut sums, mut squares) = ([0.0; READ_SLOTS], [0.0f32; READ_SLOTS]);
        let mut halves = [[f16::ZERO; TILE_INPUTS]; RUNS];
        let mut highest = 0;
        for (dimension, row) in values.as_chunks_mut::<READ_SLOTS>().0.iter_mut().enumerate() {
            if dimension >= self.shape.value_width || used.is_empty() {
                halves = [[f16::ZERO; TILE_INPUTS]; RUNS];
            } else {
                if used.len() < READ_SLOTS {
                    row[..used.start].fill(0.0);
                    row[used.end..].fill(0.0);
                }
                highest = highest.max(largest_magnitude(row).to_bits());
                round_to_halves(s, row, self.factors[1], halves.as_flattened_mut());
                let coefficient = coefficient(dimension);
                for ((sum, square), value) in sums.iter_mut().zip(&mut squares).zip(&*row) {
                    *sum += coefficient * value;
                    *square += value * value;
                }
            }
            for (index, run) in halves.iter().enumerate() {
                let tile = dimension / TILE_OUTPUTS * (BLOCK_KEYS / TILE_INPUTS) + part * RUNS + index;
                // SAFETY: each part's values are whole tiles, which belong to its task.
                unsafe { self.values.part(tile * TILE_OUTPUTS + dimension % TILE_OUTPUTS, 1)[0] = *run };
            }
        }
        for (slot, &sum) in sums.iter().enumerate() {
            let column = column_of(slot);
            value_sums[column / 4].iter_mut().skip(column % 4).step_by(4).for_each(|lane| *lane = sum);
        }
        let mut summary = lock(self.summary);
        summary.value_square = summary.value_square.max(largest_magnitude(&squares));
        summary.peaks[1] = summary.peaks[1].max(highest);
    }
}
