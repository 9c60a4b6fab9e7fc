//! Dequantisation: blocks to floats, in plain scalar code. It defines each layout, and is the reference for the tuned
//! kernels.

use half::{bf16, f16};

use super::DType;
use super::codebook::{self, IQ2_LEVELS, IQ3_S_LEVELS, IQ3_XXS_LEVELS};

/// The values that the 4-bit codes of IQ4_NL and IQ4_XS stand for.
pub const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice the values of MXFP4's E2M1 codes, which makes them integers.
pub const MXFP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// Decodes whole blocks. It panics unless `bytes` holds exactly the values that `out` has room for.
pub fn dequantize(dtype: DType, bytes: &[u8], out: &mut [f32]) {
    assert!(out.len().is_multiple_of(dtype.block_len()) && bytes.len() == dtype.bytes(out.len()), "{dtype:?} size");
    match dtype {
        DType::F32 => scalars(bytes, out, f32::from_le_bytes),
        DType::F16 => scalars(bytes, out, |bits| f16::from_le_bytes(bits).to_f32()),
        DType::BF16 => scalars(bytes, out, |bits| bf16::from_le_bytes(bits).to_f32()),
        DType::Q8_0 => blocks(bytes, out, q8_0),
        DType::Q4_0 => blocks(bytes, out, q4_0),
        DType::Q4_1 => blocks(bytes, out, q4_1),
        DType::Q5_0 => blocks(bytes, out, q5_0),
        DType::Q5_1 => blocks(bytes, out, q5_1),
        DType::Q2_K => blocks(bytes, out, q2_k),
        DType::Q3_K => blocks(bytes, out, q3_k),
        DType::Q4_K => blocks(bytes, out, q4_k),
        DType::Q5_K => blocks(bytes, out, q5_k),
        DType::Q6_K => blocks(bytes, out, q6_k),
        DType::IQ2_XXS => blocks(bytes, out, iq2_xxs),
        DType::IQ2_XS => blocks(bytes, out, iq2_xs),
        DType::IQ2_S => blocks(bytes, out, iq2_s),
        DType::IQ3_XXS => blocks(bytes, out, iq3_xxs),
        DType::IQ3_S => blocks(bytes, out, iq3_s),
        DType::IQ4_NL => blocks(bytes, out, iq4_nl),
        DType::IQ4_XS => blocks(bytes, out, iq4_xs),
        DType::MXFP4 => blocks(bytes, out, mxfp4),
    }
}

fn scalars<const BYTES: usize>(bytes: &[u8], out: &mut [f32], decode: impl Fn([u8; BYTES]) -> f32) {
    for (value, bits) in out.iter_mut().zip(bytes.as_chunks().0) {
        *value = decode(*bits);
    }
}

fn blocks<const BYTES: usize, const LEN: usize>(bytes: &[u8], out: &mut [f32], decode: fn(&[u8; BYTES]) -> [f32; LEN]) {
    for (values, block) in out.as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0) {
        *values = decode(block);
    }
}

fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

/// Field `index` of an array of `bits`-wide fields.
///
/// Every layout packs them the same way, so that a shift and a mask unpack a vector: a run of `span` bytes holds the
/// first `span` fields in its lowest bits, the next `span` in the bits above, and so on.
fn field(bytes: &[u8], index: usize, bits: usize, span: usize) -> u8 {
    let (plane, lane) = (index / span, index % span);
    let planes_per_byte = 8 / bits;
    (bytes[plane / planes_per_byte * span + lane] >> (plane % planes_per_byte * bits)) & ((1 << bits) - 1)
}

fn centred(code: u8, zero: i16) -> f32 {
    f32::from(i16::from(code) - zero)
}

fn q8_0(block: &[u8; 34]) -> [f32; 32] {
    let (scale, codes) = (half(block), &block[2..]);
    std::array::from_fn(|i| scale * f32::from(codes[i].cast_signed()))
}

fn q4_0(block: &[u8; 18]) -> [f32; 32] {
    let (scale, codes) = (half(block), &block[2..]);
    std::array::from_fn(|i| scale * centred(field(codes, i, 4, 16), 8))
}

fn q4_1(block: &[u8; 20]) -> [f32; 32] {
    let (scale, min, codes) = (half(block), half(&block[2..]), &block[4..]);
    std::array::from_fn(|i| scale * f32::from(field(codes, i, 4, 16)) + min)
}

