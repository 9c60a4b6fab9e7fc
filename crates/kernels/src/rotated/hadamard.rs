//! A random-sign Hadamard rotation, as in QuaRot, and int8 quantisation after it.

use std::array::from_fn;
use std::f64::consts::TAU;

use crate::simd::Simd;
use crate::walsh;

/// A Hadamard block this long spreads an outlier well enough by itself.
const LONG_BLOCK: usize = 512;

/// The most blocks that are mixed with each other. Each costs a multiply-add for every value.
const MAX_FOLD: usize = 15;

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
        let block = walsh::block(len);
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
        walsh::transform(
            s,
            row,
            #[inline(always)]
            |at, values| s.mul(values, s.load(&self.signs[at..])),
        );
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
