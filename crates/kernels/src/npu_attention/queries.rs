//! Packs a block's queries as the A of a matmul, and works out what their scores must add up to.
#![allow(unsafe_code, reason = "tasks write different rows of the same matrix")]

use std::f32::consts::LOG2_E;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::cast_slice_mut;
use promptd_gguf::quant::largest_magnitude;

use super::{AttentionOp, BLOCK_ROWS, Block, KvBlock, NotFinite, factor_for, round_to_halves};
use crate::Lease;
use crate::granules::{TILE_ROWS, scatter};
use crate::pool::Columns;
use crate::simd::dispatch;
use crate::vector::dot;

/// Of a query's length times that of all keys together. Rounding in f32 stays ten times lower. Over a full block this is
/// a third of what rounding a query and a key to f16 may do to their score.
const SCORE_TOLERANCE: f32 = 1.0 / 65_536.0;

/// What the CPU keeps of a block between its steps.
pub struct QueryBlock {
    pub(super) block: Block,
    pub(super) rows: Vec<Row>,
}

#[derive(Clone, Default)]
pub(super) struct Row {
    /// The block's slots that it attends to, counted from the first.
    pub visible: Range<usize>,
    /// Turns a score from the NPU into the base-2 logarithm of a weight.
    pub scale: f32,
    /// The checksum of its next results.
    pub expected: f32,
    pub tolerance: f32,
    /// The logarithm of its largest weight.
    pub top: f32,
    /// Its weights as they were packed, added up.
    pub total: f32,
}

impl Row {
    /// A sum that is NaN is no match.
    #[inline(always)]
    pub fn matches(&self, sum: f32) -> bool {
        (sum - self.expected).abs() <= self.tolerance
    }
}

impl Default for QueryBlock {
    fn default() -> Self {
        Self { block: Block::default(), rows: Vec::with_capacity(BLOCK_ROWS) }
    }
}

impl QueryBlock {
    /// Rows past the block's last are left as they are, and their results are never read.
    pub fn pack(
        &mut self,
        lease: &Lease<'_>,
        op: &dyn AttentionOp,
        block: &Block,
        kv: &KvBlock,
        out: &mut [u8],
    ) -> Result<(), NotFinite> {
        let (isa, shape, queries, scale) = (lease.isa(), op.shape(), op.queries(), op.scale());
        let (width, stride) = (shape.key_width, shape.key_stride());
        let within = |slot: usize| slot.clamp(block.slots.start, block.slots.end) - block.slots.start;
        let (out, is_finite) = (&Columns::new(cast_slice_mut(out)), &AtomicBool::new(true));
        self.block = block.clone();
        self.rows.resize(block.rows.len(), Row::default());

        lease.for_each_chunk(&mut self.rows, TILE_ROWS, |tile, rows, scratch| {
            let (query, scratch) = scratch.split_at_mut(stride);
            let halves = cast_slice_mut(&mut scratch[..stride / 2]);
            query[width..].fill(0.0);
            dispatch!(isa, |s| for (index, row) in (tile * TILE_ROWS..).zip(rows) {
                let (token, place) = block.query(&shape, index);
                query.iter_mut().zip(&queries[place * width..][..width]).for_each(|(out, value)| *out = value * scale);
                let peak = largest_magnitude(query);
                if !peak.is_finite() {
                    return is_finite.store(false, Relaxed);
                }
                let factor = factor_for(peak);
                round_to_halves(s, query, factor, halves);
                // SAFETY: each row belongs to one tile.
                unsafe { scatter(halves, index, BLOCK_ROWS, out) };

                let visible = op.visible(token);
                row.visible = within(visible.start)..within(visible.end);
                row.scale = LOG2_E / (factor * kv.factors[0]);
                row.expected = dot(s, query, &kv.summary.key_sum);
                row.tolerance = SCORE_TOLERANCE * (dot(s, query, query) * kv.summary.key_squares).sqrt();
            });
        });
        if is_finite.load(Relaxed) { Ok(()) } else { Err(NotFinite) }
    }
}
