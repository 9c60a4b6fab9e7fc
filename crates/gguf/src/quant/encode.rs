//! Quantisation: floats to blocks, for the types that `import` writes. The rounding is ggml's, so both make the same
//! bytes.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::DType;

/// Appends `values` as whole blocks of F32, F16, Q8_0 or Q4_0. It panics on any other type.
pub fn quantize(dtype: DType, values: &[f32], out: &mut Vec<u8>) {
    assert!(values.len().is_multiple_of(dtype.block_len()), "{dtype:?} size");
    out.reserve(dtype.bytes(values.len()));
    match dtype {
        DType::F32 => out.extend(values.iter().flat_map(|value| value.to_le_bytes())),
        DType::F16 => halves(values, out),
        DType::Q8_0 => values.as_chunks().0.iter().for_each(|block| q8_0(block, out)),
        DType::Q4_0 => values.as_chunks().0.iter().for_each(|block| q4_0(block, out)),
        _ => panic!("{dtype:?} has no encoder"),
    }
}

/// Goes through a buffer because only the slice conversion uses the CPU's vector instructions.
fn halves(values: &[f32], out: &mut Vec<u8>) {
    let mut buffer = [f16::ZERO; 256];
    for chunk in values.chunks(buffer.len()) {
        let halves = &mut buffer[..chunk.len()];
        halves.convert_from_f32_slice(chunk);
        out.extend(halves.iter().flat_map(|half| half.to_le_bytes()));
    }
}

fn q8_0(block: &[f32; 32], out: &mut Vec<u8>) {
    let inverse = push_scale(largest_magnitude(block) / 127.0, out);
    // The same as `round`, which is a library call per value on baseline x86-64.
    let round = |value: f32| (value + 0.5f32.next_down().copysign(value)) as i8;
    out.extend(block.map(|value| round(value * inverse).cast_unsigned()));
}

/// The codes run from -8 to 7, so the scale's sign is chosen to put the largest value at -8.
fn q4_0(block: &[f32; 32], out: &mut Vec<u8>) {
    let magnitude = largest_magnitude(block);
    let largest = block.iter().copied().find(|value| value.abs() == magnitude).unwrap_or(0.0);
    q4_0_with_scale(block, largest / -8.0, out);
}

/// Appends blocks of Q4_0 for `values` that are known to be multiples of these `scales`.
pub fn quantize_with_scales(values: &[f32], scales: &[f32], out: &mut Vec<u8>) {
    values.as_chunks().0.iter().zip(scales).for_each(|(block, &scale)| q4_0_with_scale(block, scale, out));
}

fn q4_0_with_scale(block: &[f32; 32], scale: f32, out: &mut Vec<u8>) {
    let inverse = push_scale(scale, out);
    let codes = block.map(|value| ((value * inverse + 8.5) as u8).min(15));
    out.extend((0..16).map(|i| codes[i] | codes[i + 16] << 4));
}

/// It is not finite if any value is not. Bit patterns order as the magnitudes do, and comparing them vectorises.
#[inline(always)]
pub fn largest_magnitude(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)))
}

/// Appends a block's scale, and returns the factor that turns its values into codes.
fn push_scale(scale: f32, out: &mut Vec<u8>) -> f32 {
    out.extend(f16::from_f32(scale).to_le_bytes());
    if scale == 0.0 { 0.0 } else { scale.recip() }
}
