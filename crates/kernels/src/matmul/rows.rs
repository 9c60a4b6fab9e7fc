//! Reads the same place in as many weight rows as a vector has lanes.
//!
//! With a row in each lane, a format's scales and packed bits decode by plain lane-wise arithmetic, the same on every
//! instruction set, and a finished sum needs no reduction across lanes.
#![allow(unsafe_code, reason = "bounds are checked once per block, not for each of its rows")]

use crate::simd::{Simd, anchor};

/// `S::LANES` rows at equal distances.
#[derive(Clone, Copy)]
pub struct Rows<'a, S> {
    s: S,
    data: &'a [u8],
    row_bytes: usize,
    stride: usize,
}

impl<'a, S: Simd> Rows<'a, S> {
    /// The rows start at the start of `data`, and `stride` bytes apart.
    #[inline(always)]
    pub fn new(s: S, data: &'a [u8], row_bytes: usize, stride: usize) -> Self {
        Self { s, data: &data[..(S::LANES - 1) * stride + row_bytes], row_bytes, stride }
    }

    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.stride
    }

    #[inline(always)]
    pub fn blocks(&self, block_bytes: usize) -> usize {
        self.row_bytes / block_bytes
    }

    #[inline(always)]
    pub fn block(&self, index: usize, block_bytes: usize) -> Block<'a, S> {
        assert!(index < self.blocks(block_bytes));
        let start = anchor(self.data.as_ptr().wrapping_add(index * block_bytes));
        Block { rows: *self, start, len: block_bytes }
    }
}

/// One block of each row. Offsets into it are constants, so their checks cost nothing.
#[derive(Clone, Copy)]
pub struct Block<'a, S> {
    rows: Rows<'a, S>,
    start: *const u8,
    len: usize,
}

impl<S: Simd> Block<'_, S> {
    /// That of the first row's block.
    #[inline(always)]
    pub fn address(&self) -> *const u8 {
        self.start
    }

    /// The 16 bytes at `offset`.
    #[inline(always)]
    pub fn quads(&self, offset: usize) -> [S::I; 4] {
        // SAFETY: `first` checked that the bytes are inside the block, which every row has.
        unsafe { self.rows.s.gather_quads(self.first(offset, 16), self.rows.stride) }
    }

    /// The 32 bytes at `offset`.
    #[inline(always)]
    pub fn eight_quads(&self, offset: usize) -> [S::I; 8] {
        let [a, b, c, d] = self.quads(offset);
        let [e, f, g, h] = self.quads(offset + 16);
        [a, b, c, d, e, f, g, h]
    }

    #[inline(always)]
    pub fn word(&self, offset: usize) -> S::I {
        // SAFETY: as in `quads`.
        unsafe { self.rows.s.gather_word(self.first(offset, 4), self.rows.stride) }
    }

    #[inline(always)]
    pub fn half(&self, offset: usize) -> S::F {
        // SAFETY: as in `quads`.
        unsafe { self.rows.s.gather_half(self.first(offset, 2), self.rows.stride) }
    }

    #[inline(always)]
    fn first(&self, offset: usize, len: usize) -> *const u8 {
        assert!(offset + len <= self.len);
        self.start.wrapping_add(offset)
    }
}