fn q5_0(block: &[u8; 22]) -> [f32; 32] {
    let (scale, high, low) = (half(block), &block[2..6], &block[6..]);
    std::array::from_fn(|i| scale * centred(field(high, i, 1, 1) << 4 | field(low, i, 4, 16), 16))
}

fn q5_1(block: &[u8; 24]) -> [f32; 32] {
    let (scale, min, high, low) = (half(block), half(&block[2..]), &block[4..8], &block[8..]);
    std::array::from_fn(|i| scale * f32::from(field(high, i, 1, 1) << 4 | field(low, i, 4, 16)) + min)
}

/// Sixteen groups of 16, each with a 4-bit scale and a 4-bit minimum.
fn q2_k(block: &[u8; 84]) -> [f32; 256] {
    let (groups, codes, scale, min) = (&block[..16], &block[16..80], half(&block[80..]), half(&block[82..]));
    std::array::from_fn(|i| {
        let group = groups[i / 16];
        scale * f32::from(group & 15) * f32::from(field(codes, i, 2, 32)) - min * f32::from(group >> 4)
    })
}

/// Sixteen groups of 16, each with a 6-bit scale.
fn q3_k(block: &[u8; 110]) -> [f32; 256] {
    let (high, low, groups, scale) = (&block[..32], &block[32..96], &block[96..108], half(&block[108..]));
    std::array::from_fn(|i| {
        let group = field(&groups[8..], i / 16, 2, 4) << 4 | field(groups, i / 16, 4, 8);
        scale * centred(group, 32) * centred(field(high, i, 1, 32) << 2 | field(low, i, 2, 32), 4)
    })
}

fn q4_k(block: &[u8; 144]) -> [f32; 256] {
    scaled_groups(block, |i| field(&block[16..], i, 4, 32))
}

fn q5_k(block: &[u8; 176]) -> [f32; 256] {
    let (high, low) = (&block[16..48], &block[48..]);
    scaled_groups(block, |i| field(high, i, 1, 32) << 4 | field(low, i, 4, 32))
}

/// Eight groups of 32, each with a 6-bit scale and a 6-bit minimum, as Q4_K and Q5_K have.
fn scaled_groups(block: &[u8], code: impl Fn(usize) -> u8) -> [f32; 256] {
    let (scale, min) = (half(block), half(&block[2..]));
    let (scales, mins, shared) = (&block[4..8], &block[8..12], &block[12..16]);
    std::array::from_fn(|i| {
        // The last four groups keep their top two bits above those of the first four.
        let (group_scale, group_min) = match (i / 128, i / 32 % 4) {
            (0, j) => (scales[j] & 63, mins[j] & 63),
            (_, j) => (scales[j] >> 6 << 4 | shared[j] & 15, mins[j] >> 6 << 4 | shared[j] >> 4),
        };
        scale * f32::from(group_scale) * f32::from(code(i)) - min * f32::from(group_min)
    })
}

/// Sixteen groups of 16, each with a signed 8-bit scale.
fn q6_k(block: &[u8; 210]) -> [f32; 256] {
    let (low, high, groups, scale) = (&block[..128], &block[128..192], &block[192..208], half(&block[208..]));
    std::array::from_fn(|i| {
        let code = field(high, i, 2, 32) << 4 | field(low, i, 4, 64);
        scale * f32::from(groups[i / 16].cast_signed()) * centred(code, 32)
    })
}

/// Value `index` of a codebook's `entry`, negated if the lowest bit of `signs` is set.
fn lattice_value(levels: &[i8], entry: u32, index: usize, signs: u32) -> f32 {
    let level = f32::from(levels[(entry >> (4 * index) & 15) as usize]);
    if signs & 1 == 0 { level } else { -level }
}

/// Eight signs from the lowest seven `bits`. An even number of them is negative.
fn even_signs(bits: u32) -> u32 {
    bits & 127 | ((bits & 127).count_ones() % 2) << 7
}

/// A 4-bit scale stands for an odd number.
fn odd(code: u8) -> f32 {
    f32::from(2 * code + 1)
}

fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

