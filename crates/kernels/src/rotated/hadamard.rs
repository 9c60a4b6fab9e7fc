//! A random-sign Hadamard rotation, as in QuaRot, and int8 quantisation after it.

use std::array::from_fn;
use std::f64::consts::TAU;

use crate::simd::{MAX_LANES, Simd};

/// A Hadamard block this long spreads an outlier well enough by itself.
const LONG_BLOCK: usize = 512;

/// The most blocks that are mixed with each other. Each costs a multiply-add for every value.
const MAX_FOLD: usize = 15;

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

/// An orthogonal matrix that depends only on its size, so that all weights which share an input share its rotation.
///
/// A Hadamard transform needs a power of two, and padding to one would cost up to twice the memory. So it works in
/// blocks of the largest power of two that divides the size. Where those are short, as with 576 = 9 x 64, a small
/// Hartley transform then mixes the blocks.
#[derive(Debug)]
pub struct Rotation {
    /// Random signs, times the factor that keeps lengths as they were.
    signs: Vec<f32>,
    block: usize,
    fold: usize,
    /// `fold` rows of `fold`.
    hartley: Vec<f32>,
}

impl Rotation {
    /// `len` is a multiple of 32.
    pub fn new(len: usize) -> Self {
        assert!(len > 0 && len.is_multiple_of(32));
        let block = 1 << len.trailing_zeros();
        let folds = || (1..=MAX_FOLD).filter(|&fold| (len / block).is_multiple_of(fold));
        let fold = folds().find(|fold| block * fold >= LONG_BLOCK).or(folds().next_back()).unwrap_or(1);
        let size = ((block * fold) as f32).sqrt().recip();
        let mut rng = fastrand::Rng::with_seed(len as u64);
        let cas = |at: usize| {
            let (sin, cos) = (TAU * (at / fold * (at % fold)) as f64 / fold as f64).sin_cos();
            (sin + cos) as f32
        };
        Self {
            signs: (0..len).map(|_| if rng.bool() { size } else { -size }).collect(),
            block,
            fold,
            hartley: (0..fold * fold).map(cas).collect(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.signs.len()
    }

    /// Rotates `row`, writes it to `out` as bytes within ±127, and returns their scale. `row` is left with the same
    /// numbers, as the bits of `i32`s. The scale is NaN if any value was not finite, so that the result is not finite
    /// either, as on the CPU.
    #[inline(always)]
    pub(super) fn quantise<S: Simd>(&self, s: S, row: &mut [f32], out: &mut [i8]) -> f32 {
        self.apply(s, row);
        // One bad value has spread over its whole block by now.
        if !row.iter().step_by(self.block).all(|value| value.is_finite()) {
            row.fill(0.0);
            out.fill(0);
            return f32::NAN;
        }
        let mut peaks = [s.splat(0.0); 2];
        for pair in row.chunks_exact(2 * S::LANES) {
            peaks[0] = s.max(peaks[0], s.abs(s.load(pair)));
            peaks[1] = s.max(peaks[1], s.abs(s.load(&pair[S::LANES..])));
        }
        let scale = s.reduce_max(s.max(peaks[0], peaks[1])) / 127.0;
        let inverse = s.splat(if scale.is_normal() { scale.recip() } else { 0.0 });
        for (values, out) in row.as_chunks_mut::<32>().0.iter_mut().zip(out.as_chunks_mut::<32>().0) {
            for at in (0..32).step_by(S::LANES) {
                let whole = s.round(s.mul(s.load(&values[at..]), inverse));
                s.store(s.from_bits(whole), &mut values[at..]);
                s.store_bytes(whole, &mut out[at..]);
            }
        }
        scale
    }

    #[inline(always)]
    pub(super) fn apply<S: Simd>(&self, s: S, row: &mut [f32]) {
        assert_eq!(row.len(), self.len());
        // Within a vector, a dense matmul is as cheap as shuffles and is the same on every instruction set.
        for (values, signs) in row.chunks_exact_mut(S::LANES).zip(self.signs.chunks_exact(S::LANES)) {
            let signed = [s.mul(s.load(values), s.load(signs))];
            let signed: &[f32] = bytemuck::cast_slice(&signed);
            let mut sum = s.splat(signed[0]);
            for lane in 1..S::LANES {
                sum = s.scale_add(s.load(&SYLVESTER[lane]), signed[lane], sum);
            }
            s.store(sum, values);
        }

        let mut span = S::LANES;
        while 4 * span <= self.block {
            butterflies_of_four(s, row, span);
            span *= 4;
        }
        if span < self.block {
            butterflies_of_two(s, row, span);
        }
        if self.fold > 1 {
            self.mix_blocks(s, row);
        }
    }

    #[inline(always)]
    fn mix_blocks<S: Simd>(&self, s: S, row: &mut [f32]) {
        let zero = s.splat(0.0);
        let mut column: [S::F; MAX_FOLD] = from_fn(|_| zero);
        let column = &mut column[..self.fold];
        for blocks in row.chunks_exact_mut(self.block * self.fold) {
            for offset in (0..self.block).step_by(S::LANES) {
                for (index, vector) in column.iter_mut().enumerate() {
                    *vector = s.load(&blocks[index * self.block + offset..]);
                }
                for (index, factors) in self.hartley.chunks_exact(self.fold).enumerate() {
                    let mut sum = zero;
                    for (&vector, &factor) in column.iter().zip(factors) {
                        sum = s.scale_add(vector, factor, sum);
                    }
                    s.store(sum, &mut blocks[index * self.block + offset..]);
                }
            }
        }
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
