//! The types with blocks of 32 values: Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, IQ4_NL and MXFP4.

use promptd_gguf::quant::{IQ4_LEVELS, MXFP4_LEVELS};

use super::{Block, BlockFormat, Code, DType, Simd, Sink, Zero, nibbles, values_of, wide_bias, wide_code};

/// A scale, and 32 signed bytes.
#[derive(Clone, Copy)]
pub struct Q8;

impl BlockFormat<8> for Q8 {
    const DTYPE: DType = DType::Q8_0;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        wide_code::<S>()
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let mut quads = block.eight_quads(2);
        for quad in &mut quads {
            *quad = s.xor(*quad, s.splat_byte(wide_bias::<S>()));
        }
        sink.group(quads, block.half(0), s.splat(0.0));
    }
}

/// A scale, and 32 nibbles.
#[derive(Clone, Copy)]
pub struct Q4;

impl BlockFormat<8> for Q4 {
    const DTYPE: DType = DType::Q4_0;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        Code { bits: 4, zero: Zero::At(8) }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        sink.group(nibbles(s, block.quads(2)), block.half(0), s.splat(0.0));
    }
}

/// A scale, a minimum, and 32 nibbles.
#[derive(Clone, Copy)]
pub struct Q4Min;

impl BlockFormat<8> for Q4Min {
    const DTYPE: DType = DType::Q4_1;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        Code { bits: 4, zero: Zero::Min }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let [scale, min] = s.halves(block.word(0));
        sink.group(nibbles(s, block.quads(4)), scale, min);
    }
}

/// A scale, 32 fifth bits, and 32 nibbles.
#[derive(Clone, Copy)]
pub struct Q5;

impl BlockFormat<8> for Q5 {
    const DTYPE: DType = DType::Q5_0;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        Code { bits: 5, zero: Zero::At(16) }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        sink.group(five_bits(s, block, 2), block.half(0), s.splat(0.0));
    }
}

/// A scale, a minimum, 32 fifth bits, and 32 nibbles.
#[derive(Clone, Copy)]
pub struct Q5Min;

impl BlockFormat<8> for Q5Min {
    const DTYPE: DType = DType::Q5_1;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        Code { bits: 5, zero: Zero::Min }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let [scale, min] = s.halves(block.word(0));
        sink.group(five_bits(s, block, 4), scale, min);
    }
}

#[inline(always)]
fn five_bits<S: Simd>(s: S, block: Block<'_, S>, offset: usize) -> [S::I; 8] {
    let (fifth_bits, mut quads) = (block.word(offset), nibbles(s, block.quads(offset + 4)));
    for (index, quad) in quads.iter_mut().enumerate() {
        *quad = s.or(*quad, s.spread_bits(fifth_bits, index, 16));
    }
    quads
}

/// A scale, and 32 nibbles that index a table of unevenly spaced values.
#[derive(Clone, Copy)]
pub struct Iq4;

impl BlockFormat<8> for Iq4 {
    const DTYPE: DType = DType::IQ4_NL;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        wide_code::<S>()
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let quads = values_of(s, nibbles(s, block.quads(2)), &IQ4_LEVELS, wide_bias::<S>());
        sink.group(quads, block.half(0), s.splat(0.0));
    }
}

/// An exponent byte, and 32 four-bit floats, which are integers when doubled.
#[derive(Clone, Copy)]
pub struct Fp4;

impl BlockFormat<8> for Fp4 {
    const DTYPE: DType = DType::MXFP4;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        Code { bits: 5, zero: Zero::At(12) }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        // The exponent has the bias of an f32's. Its smallest value, 2^-127, comes out as 0.
        let power = s.from_bits(s.shift_left(s.and(block.word(0), s.splat_int(0xff)), 23));
        let quads = values_of(s, nibbles(s, block.quads(1)), &MXFP4_LEVELS, 12);
        sink.group(quads, s.mul(power, s.splat(0.5)), s.splat(0.0));
    }
}