/// Eight groups of 32, each with four indices, and a word of four times seven signs and a scale.
fn iq2_xxs(block: &[u8; 66]) -> [f32; 256] {
    std::array::from_fn(|i| {
        let (group, run) = (&block[2 + i / 32 * 8..], i / 8 % 4);
        let (entry, signs) = (codebook::IQ2_XXS[usize::from(group[run])], even_signs(word(&group[4..]) >> (7 * run)));
        half(block) * odd(group[7] >> 4) / 8.0 * lattice_value(&IQ2_LEVELS, entry, i % 8, signs >> (i % 8))
    })
}

/// For each eight values a 9-bit index below seven signs, and then a scale for each 16.
fn iq2_xs(block: &[u8; 74]) -> [f32; 256] {
    std::array::from_fn(|i| {
        let run = word(&block[2 + i / 8 * 2..]);
        let (entry, signs) = (codebook::IQ2_XS[run as usize % 512], even_signs(run >> 9));
        let scale = half(block) * odd(field(&block[66..], i / 16, 4, 1)) / 8.0;
        scale * lattice_value(&IQ2_LEVELS, entry, i % 8, signs >> (i % 8))
    })
}

/// For each eight values a 10-bit index in two parts and eight signs, and a scale for each 16.
fn iq2_s(block: &[u8; 82]) -> [f32; 256] {
    let (low, signs, high, groups) = (&block[2..34], &block[34..66], &block[66..74], &block[74..]);
    std::array::from_fn(|i| {
        let entry = codebook::IQ2_S[usize::from(field(high, i / 8, 2, 1)) << 8 | usize::from(low[i / 8])];
        let scale = half(block) * odd(field(groups, i / 16, 4, 1)) / 8.0;
        scale * lattice_value(&IQ2_LEVELS, entry, i % 8, field(signs, i, 1, 1).into())
    })
}

/// An index for each four values, and then IQ2_XXS's word of signs and a scale for each 32.
fn iq3_xxs(block: &[u8; 98]) -> [f32; 256] {
    std::array::from_fn(|i| {
        let (entry, group) = (codebook::IQ3_XXS[usize::from(block[2 + i / 4])], &block[66 + i / 32 * 4..]);
        let signs = even_signs(word(group) >> (7 * (i / 8 % 4)));
        half(block) * odd(group[3] >> 4) / 2.0 * lattice_value(&IQ3_XXS_LEVELS, entry, i % 4, signs >> (i % 8))
    })
}

/// For each four values a 9-bit index in two parts, a sign for each value, and a scale for each 32.
fn iq3_s(block: &[u8; 110]) -> [f32; 256] {
    let (low, high, signs, groups) = (&block[2..66], &block[66..74], &block[74..106], &block[106..]);
    std::array::from_fn(|i| {
        let entry = codebook::IQ3_S[usize::from(field(high, i / 4, 1, 1)) << 8 | usize::from(low[i / 4])];
        let scale = half(block) * odd(field(groups, i / 32, 4, 1));
        scale * lattice_value(&IQ3_S_LEVELS, entry, i % 4, field(signs, i, 1, 1).into())
    })
}

fn level(levels: &[i8; 16], codes: &[u8], index: usize) -> f32 {
    f32::from(levels[usize::from(field(codes, index, 4, 16))])
}

fn iq4_nl(block: &[u8; 18]) -> [f32; 32] {
    let (scale, codes) = (half(block), &block[2..]);
    std::array::from_fn(|i| scale * level(&IQ4_LEVELS, codes, i))
}

/// Eight groups of 32, each with a 6-bit scale.
fn iq4_xs(block: &[u8; 136]) -> [f32; 256] {
    let (scale, high, low, codes) = (half(block), &block[2..4], &block[4..8], &block[8..]);
    std::array::from_fn(|i| {
        let group = field(high, i / 32, 2, 1) << 4 | field(low, i / 32, 4, 1);
        scale * centred(group, 32) * level(&IQ4_LEVELS, codes, i)
    })
}

/// The scale is a bare exponent with a bias of 127, and one more makes up for the doubled levels.
fn mxfp4(block: &[u8; 17]) -> [f32; 32] {
    let (scale, codes) = (2f64.powi(i32::from(block[0]) - 128) as f32, &block[1..]);
    std::array::from_fn(|i| scale * level(&MXFP4_LEVELS, codes, i))
}
