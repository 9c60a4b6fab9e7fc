//! The i-quants of two and three bits: super-blocks of 256 values, as indices into a codebook of lattice points, and signs.
//!
//! Only the codebook is read a lane at a time. An entry has a nibble for each value, which takes in a sign, and then
//! becomes a byte through a table of 16.

use std::mem::MaybeUninit;

use promptd_gguf::quant::codebook;

use super::{Block, BlockFormat, Code, DType, Simd, Sink, Zero, bits_at, scaled, unrolled};

static IQ2_XXS: [u32; 256] = nibbles(&codebook::IQ2_XXS, &IQ2_NIBBLES);
static IQ2_XS: [u32; 512] = nibbles(&codebook::IQ2_XS, &IQ2_NIBBLES);
static IQ2_S: [u32; 1024] = nibbles(&codebook::IQ2_S, &IQ2_NIBBLES);
static IQ3_XXS: [u32; 256] = nibbles(&codebook::IQ3_XXS, &IQ3_NIBBLES);
static IQ3_S: [u32; 512] = nibbles(&codebook::IQ3_S, &IQ3_NIBBLES);

/// For each level, its nibble in each byte of a quad. In byte `b`, bit `b` is clear, and setting it gives a nibble that
/// stands for the negative level. So signs need only be masked, and not moved.
const IQ2_NIBBLES: [[u8; 4]; 3] = [[0, 0, 0, 0], [6, 5, 9, 5], [10, 12, 10, 3]];
/// Eight levels leave no such room, so their signs go to the top bit.
const IQ3_NIBBLES: [[u8; 4]; 8] = [[0; 4], [1; 4], [2; 4], [3; 4], [4; 4], [5; 4], [6; 4], [7; 4]];

const IQ2_LEVELS: Levels = Levels::new(&codebook::IQ2_LEVELS, &IQ2_NIBBLES, [1, 2, 4, 8]);
const IQ3_XXS_LEVELS: Levels = Levels::new(&codebook::IQ3_XXS_LEVELS, &IQ3_NIBBLES, [8; 4]);
const IQ3_S_LEVELS: Levels = Levels::new(&codebook::IQ3_S_LEVELS, &IQ3_NIBBLES, [8; 4]);

/// Puts each entry's first four values in the low nibbles of its bytes, and any others in the high nibbles.
const fn nibbles<const N: usize>(entries: &[u32; N], of_level: &[[u8; 4]]) -> [u32; N] {
    let mut words = [0; N];
    let mut at = 0;
    while at < 8 * N {
        let (entry, value) = (at / 8, at % 8);
        let level = entries[entry] >> (4 * value) & 15;
        words[entry] |= (of_level[level as usize][value % 4] as u32) << (value % 4 * 8 + value / 4 * 4);
        at += 1;
    }
    words
}

/// The byte for each nibble, biased by the largest level.
struct Levels {
    table: [u8; 16],
    code: Code,
}

impl Levels {
    /// `signs` has the bit that negates a nibble, for each byte of a quad.
    const fn new(levels: &[i8], nibbles: &[[u8; 4]], signs: [u8; 4]) -> Self {
        let bias = levels[levels.len() - 1];
        let mut table = [0; 16];
        let mut at = 0;
        while at < 4 * levels.len() {
            let (level, nibble) = (levels[at / 4], nibbles[at / 4][at % 4]);
            table[nibble as usize] = (bias + level) as u8;
            table[(nibble | signs[at % 4]) as usize] = (bias - level) as u8;
            at += 1;
        }
        Self { table, code: Code { bits: (2 * bias).ilog2() + 1, zero: Zero::At(bias as i32) } }
    }

    /// A group's bytes, from entries of eight values. Each comes with the number of its byte in `signs`.
    #[inline(always)]
    fn of_eights<S: Simd, const Q: usize>(&self, s: S, entries: &[(S::I, usize)], signs: S::I) -> [S::I; Q] {
        let own_bits = s.splat_int(0x8844_2211u32.cast_signed());
        let mut quads = [signs; Q];
        for (pair, &(entry, byte)) in quads.as_chunks_mut().0.iter_mut().zip(entries) {
            let signed = s.or(entry, s.and(s.repeat_byte(signs, byte), own_bits));
            *pair =
                [s.lookup(&self.table, s.field(signed, 0, 0, 15)), s.lookup(&self.table, s.field(signed, 4, 0, 15))];
        }
        quads
    }

