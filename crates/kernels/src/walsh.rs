//! The fast Walsh-Hadamard transform, in blocks of the largest power of two that divides a row's length.

use crate::simd::{MAX_LANES, Simd};

/// Sylvester's matrix. Its top left corners are the smaller ones.
const SYLVESTER: [[f32; MAX_LANES]; MAX_LANES] = {
    let mut matrix = [[1.0; MAX_LANES]; MAX_LANES];
    let mut at = 0;
    while at < MAX_LANES * MAX_LANES {
        let (row, column) = (at / MAX_LANES, at % MAX_LANES);
        if (row & column).count_ones() % 2 == 1 {
            matrix[row][column] = -1.0;
        }
        at += 1;
    }
    matrix
};

/// Transforming twice multiplies a row by this.
pub fn block(len: usize) -> usize {
    1 << len.trailing_zeros()
}

/// Transforms `row`, a whole number of the widest vectors, after `prepare` has changed each vector, given its place.
#[inline(always)]
pub fn transform<S: Simd>(s: S, row: &mut [f32], prepare: impl Fn(usize, S::F) -> S::F) {
    // Within a vector, a dense matmul is as cheap as shuffles and is the same on every instruction set.
    for (at, values) in (0..).step_by(S::LANES).zip(row.chunks_exact_mut(S::LANES)) {
        let prepared = [prepare(at, s.load(values))];
        let prepared: &[f32] = bytemuck::cast_slice(&prepared);
        let mut sum = s.splat(prepared[0]);
        for lane in 1..S::LANES {
            sum = s.scale_add(s.load(&SYLVESTER[lane]), prepared[lane], sum);
        }
        s.store(sum, values);
    }

    let block = block(row.len());
    let mut span = S::LANES;
    while 4 * span <= block {
        butterflies_of_four(s, row, span);
        span *= 4;
    }
    if span < block {
        butterflies_of_two(s, row, span);
    }
}

#[inline(always)]
fn butterflies_of_two<S: Simd>(s: S, row: &mut [f32], span: usize) {
    for pair in row.chunks_exact_mut(2 * span) {
        let (low, high) = pair.split_at_mut(span);
        for (low, high) in low.chunks_exact_mut(S::LANES).zip(high.chunks_exact_mut(S::LANES)) {
            let (a, b) = (s.load(low), s.load(high));
            s.store(s.add(a, b), low);
            s.store(s.sub(a, b), high);
        }
    }
}

/// Two steps of the transform for one trip through memory.
#[inline(always)]
fn butterflies_of_four<S: Simd>(s: S, row: &mut [f32], span: usize) {
    for four in row.chunks_exact_mut(4 * span) {
        let (low, high) = four.split_at_mut(2 * span);
        let ((a, b), (c, d)) = (low.split_at_mut(span), high.split_at_mut(span));
        let low = a.chunks_exact_mut(S::LANES).zip(b.chunks_exact_mut(S::LANES));
        for ((a, b), (c, d)) in low.zip(c.chunks_exact_mut(S::LANES).zip(d.chunks_exact_mut(S::LANES))) {
            let (va, vb, vc, vd) = (s.load(a), s.load(b), s.load(c), s.load(d));
            let sum_low = s.add(va, vb);
            let gap_low = s.sub(va, vb);
            let sum_high = s.add(vc, vd);
            let gap_high = s.sub(vc, vd);
            s.store(s.add(sum_low, sum_high), a);
            s.store(s.add(gap_low, gap_high), b);
            s.store(s.sub(sum_low, sum_high), c);
            s.store(s.sub(gap_low, gap_high), d);
        }
    }
}
