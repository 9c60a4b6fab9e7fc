//! The operands of an integer product, and the arithmetic that turns it back into floats.
//!
//! A group is the run of `4 * Q` values that share a scale: 32 in most formats, 16 in some.

use bytemuck::{Pod, Zeroable};

use super::Simd;

/// Vectors of weight rows in a prefill tile.
pub const TILE_VECTORS: usize = 2;
/// Tokens in a prefill tile.
pub const TILE_TOKENS: usize = 4;

/// The running results of a tile, by token and vector.
pub type Sums<S> = [[<S as Simd>::F; TILE_VECTORS]; TILE_TOKENS];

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
    /// What the weights' zero point adds to the product, which depends on the inputs alone. For [`Zero::At`] it is
    /// that amount; for [`Zero::Min`] it is the sum of the bytes, as the bits of a float.
    pub correction: i32,
}

// SAFETY: every field is plain data of four-byte alignment, so there is no padding.
unsafe impl<const Q: usize> Zeroable for Group<Q> {}
// SAFETY: as above.
unsafe impl<const Q: usize> Pod for Group<Q> {}

/// One group of the weights of a tile, unpacked to a byte each.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PanelGroup<S: Simd, const Q: usize> {
    pub quads: [[S::I; TILE_VECTORS]; Q],
    pub scale: [S::F; TILE_VECTORS],
    pub min: [S::F; TILE_VECTORS],
    /// Left to [`Simd::finish_panel_group`].
    pub spare: [S::F; TILE_VECTORS],
}

// SAFETY: every field is made of plain vectors of one size and alignment, so there is no padding.
unsafe impl<S: Simd, const Q: usize> Zeroable for PanelGroup<S, Q> {}
// SAFETY: as above.
unsafe impl<S: Simd, const Q: usize> Pod for PanelGroup<S, Q> {}

impl<const Q: usize> Group<Q> {
    /// The integer that this group's dot product starts from.
    #[inline(always)]
    pub fn start(&self, code: Code) -> i32 {
        match code.zero {
            Zero::At(0) | Zero::Min => 0,
            Zero::At(_) => self.correction,
        }
    }

    /// Adds this group's share to `sum`. Every kernel rounds in this order, which is why they agree to the bit.
    #[inline(always)]
    pub fn accumulate<S: Simd>(&self, s: S, dot: S::I, scale: S::F, min: S::F, code: Code, sum: S::F) -> S::F {
        self.add_scaled(s, s.mul(s.to_float(dot), scale), min, code, sum)
    }

    /// The rest of [`Group::accumulate`], for a dot product that already has the weights' scale.
    #[inline(always)]
    pub fn add_scaled<S: Simd>(&self, s: S, mut product: S::F, min: S::F, code: Code, sum: S::F) -> S::F {
        if code.zero == Zero::Min {
            product = s.scale_add(min, f32::from_bits(self.correction as u32), product);
        }
        s.scale_add(product, self.scale, sum)
    }
}

/// The tile loop for instruction sets that have none of their own.
#[inline(always)]
pub fn tile<S: Simd, const Q: usize>(
    s: S,
    panel: &[PanelGroup<S, Q>],
    tokens: &[[Group<Q>; TILE_TOKENS]],
    code: Code,
    sums: &mut Sums<S>,
) {
    let mut running = *sums;
    for (weights, tokens) in panel.iter().zip(tokens) {
        let dots = s.dot(&weights.quads, tokens, code);
        for t in 0..TILE_TOKENS {
            for v in 0..TILE_VECTORS {
                running[t][v] =
                    tokens[t].accumulate(s, dots[t][v], weights.scale[v], weights.min[v], code, running[t][v]);
            }
        }
    }
    *sums = running;
}

/// For [`Simd::spread_bits`]: the byte shuffle that fills each lane with the byte holding the bits of `quad`, and
/// the mask that then picks one of them per byte.
#[inline(always)]
pub fn bit_spreader(quad: usize) -> ([u32; 4], i32) {
    let byte = 0x0101_0101 * (quad as u32 / 2);
    ([byte, byte + 0x0404_0404, byte + 0x0808_0808, byte + 0x0c0c_0c0c], 0x0804_0201 << (4 * (quad % 2)))
}
