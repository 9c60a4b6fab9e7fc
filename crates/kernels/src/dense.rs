//! The register-tiled f32 GEMM behind attention and unquantised weights.
#![allow(unsafe_code, reason = "bounds are checked once per matmul, not in its inner loop")]

use bytemuck::Pod;
use half::f16;

use super::simd::{LINE, Simd, enter};

/// A type that the right-hand matrix may be stored in.
pub trait Element: Pod + Send + Sync {
    fn load<S: Simd>(s: S, values: &[Self]) -> S::F;
}

impl Element for f32 {
    #[inline(always)]
    fn load<S: Simd>(s: S, values: &[f32]) -> S::F {
        s.load(values)
    }
}

impl Element for f16 {
    #[inline(always)]
    fn load<S: Simd>(s: S, values: &[f16]) -> S::F {
        s.load_half(values)
    }
}

/// `out[r][c] += left[r][i] * right[i][c]`, summed in order of `i` whatever the tiling.
///
/// Each matrix is given as its values from the first one on, and the distance between its rows.
pub struct FloatGemm<'a, E> {
    /// The rows of `left` and `out`.
    pub m: usize,
    pub k: usize,
    /// The columns of `right` and `out`: a whole number of vectors.
    pub n: usize,
    pub left: (&'a [f32], usize),
    pub right: (&'a [E], usize),
    pub out: (&'a mut [f32], usize),
    /// Memory that will be read next. As much of it is prefetched as is read from `right`.
    pub upcoming: &'a [E],
}

impl<E: Element> FloatGemm<'_, E> {
    pub fn add<S: Simd>(mut self, s: S) {
        if self.m == 0 || self.k == 0 {
            return;
        }
        assert!(self.n.is_multiple_of(S::LANES));
        assert!(self.left.0.len() >= (self.m - 1) * self.left.1 + self.k);
        assert!(self.right.0.len() >= (self.k - 1) * self.right.1 + self.n);
        enter!(s, {
            let mut row = 0;
            // Each shape has eight or more sums, to hide the latency of a multiply-add.
            if S::REGISTERS >= 32 {
                self.bands::<S, 6, 4>(s, &mut row);
                self.bands::<S, 4, 4>(s, &mut row);
            } else {
                self.bands::<S, 6, 2>(s, &mut row);
                self.bands::<S, 4, 2>(s, &mut row);
            }
            self.bands::<S, 2, 4>(s, &mut row);
            self.bands::<S, 1, 8>(s, &mut row);
        });
    }

    /// Takes `R` rows at a time for as long as there are that many, in tiles of up to `V` vectors.
    #[inline(always)]
    fn bands<S: Simd, const R: usize, const V: usize>(&mut self, s: S, row: &mut usize) {
        while *row + R <= self.m {
            let mut column = 0;
            self.tiles::<S, R, V>(s, *row, &mut column);
            if V > 4 {
                self.tiles::<S, R, 4>(s, *row, &mut column);
            }
            if V > 2 {
                self.tiles::<S, R, 2>(s, *row, &mut column);
            }
            self.tiles::<S, R, 1>(s, *row, &mut column);
            *row += R;
        }
    }

    #[inline(always)]
    fn tiles<S: Simd, const R: usize, const V: usize>(&mut self, s: S, row: usize, column: &mut usize) {
        let width = V * S::LANES;
        while *column + width <= self.n {
            let mut sums = [[s.splat(0.0); V]; R];
            for (r, sums) in sums.iter_mut().enumerate() {
                let out = &self.out.0[(row + r) * self.out.1 + *column..][..width];
                for (v, sum) in sums.iter_mut().enumerate() {
                    *sum = s.load(&out[v * S::LANES..]);
                }
            }
            let upcoming = self.upcoming.as_ptr().wrapping_add(*column * self.k);
            for i in 0..self.k {
                // Six rows at a time means a batch, whose later bands find the memory in the cache.
                if R < 6 {
                    for line in (0..width * size_of::<E>()).step_by(LINE) {
                        s.prefetch(upcoming.wrapping_add(i * width).cast::<u8>().wrapping_add(line));
                    }
                }
                let at = i * self.right.1 + *column;
                // SAFETY: `add` checked that `right` has `k` rows of `n` values.
                let right = unsafe { self.right.0.get_unchecked(at..at + width) };
                let mut vectors = [s.splat(0.0); V];
                for (v, vector) in vectors.iter_mut().enumerate() {
                    *vector = E::load(s, &right[v * S::LANES..]);
                }
                for (r, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: `add` checked that `left` has `m` rows of `k` values.
                    let left = unsafe { *self.left.0.get_unchecked((row + r) * self.left.1 + i) };
                    for (sum, vector) in sums.iter_mut().zip(vectors) {
                        *sum = s.scale_add(vector, left, *sum);
                    }
                }
            }
            for (r, sums) in sums.iter().enumerate() {
                let out = &mut self.out.0[(row + r) * self.out.1 + *column..][..width];
                for (v, sum) in sums.iter().enumerate() {
                    s.store(*sum, &mut out[v * S::LANES..]);
                }
            }
            *column += width;
        }
    }
}
