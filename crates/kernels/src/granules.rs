//! An NPU's native layout for inputs and results: each row is cut into granules of 16 bytes, and the first granules of
//! all rows come before the second ones. So four rows share each cache line.
#![allow(unsafe_code, reason = "tasks write different rows of the same matrix")]

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::pool::Columns;
use crate::simd::Simd;

pub type Granule = [u8; 16];

pub const ROWS_PER_LINE: usize = 4;

/// The rows of a task. Their granules are runs of four cache lines, which DRAM serves far better than single ones.
pub const TILE_ROWS: usize = 16;

/// The runs are kilobytes apart, which no hardware prefetcher follows.
const PREFETCH_RUNS: usize = 8;

/// Calls `each` with the index and the granules of `tile`, for each column of granules in a matrix of `rows`.
#[inline(always)]
pub fn for_each_run<S: Simd, T: Pod>(
    s: S,
    matrix: &[T],
    rows: usize,
    tile: &Range<usize>,
    mut each: impl FnMut(usize, &[Granule]),
) {
    for (index, column) in cast_slice::<T, Granule>(matrix).chunks_exact(rows).enumerate() {
        let run = &column[tile.clone()];
        for line in 0..TILE_ROWS / ROWS_PER_LINE {
            s.prefetch(run.as_ptr().wrapping_add(PREFETCH_RUNS * rows + line * ROWS_PER_LINE).cast());
        }
        each(index, run);
    }
}

/// Puts the rows of `tile` in order, `stride` values apart.
#[inline(always)]
pub fn gather<S: Simd, T: Pod>(s: S, matrix: &[T], rows: usize, tile: &Range<usize>, out: &mut [T], stride: usize) {
    let stride = stride * size_of::<T>() / size_of::<Granule>();
    let out: &mut [Granule] = cast_slice_mut(out);
    for_each_run(
        s,
        matrix,
        rows,
        tile,
        #[inline(always)]
        |index, run| {
            // A whole tile is the usual case, which this lets the compiler unroll.
            if let Ok(run) = <&[Granule; TILE_ROWS]>::try_from(run) {
                let out = &mut out[index..=index + (TILE_ROWS - 1) * stride];
                (0..TILE_ROWS).for_each(|row| out[row * stride] = run[row]);
            } else {
                run.iter().enumerate().for_each(|(row, granule)| out[row * stride + index] = *granule);
            }
        },
    );
}

/// Writes `values` as `row` of a matrix of `rows`.
///
/// # Safety
/// No other thread may be using that row.
#[inline(always)]
pub unsafe fn scatter<T: Pod>(values: &[T], row: usize, rows: usize, matrix: &Columns<'_, Granule>) {
    for (index, granule) in cast_slice::<T, Granule>(values).iter().enumerate() {
        // SAFETY: this granule belongs to the caller's row.
        unsafe { matrix.part(index * rows + row, 1)[0] = *granule };
    }
}
