//! Bidirectional attention with Transformer-XL's relative positions, as a conformer has it.
//!
//! A tile of queries meets the keys, and then the band of distances that it spans. Each query reads that band from a
//! place of its own, so the "relative shift" moves nothing.
#![allow(unsafe_code, reason = "tasks write different heads of the same output rows")]

use half::f16;

use super::Lease;
use super::dense::FloatGemm;
use super::pool::Columns;
use super::simd::{MAX_LANES, Simd, enter, with_simd};
use super::vector::exp;

/// The queries of a tile.
const TILE: usize = 48;

/// A head's width is a multiple of this.
pub const HEAD_STEP: usize = MAX_LANES;

/// These two bound the scratch memory that a tile needs.
pub const MAX_HEAD_WIDTH: usize = 256;
pub const MAX_TOKENS: usize = 1024;

/// A key for each distance from a query.
#[derive(Default)]
pub struct PositionKeys {
    reach: usize,
    /// A row of falling distances for each dimension of each head, with a vector of padding.
    table: Vec<f16>,
}

impl PositionKeys {
    /// `keys` has a row of `width` for each query's position less its key's, from `reach - 1` down to `1 - reach`.
    pub fn new(lease: &Lease<'_>, keys: &[f32], width: usize) -> Self {
        let reach = (keys.len() / width).div_ceil(2);
        let stride = Self::stride(reach);
        let mut table = vec![f16::ZERO; width * stride];
        lease.for_each_chunk(&mut table, HEAD_STEP * stride, |task, rows, _| {
            for (column, key) in keys.chunks_exact(width).enumerate() {
                for (row, value) in rows.chunks_exact_mut(stride).zip(&key[task * HEAD_STEP..]) {
                    row[column] = f16::from_f32(*value);
                }
            }
        });
        Self { reach, table }
    }

    pub fn bytes(reach: usize, width: usize) -> usize {
        width * Self::stride(reach) * size_of::<f16>()
    }

    /// The most tokens that it serves.
    pub fn reach(&self) -> usize {
        self.reach
    }

    fn stride(reach: usize) -> usize {
        2 * reach + MAX_LANES
    }
}

/// Queries, keys and values have a row of all heads for each token.
pub struct RelativeAttention<'a> {
    pub heads: usize,
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub values: &'a [f32],
    pub positions: &'a PositionKeys,
    /// Added to a query before it meets the keys.
    pub content_bias: &'a [f32],
    /// Added to it before it meets the positions.
    pub position_bias: &'a [f32],
}

impl RelativeAttention<'_> {
    pub fn run(&self, lease: &Lease<'_>, out: &mut [f32]) {
        let (row, width, tokens) = self.sizes();
        assert!(width.is_multiple_of(HEAD_STEP) && width <= MAX_HEAD_WIDTH && out.len() == tokens * row);
        assert!(tokens <= self.positions.reach.min(MAX_TOKENS));
        let isa = lease.isa();
        let tiles = tokens.div_ceil(TILE);
        let out = &Columns::new(out);
        lease.run(self.heads * tiles, |task, scratch| {
            let (head, first) = (task / tiles, task % tiles * TILE);
            let (mixed, scratch) = scratch.split_at_mut(TILE.min(tokens - first) * width);
            with_simd!(isa, |s| self.attend(s, head, first, mixed, scratch));
            for (token, mixed) in (first..).zip(mixed.chunks_exact(width)) {
                // SAFETY: each head of each token belongs to one task.
                unsafe { out.part(token * row + head * width, width) }.copy_from_slice(mixed);
            }
        });
    }

    /// The width of a row and of a head, and the count of tokens.
    fn sizes(&self) -> (usize, usize, usize) {
        let row = self.content_bias.len();
        (row, row / self.heads, self.queries.len() / row)
    }

    /// Fills `mixed` with one head's results for the queries from `first` on.
    fn attend<S: Simd>(&self, s: S, head: usize, first: usize, mixed: &mut [f32], scratch: &mut [f32]) {
        let (row, width, tokens) = self.sizes();
        let (m, start) = (mixed.len() / width, head * width);
        let columns = tokens.next_multiple_of(MAX_LANES);
        let distances = (tokens + m - 1).next_multiple_of(MAX_LANES);
        let (keys, scratch) = scratch.split_at_mut(width * columns);
        let (scores, scratch) = scratch.split_at_mut(m * columns);
        let band = &mut scratch[..m * distances];

        keys.fill(0.0);
        for (token, key) in self.keys[start..].chunks(row).enumerate() {
            keys.chunks_exact_mut(columns).zip(key).for_each(|(out, value)| out[token] = *value);
        }
        self.biased_queries(self.content_bias, start, first, mixed);
        scores.fill(0.0);
        let (left, right) = ((&*mixed, width), (&*keys, columns));
        FloatGemm { m, k: width, n: columns, left, right, out: (scores, columns), upcoming: keys }.add(s);

        let stride = PositionKeys::stride(self.positions.reach);
        let table = &self.positions.table[start * stride + self.positions.reach - first - m..];
        self.biased_queries(self.position_bias, start, first, mixed);
        band.fill(0.0);
        let (left, right) = ((&*mixed, width), (table, stride));
        FloatGemm { m, k: width, n: distances, left, right, out: (band, distances), upcoming: table }.add(s);

        for (query, (scores, band)) in scores.chunks_exact_mut(columns).zip(band.chunks_exact(distances)).enumerate() {
            scores.iter_mut().zip(&band[m - 1 - query..]).for_each(|(score, more)| *score += more);
            scores[tokens..].fill(f32::MIN);
            softmax(s, scores);
        }
        mixed.fill(0.0);
        let (left, right) = ((&*scores, columns), (&self.values[start..], row));
        FloatGemm { m, k: tokens, n: width, left, right, out: (mixed, width), upcoming: right.0 }.add(s);
    }

    /// With the scores' scale too. The head lies at `start` in a row.
    fn biased_queries(&self, bias: &[f32], start: usize, first: usize, out: &mut [f32]) {
        let (row, width, _) = self.sizes();
        let scale = (width as f32).sqrt().recip();
        for (out, query) in out.chunks_exact_mut(width).zip(self.queries[first * row + start..].chunks(row)) {
            for ((out, value), bias) in out.iter_mut().zip(query).zip(&bias[start..]) {
                *out = (value + bias) * scale;
            }
        }
    }
}

