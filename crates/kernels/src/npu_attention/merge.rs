//! Checks a block's weighted values, and merges them into the online softmax of the blocks before it.
#![allow(unsafe_code, reason = "tasks write different heads of the same output rows")]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::cast_slice;

use super::{AttentionOp, BLOCK_ROWS, HeadShape, KvBlock, Mismatch, QueryBlock, coefficient};
use crate::Lease;
use crate::granules::{TILE_ROWS, gather};
use crate::pool::Columns;
use crate::simd::dispatch;
use crate::vector::dot;

/// For each head of each token, the sum of its weights so far.
#[derive(Default)]
pub struct Totals {
    shape: HeadShape,
    rows: Vec<Total>,
    coefficients: Vec<f32>,
}

/// It stands for `sum` times 2 to the power `top`.
#[derive(Clone, Copy)]
struct Total {
    top: f32,
    sum: f32,
}

impl Totals {
    /// It allocates only when it grows.
    pub fn begin(&mut self, op: &dyn AttentionOp) {
        self.shape = op.shape();
        self.coefficients.extend((self.coefficients.len()..self.shape.value_width).map(coefficient));
        self.rows.clear();
        self.rows.resize(op.tokens() * self.shape.heads, Total { top: f32::MIN, sum: 0.0 });
    }

    /// `out` has a row of all heads for each token, and is the result once every block is merged. After an error it
    /// holds nonsense.
    pub fn merge(
        &mut self,
        lease: &Lease<'_>,
        queries: &QueryBlock,
        kv: &KvBlock,
        mixed: &[u8],
        out: &mut [f32],
    ) -> Result<(), Mismatch> {
        let (isa, shape, coefficients) = (lease.isa(), &self.shape, &self.coefficients);
        let (width, stride) = (shape.value_width, shape.value_stride());
        let (totals, out) = (&Columns::new(&mut self.rows), &Columns::new(out));
        let is_right = &AtomicBool::new(true);

        lease.run(queries.rows.len().div_ceil(TILE_ROWS), |tile, ordered| {
            let tile = tile * TILE_ROWS..queries.rows.len().min((tile + 1) * TILE_ROWS);
            dispatch!(isa, |s| {
                gather(s, cast_slice(mixed), BLOCK_ROWS, &tile, ordered, stride);
                for (index, values) in tile.zip(ordered.chunks_exact(stride)) {
                    let (row, values) = (&queries.rows[index], &values[..width]);
                    if row.visible.is_empty() {
                        continue;
                    }
                    if !row.matches(dot(s, values, &coefficients[..width])) {
                        return is_right.store(false, Relaxed);
                    }
                    let (_, place) = queries.block.query(shape, index);
                    // SAFETY: each head of each token is one row of the block, and that belongs to one tile.
                    let (total, out) = unsafe { (&mut totals.part(place, 1)[0], out.part(place * width, width)) };
                    let is_first = total.sum == 0.0;
                    let (kept, added) = total.add(row.top, row.total);
                    let added = added / kv.factors[1];
                    if is_first {
                        out.iter_mut().zip(values).for_each(|(out, value)| *out = value * added);
                    } else {
                        out.iter_mut().zip(values).for_each(|(out, value)| *out = *out * kept + value * added);
                    }
                }
            });
        });
        if is_right.load(Relaxed) { Ok(()) } else { Err(Mismatch) }
    }
}

impl Total {
    /// Returns the factors on the mean so far and on the block's weighted values that give the new mean.
    #[inline(always)]
    fn add(&mut self, top: f32, sum: f32) -> (f32, f32) {
        let fade = (-(top - self.top).abs()).exp2();
        let (old, new) = if top > self.top { (self.sum * fade, 1.0) } else { (self.sum, fade) };
        *self = Self { top: self.top.max(top), sum: old + sum * new };
        (old / self.sum, new / self.sum)
    }
}
