//! The CPU's half of a flash attention whose two matmuls an NPU computes in f16.
//!
//! The work is cut into blocks of [`BLOCK_ROWS`] queries, of the heads that share a KV head under GQA, by [`BLOCK_KEYS`]
//! keys. For each block the CPU packs the operands, turns the scores into weights, and merges the weighted values into
//! an online softmax.
//!
//! Each row of both results is held to a floating-point ABFT checksum. Sums of floats depend on their order, so that has
//! a tolerance, which is below what rounding an operand to f16 may already do to one result.

mod kv;
mod merge;
mod queries;
mod softmax;
#[cfg(test)]
mod tests;

use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;
pub use kv::KvBlock;
pub use merge::Totals;
pub use queries::QueryBlock;

use crate::simd::{Isa, Simd};

pub const BLOCK_ROWS: usize = 256;
pub const BLOCK_KEYS: usize = 512;

/// Keys and values are read this many slots at a time.
pub const READ_SLOTS: usize = 64;

/// The NPU's multiple for the sides of a matrix.
const ALIGNMENT: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeadShape {
    /// Query heads: a multiple of the KV heads.
    pub heads: usize,
    pub kv_heads: usize,
    pub key_width: usize,
    pub value_width: usize,
}

impl HeadShape {
    /// The width of a packed query or key, which is padded with zeros.
    pub fn key_stride(&self) -> usize {
        self.key_width.next_multiple_of(ALIGNMENT)
    }

    pub fn value_stride(&self) -> usize {
        self.value_width.next_multiple_of(ALIGNMENT)
    }

    fn group(&self) -> usize {
        self.heads / self.kv_heads
    }
}

/// One layer's attention for one batch, whatever holds its keys and values.
pub trait AttentionOp: Sync {
    fn shape(&self) -> HeadShape;

    /// The factor on each score.
    fn scale(&self) -> f32;

    /// A row of all heads for each token.
    fn queries(&self) -> &[f32];

    /// The slots that a token attends to. Neither end may fall from one token to the next.
    fn visible(&self, token: usize) -> Range<usize>;

    /// Reads one head's [`READ_SLOTS`] slots from `first` on, which is a multiple of that. `keys` gets a row for each
    /// slot, and `values` one for each dimension. A slot that no token sees may hold anything.
    fn read(&self, isa: Isa, kv_head: usize, first: usize, keys: &mut [f32], values: &mut [f32]);

    fn tokens(&self) -> usize {
        self.queries().len() / (self.shape().heads * self.shape().key_width)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    pub kv_head: usize,
    /// It starts at a multiple of [`READ_SLOTS`].
    pub slots: Range<usize>,
    /// Counted over the KV head's queries: those of the first token, then those of the next.
    pub rows: Range<usize>,
}

impl Block {
    /// The token of one of its rows, and that row's place among all heads of all tokens.
    fn query(&self, shape: &HeadShape, row: usize) -> (usize, usize) {
        let (token, member) = ((self.rows.start + row) / shape.group(), (self.rows.start + row) % shape.group());
        (token, token * shape.heads + self.kv_head * shape.group() + member)
    }
}

/// The blocks in which any query sees any key. Those that share their keys follow each other.
pub fn blocks(op: &dyn AttentionOp) -> impl Iterator<Item = Block> + '_ {
    let shape = op.shape();
    let all_rows = op.tokens() * shape.group();
    let seen_by = move |rows: &Range<usize>| {
        op.visible(rows.start / shape.group()).start..op.visible((rows.end - 1) / shape.group()).end
    };
    let seen = seen_by(&(0..all_rows));
    let cut = |all: Range<usize>, step: usize| all.clone().step_by(step).map(move |at| at..all.end.min(at + step));
    let key_blocks = cut(seen.start / READ_SLOTS * READ_SLOTS..seen.end, BLOCK_KEYS);
    (0..shape.kv_heads)
        .flat_map(move |kv_head| key_blocks.clone().map(move |slots| (kv_head, slots)))
        .flat_map(move |(kv_head, slots)| {
            cut(0..all_rows, BLOCK_ROWS).map(move |rows| Block { kv_head, slots: slots.clone(), rows })
        })
        .filter(move |block| {
            let seen = seen_by(&block.rows);
            seen.start < block.slots.end && block.slots.start < seen.end
        })
}

/// An operand is not finite. The CPU deals with that, and the NPU is not to blame.
#[derive(Debug, PartialEq, Eq)]
pub struct NotFinite;

/// A row of results is further from its checksum than rounding explains.
#[derive(Debug, PartialEq, Eq)]
pub struct Mismatch;

/// A column's coefficient in a checksum: from 1 to 2 in size and of either sign, so that rounding errors do not add up.
#[inline(always)]
fn coefficient(column: usize) -> f32 {
    let hash = (column as u32 + 1).wrapping_mul(0x9e37_79b1);
    let hash = (hash ^ hash >> 15).wrapping_mul(0x85eb_ca77);
    f32::from_bits(1f32.to_bits() | hash >> 9 | (hash >> 8) << 31)
}

/// The power of two that brings `peak` high into the range of an f16, away from subnormals, which an NPU may flush.
#[inline(always)]
fn factor_for(peak: f32) -> f32 {
    const TARGET: f32 = 16_384.0;
    const EXPONENT: u32 = 0xff << 23;
    f32::from_bits((TARGET / peak.max(1.0)).to_bits() & EXPONENT)
}

/// Rounds `factor` times each value to an f16, and leaves the same numbers in both `values` and `halves`.
#[inline(always)]
fn round_to_halves<S: Simd>(s: S, values: &mut [f32], factor: f32, halves: &mut [f16]) {
    values.iter_mut().for_each(|value| *value *= factor);
    halves.convert_from_f32_slice(values);
    for (values, halves) in values.chunks_exact_mut(S::LANES).zip(halves.chunks_exact(S::LANES)) {
        s.store(s.load_half(halves), values);
    }
}