    /// A group's bytes, from entries of four values. `signs` has a bit for each value.
    #[inline(always)]
    fn of_fours<S: Simd>(&self, s: S, entries: &[[S::I; 2]], signs: S::I) -> [S::I; 8] {
        let mut quads = [signs; 8];
        for (at, quad) in quads.iter_mut().enumerate() {
            *quad = s.lookup(&self.table, s.or(in_order(entries, at), s.spread_bits(signs, at, 8)));
        }
        quads
    }
}

/// Entry number `at` of those for some [`four_indices`].
#[inline(always)]
fn in_order<T: Copy>(entries: &[[T; 2]], at: usize) -> T {
    entries[at / 4 * 2 + at % 2][at / 2 % 2]
}

/// The first and third of four indices into a table of `N`, and then the others. `low` has a byte of each. Any further
/// bits lie side by side in `high`, from bit `from`.
#[inline(always)]
fn four_indices<S: Simd, const N: usize>(s: S, low: S::I, high: S::I, from: usize) -> [S::I; 2] {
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
    [even, odd]
}

/// Takes the four fields of seven signs at the start of `word` to a byte each, and adds the eighth.
#[inline(always)]
fn four_signs<S: Simd>(s: S, word: S::I) -> S::I {
    let mut signs = s.splat_int(0);
    for byte in 0..4 {
        signs = s.or(signs, s.and(s.shift_left(word, byte), s.splat_int(127 << (8 * byte))));
    }
    with_parity(s, signs)
}

/// Gives each byte of seven signs the eighth, which makes the number of negative ones even.
#[inline(always)]
fn with_parity<S: Simd>(s: S, signs: S::I) -> S::I {
    const PARITY: [u8; 16] = [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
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
    const HAS_CODEBOOK: bool = true;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        IQ2_LEVELS.code
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let (mut indices, mut words) = ([s.splat_int(0); 16], [s.splat_int(0); 8]);
        unrolled!(pair in [0, 1, 2, 3] {
            let quads = block.quads(2 + 16 * pair);
            unrolled!(half in [0, 1] {
                let (group, low) = (2 * pair + half, quads[2 * half]);
                indices.as_chunks_mut().0[group] = four_indices::<S, 256>(s, low, low, 0);
                words[group] = quads[2 * half + 1];
            });
        });
        let mut room = MaybeUninit::uninit();
        let (scale, entries) = (s.mul(block.half(0), s.splat(0.125)), s.entries(&IQ2_XXS, &indices, &mut room));
        for (&[[a, c], [b, d]], &word) in entries.as_chunks().0.iter().zip(&words) {
            let quads = IQ2_LEVELS.of_eights(s, &[(a, 0), (b, 1), (c, 2), (d, 3)], four_signs(s, word));
            sink.group(quads, odd_multiple(s, scale, word, 28), s.splat(0.0));
        }
    }
}

/// A half, 32 times a 9-bit index below seven signs, and 16 scales.
#[derive(Clone, Copy)]
pub struct Iq2Xs;

impl BlockFormat<4> for Iq2Xs {
    const DTYPE: DType = DType::IQ2_XS;
    const HAS_CODEBOOK: bool = true;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        IQ2_LEVELS.code
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 4>) {
        let mut words = [s.splat_int(0); 16];
        unrolled!(part in [0, 1, 2, 3] {
            words.as_chunks_mut().0[part] = block.quads(2 + 16 * part);
        });
        let mut room = MaybeUninit::uninit();
        let (scale, entries) = (s.mul(block.half(0), s.splat(0.125)), s.entries(&IQ2_XS, &words, &mut room));
        for half in 0..2 {
            let scales = block.word(66 + 4 * half);
            unrolled!(pair in [0, 1, 2, 3] {
                let first = 8 * half + 2 * pair;
                let even = s.and(s.shift_right(words[first], 9), s.splat_int(0x007f_007f));
                let signs = with_parity(s, s.or(even, s.and(s.shift_right(words[first + 1], 1), s.splat_int(0x7f00_7f00))));
                unrolled!(group in [0, 1] {
                    let [a, b] = entries[first + group];
                    let quads = IQ2_LEVELS.of_eights(s, &[(a, group), (b, 2 + group)], signs);
                    sink.group(quads, odd_multiple(s, scale, scales, 8 * pair + 4 * group), s.splat(0.0));
                });
            });
        }
    }
}

