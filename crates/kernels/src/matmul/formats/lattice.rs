//! The i-quants of two and three bits: super-blocks of 256 values, as indices into a codebook of lattice points, and signs.
//!
//! Only the codebook is read a lane at a time. An entry has a digit for each value, which takes a sign as its fourth
//! bit, and then becomes a byte through a table of 16.

use promptd_gguf::quant::codebook;

use super::{Block, BlockFormat, Code, DType, Simd, Sink, Zero, bits_at, scaled, unrolled};

static IQ2_XXS: [u32; 256] = interleaved(&codebook::IQ2_XXS);
static IQ2_XS: [u32; 512] = interleaved(&codebook::IQ2_XS);
static IQ2_S: [u32; 1024] = interleaved(&codebook::IQ2_S);
static IQ3_XXS: [u32; 256] = interleaved(&codebook::IQ3_XXS);
static IQ3_S: [u32; 512] = interleaved(&codebook::IQ3_S);

/// Moves each entry's first four digits to the low nibbles of its bytes, and any others to the high nibbles.
const fn interleaved<const N: usize>(entries: &[u32; N]) -> [u32; N] {
    let mut words = [0; N];
    let mut at = 0;
    while at < 8 * N {
        let (entry, digit) = (at / 8, at % 8);
        words[entry] |= (entries[entry] >> (4 * digit) & 15) << (digit % 4 * 8 + digit / 4 * 4);
        at += 1;
    }
    words
}

/// The bytes for a type's positive levels and then for its negative ones, biased by the largest.
struct Levels {
    table: [u8; 16],
    code: Code,
}

const IQ2_LEVELS: Levels = Levels::new(&codebook::IQ2_LEVELS);
const IQ3_XXS_LEVELS: Levels = Levels::new(&codebook::IQ3_XXS_LEVELS);
const IQ3_S_LEVELS: Levels = Levels::new(&codebook::IQ3_S_LEVELS);

impl Levels {
    const fn new(levels: &[i8]) -> Self {
        let bias = levels[levels.len() - 1];
        let mut table = [0; 16];
        let mut at = 0;
        while at < levels.len() {
            (table[at], table[8 + at]) = ((bias + levels[at]) as u8, (bias - levels[at]) as u8);
            at += 1;
        }
        Self { table, code: Code { bits: (2 * bias).ilog2() + 1, zero: Zero::At(bias as i32) } }
    }

    /// The bytes of a group's quad number `quad`. `signs` has a bit for each of the group's values.
    #[inline(always)]
    fn quad<S: Simd>(&self, s: S, digits: S::I, signs: S::I, quad: usize) -> S::I {
        s.lookup(&self.table, s.or(digits, s.spread_bits(signs, quad, 8)))
    }

    /// A group's bytes, from entries of eight digits.
    #[inline(always)]
    fn of_eights<S: Simd, const Q: usize>(&self, s: S, entries: &[S::I], signs: S::I) -> [S::I; Q] {
        let mut quads = [signs; Q];
        for (at, quad) in quads.iter_mut().enumerate() {
            *quad = self.quad(s, s.field(entries[at / 2], at as u32 % 2 * 4, 0, 15), signs, at);
        }
        quads
    }

    /// A group's bytes, from entries of four digits.
    #[inline(always)]
    fn of_fours<S: Simd>(&self, s: S, entries: [[S::I; 4]; 2], signs: S::I) -> [S::I; 8] {
        let mut quads = [signs; 8];
        for (at, quad) in quads.iter_mut().enumerate() {
            *quad = self.quad(s, entries[at / 4][at % 4], signs, at);
        }
        quads
    }
}

/// The entries for four indices. `low` has a byte of each. Any further bits lie side by side in `high`, from bit `from`.
#[inline(always)]
fn four_entries<S: Simd, const N: usize>(s: S, table: &[u32; N], low: S::I, high: S::I, from: usize) -> [S::I; 4] {
    let (mut even, mut odd) = (low, s.shift_right(low, 8));
    let bits = N.ilog2() - 8;
    if bits > 0 {
        let bytes = s.splat_int(0x00ff_00ff);
        let high = bits_at(s, high, from, 4 * bits);
        let high = s.or(high, s.shift_left(high, 16 - 2 * bits));
        let above = s.splat_int(0x0f00_0f00);
        even = s.or(s.and(even, bytes), s.and(s.shift_left(high, 8), above));
        odd = s.or(s.and(odd, bytes), s.and(s.shift_left(high, 8 - bits), above));
    }
    let ([a, c], [b, d]) = (s.entries(table, even), s.entries(table, odd));
    [a, b, c, d]
}

