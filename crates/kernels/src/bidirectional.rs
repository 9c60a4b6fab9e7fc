//! Bidirectional attention for the patches of an image, with flash-style online softmax.
//!
//! A vector's lanes are queries. So the softmax needs no sums across lanes, and a head of any width needs no padding.
//! A tile of queries meets the keys a block at a time, and its scores never leave the L1 cache.
#![allow(unsafe_code, reason = "tasks write different heads of the same output rows")]

use std::ops::Range;

use super::dense::FloatGemm;
use super::npu_attention::{AttentionOp, HeadShape, READ_SLOTS};
use super::pool::Columns;
use super::simd::{Isa, Simd, enter, with_simd};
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

    /// `queries` and `out` have a row of all heads for each of some tokens.
    pub fn attend(&self, lease: &Lease<'_>, queries: &[f32], out: &mut [f32]) {
        assert_eq!(queries.len(), out.len());
        let width = self.width;
        let row = self.heads * self.width;
        let isa = lease.isa();
        let tiles = (queries.len() / row).div_ceil(TILE);
        let out = &Columns::new(out);
        // A thread's tasks follow each other, so they mostly share a head, which stays in its L2 cache.
        lease.run(self.heads * tiles, |task, scratch| {
            let head = task / tiles;
            let start = task % tiles * TILE * row + task / tiles * width;
            let rows = queries[start..].chunks(row).take(TILE);
            let (tile, scratch) = scratch.split_at_mut(width * TILE);
            let (sums, scratch) = scratch.split_at_mut(width * TILE);
            tile.fill(0.0);
            transpose(rows.clone(), tile, TILE, (width as f32).sqrt().recip());
            let totals = with_simd!(isa, |s| self.weigh_values(s, head, tile, sums, scratch));
            for (query, total) in totals[..rows.len()].iter().enumerate() {
                // SAFETY: each head of each token belongs to one task.
                let out = unsafe { out.part(start + query * row, width) };
                let factor = total.recip();
                out.iter_mut().zip(sums.chunks_exact(TILE)).for_each(|(out, sums)| *out = sums[query] * factor);
            }
        });
    }

    /// The same attention, for an NPU.
    pub fn op<'a>(&'a self, queries: &'a [f32]) -> impl AttentionOp + 'a {
        Op { kv: self, queries }
    }

    /// Leaves in `sums` a row of weighted values for each dimension, and returns each query's sum of weights.
    fn weigh_values<S: Simd>(
        &self,
        s: S,
        head: usize,
        tile: &[f32],
        sums: &mut [f32],
        scratch: &mut [f32],
    ) -> [f32; TILE] {
        let width = self.width;
        let mut softmax = OnlineSoftmax { tops: [f32::MIN; TILE], totals: [0.0; TILE] };
        sums.fill(0.0);
        let blocks = self.blocks.chunks_exact(2 * BLOCK * width).skip(head).step_by(self.heads);
        for (first, block) in (0..self.tokens).step_by(BLOCK).zip(blocks) {
            let count = BLOCK.min(self.tokens - first);
            let (keys, values) = block.split_at(BLOCK * width);
            let scores = &mut scratch[..count * TILE];
            scores.fill(0.0);
            let left = (keys, width);
            let right = (tile, TILE);
            let out = (&mut *scores, TILE);
            FloatGemm { m: count, k: width, n: TILE, left, right, out, upcoming: values }.add(s);
            softmax.advance(s, scores, sums);
            let left = (values, BLOCK);
            let right = (&*scores, TILE);
            let out = (&mut *sums, TILE);
            FloatGemm { m: width, k: count, n: TILE, left, right, out, upcoming: tile }.add(s);
        }
        softmax.totals
    }
}

struct Op<'a> {
    kv: &'a KvBuffer,
    queries: &'a [f32],
}

impl AttentionOp for Op<'_> {
    fn shape(&self) -> HeadShape {
        let KvBuffer { heads, width, .. } = *self.kv;
        HeadShape { heads, kv_heads: heads, key_width: width, value_width: width }
    }

    fn scale(&self) -> f32 {
        (self.kv.width as f32).sqrt().recip()
    }

    fn queries(&self) -> &[f32] {
        self.queries
    }

    fn visible(&self, _: usize) -> Range<usize> {
        0..self.kv.tokens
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
}

impl OnlineSoftmax {
    /// Turns a block's `scores` into weights, and brings `sums` to their scale.
    fn advance<S: Simd>(&mut self, s: S, scores: &mut [f32], sums: &mut [f32]) {
        enter!(s, {
            let (scores, sums) = (scores.as_chunks_mut::<TILE>().0, sums.as_chunks_mut::<TILE>().0);
            for lane in (0..TILE).step_by(S::LANES) {
                let old = s.load(&self.tops[lane..]);
                let mut top = old;
                for row in scores.iter() {
                    top = s.max(top, s.load(&row[lane..]));
                }
                let fade = exp(s, s.sub(old, top));
                let mut total = s.mul(s.load(&self.totals[lane..]), fade);
                for row in scores.iter_mut() {
                    // A weight this small adds nothing, and a smaller one could make slow subnormals.
                    let weights = exp(s, s.max(s.splat(-40.0), s.sub(s.load(&row[lane..]), top)));
                    s.store(weights, &mut row[lane..]);
                    total = s.add(total, weights);
                }
                for row in sums.iter_mut() {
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
mod tests {
    use promptd_util::CancelToken;

    use super::*;
    use crate::Pool;

    #[test]
    fn every_instruction_set_matches_plain_loops() {
        for (tokens, heads, width) in [(1, 1, 8), (64, 2, 64), (300, 3, 18)] {
            let row = heads * width;
            let mut random = fastrand::Rng::with_seed(1);
            let [queries, keys, values] =
                [6.0, 3.0, 1.0].map(|size| Vec::from_iter((0..tokens * row).map(|_| size * (random.f32() - 0.5))));
            let exact = |(at, query): (usize, &[f32])| {
                let head = |all: &[f32], token: usize| all[token * row + at % heads * width..][..width].to_vec();
                let score = |token| head(&keys, token).iter().zip(query).map(|(k, q)| f64::from(k * q)).sum::<f64>();
                let weights: Vec<f64> = (0..tokens).map(|token| (score(token) / (width as f64).sqrt()).exp()).collect();
                let mut sums = vec![0.0; width];
                let total = weights.iter().sum::<f64>();
                for (token, weight) in weights.iter().enumerate() {
                    sums.iter_mut().zip(head(&values, token)).for_each(|(sum, v)| *sum += weight / total * v as f64);
                }
                sums
            };
            let expected: Vec<f64> = queries.chunks(width).enumerate().flat_map(exact).collect();
            for isa in Isa::available() {
                let pool = Pool::for_tests(2, isa);
                let cancel = CancelToken::default();
                let lease = pool.lease(&cancel).unwrap();
                let mut kv = KvBuffer::new(heads, width, 400);
                for (batch, (keys, values)) in keys.chunks(256 * row).zip(values.chunks(256 * row)).enumerate() {
                    kv.write(&lease, 256 * batch, keys, values);
                }
                let mut out = vec![f32::NAN; queries.len()];
                kv.attend(&lease, &queries, &mut out);
                // A result is a mean of values below 1, and each term of either matmul rounds once.
                let tolerance = (tokens + width) as f64 * f64::from(f32::EPSILON);
                let is_close = |(got, exact): (&f32, &f64)| (f64::from(*got) - exact).abs() < tolerance;
                assert!(out.iter().zip(&expected).all(is_close), "{isa:?} with {tokens} tokens");
            }
        }
    }
}