/// Over a whole number of vectors.
fn softmax<S: Simd>(s: S, scores: &mut [f32]) {
    enter!(s, {
        let mut top = s.splat(f32::MIN);
        for scores in scores.chunks_exact(S::LANES) {
            top = s.max(top, s.load(scores));
        }
        let top = s.splat(s.reduce_max(top));
        let mut total = s.splat(0.0);
        for scores in scores.chunks_exact_mut(S::LANES) {
            // The floor keeps slow subnormals out of the matmul with the values.
            let weights = exp(s, s.max(s.splat(-40.0), s.sub(s.load(scores), top)));
            s.store(weights, scores);
            total = s.add(total, weights);
        }
        let factor = s.reduce_sum(total).recip();
        scores.iter_mut().for_each(|weight| *weight *= factor);
    });
}

#[cfg(test)]
mod tests {
    use promptd_util::CancelToken;

    use super::*;
    use crate::Pool;
    use crate::simd::Isa;

    #[test]
    fn every_instruction_set_matches_plain_loops() {
        for (tokens, reach, heads, width) in [(1, 1, 1, 16), (48, 48, 2, 32), (101, 128, 3, 16)] {
            let row = heads * width;
            let mut random = fastrand::Rng::with_seed(1);
            // Eighths, which a half holds exactly.
            let [queries, keys, values, positions, content_bias, position_bias] =
                &[tokens, tokens, tokens, 2 * reach - 1, 1, 1]
                    .map(|rows| Vec::from_iter((0..rows * row).map(|_| f32::from(random.i8(-8..8)) / 8.0)));
            let exact = |at: usize| {
                let (query, start) = (at / row, at % row / width * width);
                let term = |key: usize, d: usize| {
                    let (value, position) = (queries[query * row + d], positions[(reach - 1 + key - query) * row + d]);
                    f64::from((value + content_bias[d]) * keys[key * row + d] + (value + position_bias[d]) * position)
                };
                let score = |key| (start..start + width).map(|d| term(key, d)).sum::<f64>() / (width as f64).sqrt();
                let weights = Vec::from_iter((0..tokens).map(|key| score(key).exp()));
                let mixed = weights.iter().zip(values[at % row..].iter().step_by(row)).map(|(w, v)| w * f64::from(*v));
                mixed.sum::<f64>() / weights.iter().sum::<f64>()
            };
            let expected = Vec::from_iter((0..tokens * row).map(exact));
            for isa in Isa::available() {
                let (pool, cancel) = (Pool::for_tests(2, isa), CancelToken::default());
                let lease = pool.lease(&cancel).unwrap();
                let positions = &PositionKeys::new(&lease, positions, row);
                let mut out = vec![f32::NAN; queries.len()];
                RelativeAttention { heads, queries, keys, values, positions, content_bias, position_bias }
                    .run(&lease, &mut out);
                // A result is a mean of values below 1, and each term of each matmul rounds once.
                let tolerance = (tokens + 2 * width) as f64 * f64::from(f32::EPSILON);
                let mut errors = out.iter().zip(&expected).map(|(got, exact)| (f64::from(*got) - exact).abs());
                assert!(errors.all(|error| error < tolerance), "{isa:?} with {tokens} tokens");
            }
        }
    }
}
