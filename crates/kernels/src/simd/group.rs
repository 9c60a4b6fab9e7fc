//! The operands of an integer dot product, and the arithmetic that turns it back into floats.
//!
//! A group is the run of `4 * Q` values that share a scale: 32 in most formats, 16 in some.

use bytemuck::{Pod, Zeroable};

use super::Simd;

/// Tokens in a prefill tile.
pub const TILE_TOKENS: usize = 4;

/// 1.5 * 2^23. An integer of less than 2^22 that is added to its bits is added to its value as well. Every dot product
/// starts from those bits, and so ends as a float with no conversion.
pub const MAGIC: f32 = 12_582_912.0;
const MAGIC_BITS: i32 = MAGIC.to_bits().cast_signed();

/// The running results of a tile, by token and vector.
pub type Sums<S, const V: usize> = [[<S as Simd>::F; V]; TILE_TOKENS];

/// What the bytes unpacked from a weight format mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    /// The width of the largest byte.
    pub bits: u32,
    pub zero: Zero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zero {
    /// A weight is `scale * (byte - this)`.
    At(i32),
    /// A weight is `scale * byte + min`.
    Min,
}

/// One token's quantised inputs to one group.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Group<const Q: usize> {
    pub quads: [i32; Q],
    pub scale: f32,
    /// What the weights' zero point adds to the dot product, which depends on the inputs alone. For [`Zero::At`] it is
    /// that amount, on top of [`MAGIC`]; for [`Zero::Min`] it is the sum of the bytes, as the bits of a float.
    correction: i32,
}

// SAFETY: every field is plain data of four-byte alignment, so there is no padding.
unsafe impl<const Q: usize> Zeroable for Group<Q> {}
// SAFETY: as above.
unsafe impl<const Q: usize> Pod for Group<Q> {}

/// One group of the weights of a tile of `V` vectors of rows, unpacked to a byte each.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PanelGroup<S: Simd, const V: usize, const Q: usize> {
    pub quads: [[S::I; V]; Q],
    pub scale: [S::F; V],
    pub min: [S::F; V],
    /// See [`Simd::offset`].
    pub offset: [S::F; V],
}

// SAFETY: every field is made of plain vectors of one size and alignment, so there is no padding.
unsafe impl<S: Simd, const V: usize, const Q: usize> Zeroable for PanelGroup<S, V, Q> {}
// SAFETY: as above.
unsafe impl<S: Simd, const V: usize, const Q: usize> Pod for PanelGroup<S, V, Q> {}

impl<const Q: usize> Group<Q> {
    /// `sum` is that of the bytes.
    #[inline(always)]
    pub fn set_sum(&mut self, sum: f32, zero: Zero) {
        self.correction = match zero {
            Zero::At(zero) => MAGIC_BITS.wrapping_sub((sum as i32).wrapping_mul(zero)),
            Zero::Min => sum.to_bits().cast_signed(),
        };
    }

    /// The integer that this group's dot product starts from.
    #[inline(always)]
    pub fn start(&self, code: Code) -> i32 {
        match code.zero {
            Zero::At(0) | Zero::Min => MAGIC_BITS,
            Zero::At(_) => self.correction,
        }
    }

    /// The sum of the bytes, for [`Zero::Min`].
    #[inline(always)]
    pub fn sum(&self) -> f32 {
        f32::from_bits(self.correction as u32)
    }

    /// Adds this group's share to `sum`, given the result of [`Simd::scale_dot`]. Every kernel rounds in this order,
    /// which is why they agree to the bit.
    #[inline(always)]
    pub fn accumulate<S: Simd>(&self, s: S, mut product: S::F, min: S::F, code: Code, sum: S::F) -> S::F {
        if code.zero == Zero::Min {
            product = s.scale_add(min, self.sum(), product);
        }
        s.scale_add(product, self.scale, sum)
    }
}

/// The tile loop for instruction sets that have none of their own.
#[inline(always)]
pub fn tile<S: Simd, const V: usize, const Q: usize>(
    s: S,
    panel: &[PanelGroup<S, V, Q>],
    tokens: &[[Group<Q>; TILE_TOKENS]],
    code: Code,
    sums: &mut Sums<S, V>,
) {
    let mut running = *sums;
    for (weights, tokens) in panel.iter().zip(tokens) {
        let dots = s.dot(&weights.quads, tokens, code);
        for t in 0..TILE_TOKENS {
            for v in 0..V {
                let product = s.scale_dot(dots[t][v], weights.scale[v], weights.offset[v]);
                running[t][v] = tokens[t].accumulate(s, product, weights.min[v], code, running[t][v]);
            }
        }
    }
    *sums = running;
}

/// The shuffle of 16 bytes for [`Simd::repeat_byte`].
#[inline(always)]
pub fn byte_repeater(byte: usize) -> [u32; 4] {
    let first = 0x0101_0101 * byte as u32;
    [first, first + 0x0404_0404, first + 0x0808_0808, first + 0x0c0c_0c0c]
}

/// For [`Simd::spread_bits`]: picks one of the bits of `quad` from each copy of the byte that holds them.
#[inline(always)]
pub fn bit_picker(quad: usize) -> i32 {
    0x0804_0201 << (4 * (quad % 2))
}
