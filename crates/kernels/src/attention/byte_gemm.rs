//! The register-tiled int8 GEMM behind attention in bytes.
#![allow(unsafe_code, reason = "bounds are checked once per tile, not in its inner loop")]

use bytemuck::{cast_slice, pod_read_unaligned};

use crate::simd::{LINE, Simd, enter, unrolled};

/// The bytes of a row of `left` that are read at once.
pub const STEP: usize = 16;

/// The exact product of two matrices of bytes within ±127.
pub struct ByteGemm<'a> {
    /// The rows of `left`.
    pub m: usize,
    /// The columns of `right`: a whole number of vectors.
    pub n: usize,
    /// Its steps from the first on, and the distance between its rows.
    pub left: (&'a [[i32; 4]], usize),
    /// A row of `n` quads for each quad of a row of `left`.
    pub right: &'a [i32],
    /// Memory that will be read next. As much of it is prefetched as `right` is long.
    pub upcoming: &'a [i8],
}

impl ByteGemm<'_> {
    /// `emit` gets a row, a column, and the results from there on. See [`Simd::add_dot`] for `SIGNED`, which is about
    /// `left` and makes `row_sum` necessary.
    #[inline(always)]
    pub fn run<S: Simd, const SIGNED: bool>(
        &self,
        s: S,
        row_sum: impl Fn(usize) -> i32,
        mut emit: impl FnMut(usize, usize, &[S::I]),
    ) {
        enter!(s, {
            let mut row = 0;
            self.bands::<S, SIGNED, 4>(s, &mut row, &row_sum, &mut emit);
            self.bands::<S, SIGNED, 2>(s, &mut row, &row_sum, &mut emit);
            self.bands::<S, SIGNED, 1>(s, &mut row, &row_sum, &mut emit);
        });
    }

    /// Takes `R` rows at a time for as long as there are that many.
    #[inline(always)]
    fn bands<S: Simd, const SIGNED: bool, const R: usize>(
        &self,
        s: S,
        row: &mut usize,
        row_sum: &impl Fn(usize) -> i32,
        emit: &mut impl FnMut(usize, usize, &[S::I]),
    ) {
        while *row + R <= self.m {
            let mut starts = [0; R];
            if SIGNED && S::DOT_BIAS != 0 {
                for (r, start) in starts.iter_mut().enumerate() {
                    *start = -S::DOT_BIAS * row_sum(*row + r);
                }
            }
            let mut column = 0;
            if S::REGISTERS >= 32 || R == 1 {
                self.tiles::<S, SIGNED, R, 4>(s, *row, &mut column, starts, emit);
            } else {
                self.tiles::<S, SIGNED, R, 2>(s, *row, &mut column, starts, emit);
            }
            self.tiles::<S, SIGNED, R, 1>(s, *row, &mut column, starts, emit);
            *row += R;
        }
    }

    #[inline(always)]
    fn tiles<S: Simd, const SIGNED: bool, const R: usize, const V: usize>(
        &self,
        s: S,
        row: usize,
        column: &mut usize,
        starts: [i32; R],
        emit: &mut impl FnMut(usize, usize, &[S::I]),
    ) {
        let width = V * S::LANES;
        let steps = self.right.len() / (4 * self.n);
        assert!(self.left.0.len() >= (row + R - 1) * self.left.1 + steps);
        while *column + width <= self.n {
            let mut sums = [[s.splat_int(0); V]; R];
            for (sums, start) in sums.iter_mut().zip(starts) {
                *sums = [s.splat_int(start); V];
            }
            let mut upcoming = self.upcoming.as_ptr().cast::<u8>().wrapping_add(*column * steps * STEP);
            for step in 0..steps {
                // Later bands find the memory in the cache.
                if row == 0 {
                    for _ in 0..width * STEP / LINE {
                        s.prefetch(upcoming);
                        upcoming = upcoming.wrapping_add(LINE);
                    }
                }
                unrolled!(quad in [0, 1, 2, 3] {
                    let at = (4 * step + quad) * self.n + *column;
                    // SAFETY: `right` has `4 * steps` rows of `n`, and the columns are among them.
                    let right = unsafe { self.right.get_unchecked(at..at + width) };
                    let mut vectors = [s.splat_int(0); V];
                    for (vector, quads) in vectors.iter_mut().zip(right.chunks_exact(S::LANES)) {
                        *vector = pod_read_unaligned(cast_slice(quads));
                    }
                    for (r, sums) in sums.iter_mut().enumerate() {
                        // SAFETY: the assertion covers the last step of the last row.
                        let left = unsafe { self.left.0.get_unchecked((row + r) * self.left.1 + step) };
                        for (sum, vector) in sums.iter_mut().zip(vectors) {
                            *sum = s.add_dot::<SIGNED>(*sum, vector, left, quad);
                        }
                    }
                });
            }
            for (r, sums) in sums.iter().enumerate() {
                emit(row + r, *column, sums);
            }
            *column += width;
        }
    }
}
