//! How each quantised type unpacks to groups of bytes. One decoder per type serves every instruction set, for
//! prefill and for decoding.

pub mod lattice;
pub mod simple;
pub mod superblock;

use promptd_gguf::quant::DType;

use super::rows::Block;
use crate::simd::{Code, Simd, Zero, unrolled};

/// A type whose groups have `Q` quads.
pub trait BlockFormat<const Q: usize>: Copy + Send + Sync {
    const DTYPE: DType;
    /// The groups in a block.
    const GROUPS: usize = Self::DTYPE.block_len() / (4 * Q);
    /// Decoding then costs far more than the dot products do.
    const HAS_CODEBOOK: bool = false;

    fn code<S: Simd>() -> Code;

    /// Gives `sink` the groups of `block`, in order.
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, Q>);
}

pub trait Sink<S: Simd, const Q: usize> {
    /// `min` means something only for [`Zero::Min`].
    fn group(&mut self, quads: [S::I; Q], scale: S::F, min: S::F);
}

/// Evaluates `$quantised` with `$format` bound to the [`BlockFormat`] of a type, or `$float` if it has none.
macro_rules! with_format {
    ($dtype:expr, |$format:ident| $quantised:expr, $float:expr) => {
        with_format!(@arms $dtype, $format, $quantised, $float,
            Q8_0: simple::Q8, Q4_0: simple::Q4, Q4_1: simple::Q4Min, Q5_0: simple::Q5, Q5_1: simple::Q5Min,
            IQ4_NL: simple::Iq4, MXFP4: simple::Fp4, Q2_K: superblock::Q2K, Q3_K: superblock::Q3K,
            Q4_K: superblock::Q4K, Q5_K: superblock::Q5K, Q6_K: superblock::Q6K, IQ4_XS: superblock::Iq4Xs,
            IQ2_XXS: lattice::Iq2Xxs, IQ2_XS: lattice::Iq2Xs, IQ2_S: lattice::Iq2S, IQ3_XXS: lattice::Iq3Xxs,
            IQ3_S: lattice::Iq3S)
    };
    (@arms $dtype:expr, $format:ident, $quantised:expr, $float:expr, $($name:ident: $file:ident::$type:ident),*) => {
        match $dtype {
            $(DType::$name => {
                let $format = $crate::matmul::formats::$file::$type;
                $quantised
            })*
            DType::F32 | DType::F16 | DType::BF16 => $float,
        }
    };
}
pub(super) use with_format;

/// The code of values that fill a signed byte, once [`wide_bias`] is added to them.
#[inline(always)]
fn wide_code<S: Simd>() -> Code {
    Code { bits: 8, zero: Zero::At(wide_bias::<S>().into()) }
}

#[inline(always)]
fn wide_bias<S: Simd>() -> u8 {
    if S::SIGNED_WEIGHTS { 0 } else { 128 }
}

/// `bits` bits of each lane, from bit `from` up.
#[inline(always)]
fn bits_at<S: Simd>(s: S, word: S::I, from: usize, bits: u32) -> S::I {
    s.and(s.shift_right(word, from as u32), s.splat_int((1 << bits) - 1))
}

/// `scale * (integer + offset)`.
#[inline(always)]
fn scaled<S: Simd>(s: S, scale: S::F, integer: S::I, offset: i32) -> S::F {
    s.mul(scale, s.to_float(s.add_int(integer, s.splat_int(offset))))
}

/// The bits of `mask` at bit `from` of each byte.
#[inline(always)]
fn fields<S: Simd, const Q: usize>(s: S, mut quads: [S::I; Q], from: usize, mask: u8) -> [S::I; Q] {
    for quad in &mut quads {
        *quad = s.field(*quad, from as u32, 0, mask);
    }
    quads
}

/// Adds the bits at `from` in `high` to `low`, where they become the bits of `mask`.
#[inline(always)]
fn with_high<S: Simd, const Q: usize>(s: S, mut low: [S::I; Q], high: [S::I; Q], from: usize, mask: u8) -> [S::I; Q] {
    for (low, high) in low.iter_mut().zip(high) {
        *low = s.or(*low, s.field(high, from as u32, mask.trailing_zeros(), mask));
    }
    low
}

/// The low nibbles of 16 bytes, and then their high ones.
#[inline(always)]
fn nibbles<S: Simd>(s: S, packed: [S::I; 4]) -> [S::I; 8] {
    let ([a, b, c, d], [e, f, g, h]) = (fields(s, packed, 0, 15), fields(s, packed, 4, 15));
    [a, b, c, d, e, f, g, h]
}

/// Replaces each nibble by its value, plus `bias`.
#[inline(always)]
fn values_of<S: Simd>(s: S, mut nibbles: [S::I; 8], values: &[i8; 16], bias: u8) -> [S::I; 8] {
    let mut table = [0; 16];
    for (entry, value) in table.iter_mut().zip(values) {
        *entry = bias.wrapping_add_signed(*value);
    }
    for quad in &mut nibbles {
        *quad = s.lookup(&table, *quad);
    }
    nibbles
}
