//! An encoder's attention, with flash-style online softmax. It is bidirectional, unless it is told how far to look.
//!
//! A vector's lanes are queries. So the softmax needs no sums across lanes, and a head of any width needs no padding.
//! A tile of queries meets the keys a block at a time, and its scores never leave the L1 cache.
#![allow(unsafe_code, reason = "tasks write different heads of the same output rows")]

use std::ops::Range;

use super::dense::FloatGemm;
use super::npu_attention::{AttentionOp, HeadShape, READ_SLOTS};
use super::pool::Columns;
use super::simd::{Isa, MAX_LANES, Simd, enter, with_simd};
use super::vector::exp;
use super::{Lease, MAX_BATCH};

/// The queries of a tile: four of the widest vectors.
const TILE: usize = 64;
/// The keys of a block.
const BLOCK: usize = 64;

const _: () = assert!(MAX_BATCH.is_multiple_of(BLOCK) && BLOCK == READ_SLOTS);

/// The keys and values of all tokens.
pub struct KvBuffer {
    heads: usize,
    width: usize,
    /// For each block and head: a row of dimensions for each key, then a row of values for each dimension.
    blocks: Vec<f32>,
    tokens: usize,
}

impl KvBuffer {
    pub fn new(heads: usize, width: usize, most_tokens: usize) -> Self {
        Self { heads, width, blocks: vec![0.0; Self::floats(heads * width, most_tokens)], tokens: 0 }
    }

    /// `row` is the width of all heads together.
    pub fn floats(row: usize, most_tokens: usize) -> usize {
        2 * row * most_tokens.next_multiple_of(BLOCK)
    }

    /// Stores a row of `keys` and of `values` for each token from `first` on, which follows whole batches. Later tokens
    /// are forgotten.
    pub fn write(&mut self, lease: &Lease<'_>, first: usize, keys: &[f32], values: &[f32]) {
        assert!(first.is_multiple_of(BLOCK));
        let heads = self.heads;
        let width = self.width;
        let row = self.heads * self.width;
        self.tokens = first + keys.len() / row;
        let blocks = &mut self.blocks[Self::floats(row, first)..Self::floats(row, self.tokens)];
        lease.for_each_chunk(blocks, 2 * BLOCK * width, |task, block, _| {
            let start = task / heads * BLOCK * row + task % heads * width;
            let (to_keys, to_values) = block.split_at_mut(BLOCK * width);
            for (out, key) in to_keys.chunks_exact_mut(width).zip(keys[start..].chunks(row)) {
                out.copy_from_slice(&key[..width]);
            }
            transpose(values[start..].chunks(row).take(BLOCK), to_values, BLOCK, 1.0);
        });
    }

    /// The usual attention: `queries` has a row for each of some tokens, with a head for each of this buffer's.
    pub fn op<'a>(&'a self, queries: &'a [f32]) -> EncoderAttention<'a> {
        let scale = (self.width as f32).sqrt().recip();
        EncoderAttention { kv: self, queries, heads: self.heads, scale, first: 0, reach: Reach::ALL }
    }
}

/// How many tokens on each side of its own a token sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach {
    pub before: usize,
    pub after: usize,
}

impl Reach {
    pub const ALL: Self = Self { before: usize::MAX, after: usize::MAX };
    pub const CAUSAL: Self = Self { after: 0, ..Self::ALL };
}

#[derive(Clone, Copy)]
pub struct EncoderAttention<'a> {
    pub kv: &'a KvBuffer,
    /// A row of all heads for each of some tokens.
    pub queries: &'a [f32],
    /// Query heads: a multiple of the buffer's.
    pub heads: usize,
    /// The factor on each score.
    pub scale: f32,
    /// The number of the first of those tokens.
    pub first: usize,
    pub reach: Reach,
}