/// A half, the low bytes of 32 indices, 256 signs, two high bits for each index, and 16 scales.
#[derive(Clone, Copy)]
pub struct Iq2S;

impl BlockFormat<4> for Iq2S {
    const DTYPE: DType = DType::IQ2_S;
    const HAS_CODEBOOK: bool = true;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        IQ2_LEVELS.code
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 4>) {
        let mut indices = [s.splat_int(0); 16];
        unrolled!(half in [0, 1] {
            let (low, high) = (block.quads(2 + 16 * half), block.word(66 + 4 * half));
            unrolled!(pair in [0, 1, 2, 3] {
                indices.as_chunks_mut().0[4 * half + pair] = four_indices::<S, 1024>(s, low[pair], high, 8 * pair);
            });
        });
        let mut room = MaybeUninit::uninit();
        let (scale, entries) = (s.mul(block.half(0), s.splat(0.125)), s.entries(&IQ2_S, &indices, &mut room));
        for (half, entries) in entries.as_chunks::<8>().0.iter().enumerate() {
            let (signs, scales) = (block.quads(34 + 16 * half), block.word(74 + 4 * half));
            unrolled!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
                let (first, second) = (2 * group, 2 * group + 1);
                let entries = [(in_order(entries, first), first % 4), (in_order(entries, second), second % 4)];
                let quads = IQ2_LEVELS.of_eights(s, &entries, signs[group / 2]);
                sink.group(quads, odd_multiple(s, scale, scales, 4 * group), s.splat(0.0));
            });
        }
    }
}

/// A half, 64 indices, and eight words like IQ2_XXS's.
#[derive(Clone, Copy)]
pub struct Iq3Xxs;

impl BlockFormat<8> for Iq3Xxs {
    const DTYPE: DType = DType::IQ3_XXS;
    const HAS_CODEBOOK: bool = true;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        IQ3_XXS_LEVELS.code
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let mut indices = [s.splat_int(0); 32];
        unrolled!(part in [0, 1, 2, 3] {
            let low = block.quads(2 + 16 * part);
            unrolled!(at in [0, 1, 2, 3] {
                indices.as_chunks_mut().0[4 * part + at] = four_indices::<S, 256>(s, low[at], low[at], 0);
            });
        });
        let mut room = MaybeUninit::uninit();
        let (scale, entries) = (s.mul(block.half(0), s.splat(0.5)), s.entries(&IQ3_XXS, &indices, &mut room));
        for (entries, &word) in entries.as_chunks::<4>().0.iter().zip(&block.eight_quads(66)) {
            let quads = IQ3_XXS_LEVELS.of_fours(s, entries, four_signs(s, word));
            sink.group(quads, odd_multiple(s, scale, word, 28), s.splat(0.0));
        }
    }
}

/// A half, the low bytes of 64 indices, a high bit for each, 256 signs, and eight scales.
#[derive(Clone, Copy)]
pub struct Iq3S;

impl BlockFormat<8> for Iq3S {
    const DTYPE: DType = DType::IQ3_S;
    const HAS_CODEBOOK: bool = true;

    #[inline(always)]
    fn code<S: Simd>() -> Code {
        IQ3_S_LEVELS.code
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, block: Block<'_, S>, sink: &mut impl Sink<S, 8>) {
        let mut indices = [s.splat_int(0); 32];
        unrolled!(half in [0, 1] {
            let (low, high) = (block.eight_quads(2 + 32 * half), block.word(66 + 4 * half));
            unrolled!(at in [0, 1, 2, 3, 4, 5, 6, 7] {
                indices.as_chunks_mut().0[8 * half + at] = four_indices::<S, 512>(s, low[at], high, 4 * at);
            });
        });
        let mut room = MaybeUninit::uninit();
        let (scale, mut scales, entries) = (block.half(0), block.word(106), s.entries(&IQ3_S, &indices, &mut room));
        for (entries, &signs) in entries.as_chunks::<4>().0.iter().zip(&block.eight_quads(74)) {
            sink.group(IQ3_S_LEVELS.of_fours(s, entries, signs), odd_multiple(s, scale, scales, 0), s.splat(0.0));
            scales = s.shift_right(scales, 4);
        }
    }
}