/// Takes `COUNT` fields of seven signs, which begin every `step` bits from bit `first`, to a byte each. The eighth sign
/// makes the number of negative ones even.
#[inline(always)]
fn even_signs<S: Simd, const COUNT: u32>(s: S, word: S::I, first: u32, step: u32) -> S::I {
    const PARITY: [u8; 16] = [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
    let mut signs = s.splat_int(0);
    for byte in 0..COUNT {
        let (from, to) = (first + step * byte, 8 * byte);
        let moved = if from > to { s.shift_right(word, from - to) } else { s.shift_left(word, to - from) };
        signs = s.or(signs, s.and(moved, s.splat_int(127 << to)));
    }
    s.or(signs, s.lookup(&PARITY, s.field(s.xor(signs, s.shift_right(signs, 4)), 0, 0, 15)))
}

/// `scale` times the odd number that the four bits at `from` stand for.
#[inline(always)]
fn odd_multiple<S: Simd>(s: S, scale: S::F, word: S::I, from: usize) -> S::F {
    scaled(s, scale, s.shift_left(bits_at(s, word, from, 4), 1), 1)
}

/// A half, and for each 32 values four indices and a word of 28 signs and a scale.
#[derive(Clone, Copy)]
pub struct Iq2Xxs;

impl BlockFormat<8> for Iq2Xxs {
    const DTYPE: DType = DType::IQ2_XXS;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        IQ2_LEVELS.code
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let scale = s.mul(block.half(0), s.splat(0.125));
        for pair in 0..4 {
            let words = block.quads(2 + 16 * pair);
            unrolled!(group in [0, 1] {
                let (indices, word) = (words[2 * group], words[2 * group + 1]);
                let entries = four_entries(s, &IQ2_XXS, indices, indices, 0);
                let quads = IQ2_LEVELS.of_eights(s, &entries, even_signs::<S, 4>(s, word, 0, 7));
                sink.group(quads, odd_multiple(s, scale, word, 28), s.splat(0.0));
            });
        }
    }
}

/// A half, 32 times a 9-bit index below seven signs, and 16 scales.
#[derive(Clone, Copy)]
pub struct Iq2Xs;

impl BlockFormat<4> for Iq2Xs {
    const DTYPE: DType = DType::IQ2_XS;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        IQ2_LEVELS.code
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 4>) {
        let scale = s.mul(block.half(0), s.splat(0.125));
        for part in 0..4 {
            let (words, scales) = (block.quads(2 + 16 * part), block.word(64 + 2 * part));
            unrolled!(group in [0, 1, 2, 3] {
                let signs = even_signs::<S, 2>(s, words[group], 9, 16);
                let quads = IQ2_LEVELS.of_eights(s, &s.entries(&IQ2_XS, words[group]), signs);
                sink.group(quads, odd_multiple(s, scale, scales, 16 + 4 * group), s.splat(0.0));
            });
        }
    }
}

/// A half, the low bytes of 32 indices, 256 signs, two high bits for each index, and 16 scales.
#[derive(Clone, Copy)]
pub struct Iq2S;

impl BlockFormat<4> for Iq2S {
    const DTYPE: DType = DType::IQ2_S;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        IQ2_LEVELS.code
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 4>) {
        let scale = s.mul(block.half(0), s.splat(0.125));
        for half in 0..2 {
            let (low, signs) = (block.quads(2 + 16 * half), block.quads(34 + 16 * half));
            let (high, scales) = (block.word(66 + 4 * half), block.word(74 + 4 * half));
            for pair in 0..4 {
                let entries = four_entries(s, &IQ2_S, low[pair], high, 8 * pair);
                unrolled!(group in [0, 1] {
                    let quads = IQ2_LEVELS.of_eights(s, &entries[2 * group..], s.shift_right(signs[pair], 16 * group as u32));
                    sink.group(quads, odd_multiple(s, scale, scales, 8 * pair + 4 * group), s.splat(0.0));
                });
            }
        }
    }
}

/// A half, 64 indices, and eight words like IQ2_XXS's.
#[derive(Clone, Copy)]
pub struct Iq3Xxs;

impl BlockFormat<8> for Iq3Xxs {
    const DTYPE: DType = DType::IQ3_XXS;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        IQ3_XXS_LEVELS.code
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let (scale, words) = (s.mul(block.half(0), s.splat(0.5)), block.eight_quads(66));
        for pair in 0..4 {
            let indices = block.quads(2 + 16 * pair);
            unrolled!(group in [0, 1] {
                let (first, second, word) = (indices[2 * group], indices[2 * group + 1], words[2 * pair + group]);
                let entries = [four_entries(s, &IQ3_XXS, first, first, 0), four_entries(s, &IQ3_XXS, second, second, 0)];
                let quads = IQ3_XXS_LEVELS.of_fours(s, entries, even_signs::<S, 4>(s, word, 0, 7));
                sink.group(quads, odd_multiple(s, scale, word, 28), s.splat(0.0));
            });
        }
    }
}

/// A half, the low bytes of 64 indices, a high bit for each, 256 signs, and eight scales.
#[derive(Clone, Copy)]
pub struct Iq3S;

impl BlockFormat<8> for Iq3S {
    const DTYPE: DType = DType::IQ3_S;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        IQ3_S_LEVELS.code
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let (scale, signs, scales) = (block.half(0), block.eight_quads(74), block.word(106));
        for pair in 0..4 {
            let (low, high) = (block.quads(2 + 16 * pair), block.word(66 + 2 * pair));
            unrolled!(group in [0, 1] {
                let first = four_entries(s, &IQ3_S, low[2 * group], high, 8 * group);
                let second = four_entries(s, &IQ3_S, low[2 * group + 1], high, 8 * group + 4);
                let quads = IQ3_S_LEVELS.of_fours(s, [first, second], signs[2 * pair + group]);
                sink.group(quads, odd_multiple(s, scale, scales, 8 * pair + 4 * group), s.splat(0.0));
            });
        }
    }
}