impl EncoderAttention<'_> {
    /// Writes a row of all heads for each token.
    pub fn run(&self, lease: &Lease<'_>, out: &mut [f32]) {
        assert_eq!(self.queries.len(), out.len());
        let width = self.kv.width;
        let row = self.heads * width;
        let isa = lease.isa();
        let tiles = (self.queries.len() / row).div_ceil(TILE);
        let out = &Columns::new(out);
        // A thread's tasks follow each other, so they mostly share a head, which stays in its L2 cache.
        lease.run(self.heads * tiles, |task, scratch| {
            let head = task / tiles;
            let first = task % tiles * TILE;
            let start = first * row + head * width;
            let rows = self.queries[start..].chunks(row).take(TILE);
            let tile = Tile { head, tokens: first..first + rows.len() };
            let (queries, scratch) = scratch.split_at_mut(width * tile.lanes());
            let (sums, scratch) = scratch.split_at_mut(queries.len());
            queries.fill(0.0);
            transpose(rows, queries, tile.lanes(), self.scale);
            let totals = with_simd!(isa, |s| self.weigh_values(s, &tile, queries, sums, scratch));
            for (query, total) in totals[..tile.tokens.len()].iter().enumerate() {
                // SAFETY: each head of each token belongs to one task.
                let out = unsafe { out.part(start + query * row, width) };
                let factor = total.recip();
                out.iter_mut().zip(sums.chunks_exact(tile.lanes())).for_each(|(out, sums)| *out = sums[query] * factor);
            }
        });
    }

    /// Leaves in `sums` a row of weighted values for each dimension, and returns each query's sum of weights.
    fn weigh_values<S: Simd>(
        &self,
        s: S,
        tile: &Tile,
        queries: &[f32],
        sums: &mut [f32],
        scratch: &mut [f32],
    ) -> [f32; TILE] {
        let KvBuffer { heads: kv_heads, width, .. } = *self.kv;
        let lanes = tile.lanes();
        let (earliest, latest) = (self.visible(tile.tokens.start), self.visible(tile.tokens.end - 1));
        let mut softmax = OnlineSoftmax { tops: [f32::MIN; TILE], totals: [0.0; TILE], lanes };
        sums.fill(0.0);
        for number in earliest.start / BLOCK..latest.end.div_ceil(BLOCK) {
            let slots = number * BLOCK..latest.end.min((number + 1) * BLOCK);
            let block = &self.kv.blocks[(number * kv_heads + tile.head * kv_heads / self.heads) * 2 * BLOCK * width..];
            let (keys, values) = block.split_at(BLOCK * width);
            let scores = &mut scratch[..slots.len() * lanes];
            scores.fill(0.0);
            let left = (keys, width);
            let right = (queries, lanes);
            let out = (&mut *scores, lanes);
            FloatGemm { m: slots.len(), k: width, n: lanes, left, right, out, upcoming: values }.add(s);
            if slots.start < latest.start || slots.end > earliest.end {
                self.mask(tile, &slots, scores);
            }
            softmax.advance(s, scores, sums);
            let left = (values, BLOCK);
            let right = (&*scores, lanes);
            let out = (&mut *sums, lanes);
            FloatGemm { m: width, k: slots.len(), n: lanes, left, right, out, upcoming: queries }.add(s);
        }
        softmax.totals
    }

    /// Gives the least score to the `slots` that a query does not see. Any true score then makes their weight vanish.
    fn mask(&self, tile: &Tile, slots: &Range<usize>, scores: &mut [f32]) {
        for (lane, token) in tile.tokens.clone().enumerate() {
            let visible = self.visible(token);
            for slot in slots.clone().filter(|slot| !visible.contains(slot)) {
                scores[(slot - slots.start) * tile.lanes() + lane] = f32::MIN;
            }
        }
    }
}

/// One head's queries for some tokens.
struct Tile {
    head: usize,
    tokens: Range<usize>,
}

impl Tile {
    fn lanes(&self) -> usize {
        self.tokens.len().next_multiple_of(MAX_LANES)
    }
}

impl AttentionOp for EncoderAttention<'_> {
    fn shape(&self) -> HeadShape {
        let KvBuffer { heads: kv_heads, width, .. } = *self.kv;
        HeadShape { heads: self.heads, kv_heads, key_width: width, value_width: width }
    }

    fn scale(&self) -> f32 {
        self.scale
    }

    fn queries(&self) -> &[f32] {
        self.queries
    }

    fn visible(&self, token: usize) -> Range<usize> {
        let slot = self.first + token;
        slot.saturating_sub(self.reach.before)..(slot + 1).saturating_add(self.reach.after).min(self.kv.tokens)
    }

    fn read(&self, _: Isa, head: usize, first: usize, keys: &mut [f32], values: &mut [f32]) {
        let block = &self.kv.blocks[(first / BLOCK * self.kv.heads + head) * 2 * keys.len()..];
        keys.copy_from_slice(&block[..keys.len()]);
        values.copy_from_slice(&block[keys.len()..][..values.len()]);
    }
}

/// For each query of a tile: its largest score so far, and the sum of its weights relative to that.
struct OnlineSoftmax {
    tops: [f32; TILE],
    totals: [f32; TILE],
    /// The length of a row of scores or sums.
    lanes: usize,
}

impl OnlineSoftmax {
    /// Turns a block's `scores` into weights, and brings `sums` to their scale.
    fn advance<S: Simd>(&mut self, s: S, scores: &mut [f32], sums: &mut [f32]) {
        enter!(s, {
            let lanes = self.lanes;
            for lane in (0..lanes).step_by(S::LANES) {
                let old = s.load(&self.tops[lane..]);
                let mut top = old;
                for row in scores.chunks_exact(lanes) {
                    top = s.max(top, s.load(&row[lane..]));
                }
                let fade = exp(s, s.sub(old, top));
                let mut total = s.mul(s.load(&self.totals[lane..]), fade);
                for row in scores.chunks_exact_mut(lanes) {
                    // A weight this small adds nothing, and a smaller one could make slow subnormals.
                    let weights = exp(s, s.max(s.splat(-40.0), s.sub(s.load(&row[lane..]), top)));
                    s.store(weights, &mut row[lane..]);
                    total = s.add(total, weights);
                }
                for row in sums.chunks_exact_mut(lanes) {
                    s.store(s.mul(s.load(&row[lane..]), fade), &mut row[lane..]);
                }
                s.store(top, &mut self.tops[lane..]);
                s.store(total, &mut self.totals[lane..]);
            }
        });
    }
}

/// Writes the start of each of `rows`, times `factor`, down a column of `out`, whose rows have `stride` values.
#[inline(always)]
fn transpose<'a>(rows: impl Iterator<Item = &'a [f32]>, out: &mut [f32], stride: usize, factor: f32) {
    for (column, row) in rows.enumerate() {
        out.chunks_exact_mut(stride).zip(row).for_each(|(out, value)| out[column] = value * factor);
    }
}

#[cfg(test)]
mod tests;
