//! K-quants and IQ4_XS: super-blocks of 256 values, whose groups have small integer scales under one float scale.

use promptd_gguf::quant::IQ4_LEVELS;

use super::{
    Block, BlockFormat, Code, DType, Simd, Sink, Zero, bits_at, fields, nibbles, scaled, unrolled, values_of,
    wide_bias, wide_code, with_high,
};

/// The scale, and the negated scale of the minimums, from a word of two halves.
#[inline(always)]
fn scale_and_min<S: Simd>(s: S, word: S::I) -> (S::F, S::F) {
    let [scale, min] = s.halves(word);
    (scale, s.sub(s.splat(0.0), min))
}

/// 16 bytes of a 4-bit scale and a 4-bit minimum, 256 pairs of bits, and two halves.
#[derive(Clone, Copy)]
pub struct Q2K;

impl BlockFormat<4> for Q2K {
    const DTYPE: DType = DType::Q2_K;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        Code { bits: 2, zero: Zero::Min }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 4>) {
        let (scales, (scale, min)) = (block.quads(0), scale_and_min(s, block.word(80)));
        for half in 0..2 {
            let packed = [block.quads(16 + 32 * half), block.quads(32 + 32 * half)];
            unrolled!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
                let (word, from) = (scales[2 * half + group / 4], 8 * (group % 4));
                sink.group(
                    fields(s, packed[group % 2], group / 2 * 2, 3),
                    scaled(s, scale, bits_at(s, word, from, 4), 0),
                    scaled(s, min, bits_at(s, word, from + 4, 4), 0),
                );
            });
        }
    }
}

/// 256 third bits, 256 pairs of bits, 16 six-bit scales, and a half.
#[derive(Clone, Copy)]
pub struct Q3K;

impl BlockFormat<4> for Q3K {
    const DTYPE: DType = DType::Q3_K;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        Code { bits: 3, zero: Zero::At(4) }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 4>) {
        let (third_bits, scale) = ([block.quads(0), block.quads(16)], block.half(108));
        let (low_scales, high_scales) = ([block.word(96), block.word(100)], block.word(104));
        unrolled!(half in [0, 1] {
            let packed = [block.quads(32 + 32 * half), block.quads(48 + 32 * half)];
            unrolled!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
                let low = fields(s, [low_scales[group / 4]], 4 * half, 15);
                let [scales] = with_high(s, low, [high_scales], 4 * half + group / 4 * 2, 0x30);
                let low = fields(s, packed[group % 2], group / 2 * 2, 3);
                sink.group(
                    with_high(s, low, third_bits[group % 2], 4 * half + group / 2, 4),
                    scaled(s, scale, bits_at(s, scales, 8 * (group % 4), 8), -32),
                    s.splat(0.0),
                );
            });
        });
    }
}

/// The first 16 bytes of Q4_K and Q5_K: two halves, then eight scales and eight minimums of six bits each.
struct SixBitScales<S: Simd> {
    scale: S::F,
    min: S::F,
    /// A byte for each group.
    scales: [S::I; 2],
    mins: [S::I; 2],
}

impl<S: Simd> SixBitScales<S> {
    #[inline(always)]
    fn read(s: S, block: Block<'_, S>) -> Self {
        let [halves, scales, mins, rest] = block.quads(0);
        let (scale, min) = scale_and_min(s, halves);
        let late_scales = s.or(s.field(rest, 0, 0, 15), s.field(scales, 6, 4, 0x30));
        let late_mins = s.or(s.field(rest, 4, 0, 15), s.field(mins, 6, 4, 0x30));
        Self {
            scale,
            min,
            scales: [s.field(scales, 0, 0, 63), late_scales],
            mins: [s.field(mins, 0, 0, 63), late_mins],
        }
    }

    #[inline(always)]
    fn emit(&self, s: S, group: usize, quads: [S::I; 8], sink: &mut impl Sink<S, 8>) {
        let (word, from) = (group / 4, 8 * (group % 4));
        sink.group(
            quads,
            scaled(s, self.scale, bits_at(s, self.scales[word], from, 8), 0),
            scaled(s, self.min, bits_at(s, self.mins[word], from, 8), 0),
        );
    }
}

/// [`SixBitScales`], and 256 nibbles.
#[derive(Clone, Copy)]
pub struct Q4K;

impl BlockFormat<8> for Q4K {
    const DTYPE: DType = DType::Q4_K;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        Code { bits: 4, zero: Zero::Min }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let scales = SixBitScales::read(s, block);
        unrolled!(pair in [0, 1, 2, 3] {
            let packed = block.eight_quads(16 + 32 * pair);
            scales.emit(s, 2 * pair, fields(s, packed, 0, 15), sink);
            scales.emit(s, 2 * pair + 1, fields(s, packed, 4, 15), sink);
        });
    }
}

/// [`SixBitScales`], 256 fifth bits, and 256 nibbles.
#[derive(Clone, Copy)]
pub struct Q5K;

impl BlockFormat<8> for Q5K {
    const DTYPE: DType = DType::Q5_K;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        Code { bits: 5, zero: Zero::Min }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let (scales, fifth_bits) = (SixBitScales::read(s, block), block.eight_quads(16));
        unrolled!(pair in [0, 1, 2, 3] {
            let packed = block.eight_quads(48 + 32 * pair);
            unrolled!(nibble in [0, 1] {
                let (group, low) = (2 * pair + nibble, fields(s, packed, 4 * nibble, 15));
                scales.emit(s, group, with_high(s, low, fifth_bits, group, 16), sink);
            });
        });
    }
}

/// 256 nibbles, 256 pairs of high bits, 16 signed bytes of scale, and a half.
#[derive(Clone, Copy)]
pub struct Q6K;

impl BlockFormat<4> for Q6K {
    const DTYPE: DType = DType::Q6_K;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        Code { bits: 6, zero: Zero::At(32) }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 4>) {
        let (scales, scale) = (block.quads(192), block.half(208));
        for half in 0..2 {
            let low = [
                block.quads(64 * half),
                block.quads(64 * half + 16),
                block.quads(64 * half + 32),
                block.quads(64 * half + 48),
            ];
            let high = [block.quads(128 + 32 * half), block.quads(144 + 32 * half)];
            unrolled!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
                let at_top = s.shift_left(scales[2 * half + group / 4], 24 - 8 * (group as u32 % 4));
                sink.group(
                    with_high(s, fields(s, low[group % 4], group / 4 * 4, 15), high[group % 2], group / 2 * 2, 0x30),
                    scaled(s, scale, s.shift_right(at_top, 24), 0),
                    s.splat(0.0),
                );
            });
        }
    }
}

/// A half, eight six-bit scales in two parts, and 256 nibbles that index the table of IQ4_NL.
#[derive(Clone, Copy)]
pub struct Iq4Xs;

impl BlockFormat<8> for Iq4Xs {
    const DTYPE: DType = DType::IQ4_XS;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        wide_code::<S>()
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let (scale, high_scales, low_scales) = (block.half(0), block.word(2), block.word(4));
        for group in 0..8 {
            let high = s.shift_left(bits_at(s, high_scales, 2 * group, 2), 4);
            sink.group(
                values_of(s, nibbles(s, block.quads(8 + 16 * group)), &IQ4_LEVELS, wide_bias::<S>()),
                scaled(s, scale, s.or(bits_at(s, low_scales, 4 * group, 4), high), -32),
                s.splat(0.0),
            );
        }
    }
}
