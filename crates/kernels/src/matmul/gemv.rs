//! GEMV, the memory-bound matmul for a few tokens: each weight goes from the mapped file to a register, and is used
//! there.
//!
//! Most memory is fastest when it is read in several long streams. So the rows of a vector lie far apart, and each lane
//! goes on to the row that follows its last one. Where one stream is faster, the rows are adjacent, and those of the next
//! vector are prefetched from their first byte to their last.

use std::marker::PhantomData;

use super::formats::{BlockFormat, Sink};
use super::matrix::Matrix;
use super::rows::Rows;
use crate::simd::{Group, LINE, Simd, anchor, enter};

/// Up to this many tokens, unpacking weights into a panel costs more than it saves.
pub const MAX_TOKENS: usize = 12;

/// How many bytes ahead each stream is prefetched.
const LEAD: usize = 512;

/// The rows of one vector: `first`, and more at intervals of `step`.
#[derive(Clone, Copy)]
pub struct Lanes {
    pub first: usize,
    pub step: usize,
}

impl Lanes {
    /// Rows that follow each other.
    pub fn adjacent<S: Simd>(vector: usize) -> Self {
        Self { first: vector * S::LANES, step: 1 }
    }

    /// The order of all the vectors of `matrix` that reads fastest. The last few rows are always adjacent.
    pub fn streaming<S: Simd>(s: S, matrix: &Matrix, vector: usize) -> Self {
        if s.prefers_one_stream() {
            return Self::adjacent::<S>(vector);
        }
        // With an odd step, the streams fall into different sets of the cache.
        let step = (matrix.rows() / S::LANES).saturating_sub(1) | 1;
        if step > 1 && vector < step { Self { first: vector, step } } else { Self::adjacent::<S>(vector) }
    }
}

/// Leaves a vector of results for each token in `sums`.
pub fn vector<S: Simd, B: BlockFormat<Q>, const Q: usize>(
    s: S,
    _: B,
    matrix: &Matrix,
    lanes: Lanes,
    inputs: &[Group<Q>],
    sums: &mut [S::F],
) {
    let rows = matrix.lanes(s, lanes.first, lanes.step);
    let lead = if lanes.step > 1 { LEAD } else { S::LANES * rows.stride() };
    // Only constant conditions keep a variant from being compiled.
    if const { S::IS_TUNED } && sums.len() == 1 {
        return unrolled::<S, B, Q, 1>(s, rows, lead, inputs, sums);
    }
    if const { S::IS_TUNED && !B::HAS_CODEBOOK } {
        match sums.len() {
            2 => return unrolled::<S, B, Q, 2>(s, rows, lead, inputs, sums),
            3 => return unrolled::<S, B, Q, 3>(s, rows, lead, inputs, sums),
            4 => return unrolled::<S, B, Q, 4>(s, rows, lead, inputs, sums),
            _ => {}
        }
    }
    enter!(s, gemv::<S, B, Q>(s, rows, lead, inputs, sums));
}

/// With the count of tokens known, their sums stay in registers.
fn unrolled<S: Simd, B: BlockFormat<Q>, const Q: usize, const T: usize>(
    s: S,
    rows: Rows<'_, S>,
    lead: usize,
    inputs: &[Group<Q>],
    out: &mut [S::F],
) {
    enter!(s, {
        let mut sums = [s.splat(0.0); T];
        gemv::<S, B, Q>(s, rows, lead, inputs, &mut sums);
        out.copy_from_slice(&sums);
    });
}

#[inline(always)]
fn gemv<S: Simd, B: BlockFormat<Q>, const Q: usize>(
    s: S,
    rows: Rows<'_, S>,
    lead: usize,
    inputs: &[Group<Q>],
    sums: &mut [S::F],
) {
    let block_bytes = B::DTYPE.block_bytes();
    sums.fill(s.splat(0.0));
    let count = B::GROUPS * const { prefetches::<S, B, Q>() };
    let (stride, advance, lanes) = if s.prefers_one_stream() {
        ((S::LANES * block_bytes).div_ceil(count), S::LANES * block_bytes, 0)
    } else {
        (rows.stride(), block_bytes, S::LANES - 1)
    };
    for (index, inputs) in (0..rows.blocks(block_bytes)).zip(inputs.chunks_exact(B::GROUPS * sums.len())) {
        let block = rows.block(index, block_bytes);
        let upcoming = block.address().wrapping_add(lead + index * (advance - block_bytes));
        let prefetcher = Prefetcher { upcoming, advance: advance / B::GROUPS, stride, turn: index * count, lanes };
        B::decode(s, block, &mut Dots::<S, B, Q> { s, inputs, sums, prefetcher, format: PhantomData });
    }
}

/// The lanes take turns at being prefetched, this many for each group, so that none moves on by more than a line.
const fn prefetches<S: Simd, B: BlockFormat<Q>, const Q: usize>() -> usize {
    (S::LANES * B::DTYPE.block_bytes()).div_ceil(B::GROUPS * LINE).next_power_of_two()
}

struct Prefetcher {
    /// The place in the first stream, and how far it moves with each group.
    upcoming: *const u8,
    advance: usize,
    /// The distance between the prefetches of one group.
    stride: usize,
    /// Under the mask `lanes`, the stream whose turn it is.
    turn: usize,
    lanes: usize,
}

impl Prefetcher {
    #[inline(always)]
    fn issue(&mut self, s: impl Simd, count: usize) {
        let first = anchor(self.upcoming.wrapping_add((self.turn & self.lanes) * self.stride));
        for index in 0..count {
            s.prefetch(first.wrapping_add(index * self.stride));
        }
        self.turn += count;
        self.upcoming = self.upcoming.wrapping_add(self.advance);
    }
}

struct Dots<'a, S: Simd, B, const Q: usize> {
    s: S,
    inputs: &'a [Group<Q>],
    sums: &'a mut [S::F],
    prefetcher: Prefetcher,
    format: PhantomData<B>,
}

impl<S: Simd, B: BlockFormat<Q>, const Q: usize> Sink<S, Q> for Dots<'_, S, B, Q> {
    #[inline(always)]
    fn group(&mut self, quads: [S::I; Q], scale: S::F, min: S::F) {
        let s = self.s;
        let code = B::code::<S>();
        self.prefetcher.issue(s, const { prefetches::<S, B, Q>() });

        let mut weights = [[s.splat_int(0)]; Q];
        for (weights, quad) in weights.iter_mut().zip(quads) {
            *weights = [quad];
        }
        let (inputs, later) = self.inputs.split_at(self.sums.len());
        let offset = s.offset(scale);
        for (sum, input) in self.sums.iter_mut().zip(inputs) {
            let [[dot]] = s.dot(&weights, std::array::from_ref(input), code);
            *sum = input.accumulate(s, s.scale_dot(dot, scale, offset), min, code, *sum);
        }
        self.inputs = later;
    }
}
