//! A weight matrix as the kernels read it: straight from the mapped file, in bands of rows.

use std::ops::Range;

use promptd_gguf::Bytes;
use promptd_gguf::quant::{DType, dequantize};

use super::rows::Rows;
use crate::simd::{LINE, Simd};

/// The rows of a band: two of the widest vectors.
pub const BAND: usize = 32;

/// The longest row. It must fit in a thread's scratch memory.
pub const MAX_COLUMNS: usize = 1 << 17;

/// Kernels read float rows this many values at a time.
pub const FLOAT_STEP: usize = 8;

/// Ragged edges are padded here, once, so that no kernel needs code for them. Real models have almost none.
#[derive(Clone)]
pub struct Matrix {
    dtype: DType,
    rows: usize,
    columns: usize,
    stride: usize,
    data: Bytes,
    /// A copy of the rows after the last whole band, filled up with zeros.
    last_band: Bytes,
}

impl Matrix {
    /// `data` holds `rows` rows of `columns` values, which are whole blocks and at most [`MAX_COLUMNS`].
    pub fn new(dtype: DType, rows: usize, columns: usize, mut data: Bytes) -> Self {
        let row_bytes = dtype.bytes(columns);
        let stride = dtype.bytes(columns.next_multiple_of(FLOAT_STEP));
        assert!(columns <= MAX_COLUMNS && data.len() == rows * row_bytes);
        if stride != row_bytes {
            let mut padded = vec![0; rows * stride];
            for (to, from) in padded.chunks_exact_mut(stride).zip(data.chunks_exact(row_bytes)) {
                to[..row_bytes].copy_from_slice(from);
            }
            data = padded.into();
        }
        let mut last_band = data[(rows - rows % BAND) * stride..].to_vec();
        last_band.resize(last_band.len().next_multiple_of(BAND * stride), 0);
        Self { dtype, rows, columns, stride, data, last_band: last_band.into() }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The width of a result.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The width of an input.
    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn read_row(&self, row: usize, out: &mut [f32]) {
        dequantize(self.dtype, &self.data[row * self.stride..][..self.dtype.bytes(self.columns)], out);
    }

    /// Asks the cache for the same `bytes` of each of `rows`.
    #[inline(always)]
    pub(super) fn prefetch(&self, s: impl Simd, rows: impl Iterator<Item = usize>, bytes: Range<usize>) {
        for row in rows {
            // The line of the first byte came with the bytes before it.
            for at in bytes.clone().step_by(LINE) {
                s.prefetch(self.data.as_ptr().wrapping_add(row * self.stride + at + LINE - 1));
            }
        }
    }

    pub(super) fn bands(&self) -> usize {
        self.rows.div_ceil(BAND)
    }

    /// Row `first`, and more at intervals of `step`. With a step of 1 they lie in one band, and may be its padding.
    #[inline(always)]
    pub(super) fn lanes<S: Simd>(&self, s: S, first: usize, step: usize) -> Rows<'_, S> {
        let data = if step == 1 {
            &self.band(first / BAND)[first % BAND * self.stride..]
        } else {
            &self.data[first * self.stride..]
        };
        Rows::new(s, data, self.stride, step * self.stride)
    }

    /// [`BAND`] rows of equal length.
    pub(super) fn band(&self, index: usize) -> &[u8] {
        let len = BAND * self.stride;
        self.data.get(index * len..(index + 1) * len).unwrap_or(&self.last_band)
    }
}
