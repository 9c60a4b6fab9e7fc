//! Loops over rows of floats, in forms that the compiler turns into vector code.
//!
//! It may not reorder a float sum or maximum, so these keep one running value for each SIMD lane.

const LANES: usize = 16;

/// The greatest value that is a number, or minus infinity.
pub fn max(row: &[f32]) -> f32 {
    fold(row, f32::NEG_INFINITY, |max, value| if value > max { value } else { max })
}

pub fn sum(row: &[f32]) -> f32 {
    fold(row, 0.0, |sum, value| sum + value)
}

/// Whether any value is at least `floor`.
pub fn reaches(row: &[f32], floor: f32) -> bool {
    row.iter().fold(false, |found, &value| found | (value >= floor))
}

/// An unnormalised softmax: sets each weight to `exp((logit - max) / temperature)`, within five parts in a million.
/// Those below 2⁻⁶⁴ become 0.
pub fn weigh(logits: &[f32], max: f32, temperature: f32, weights: &mut [f32]) {
    /// Adding this rounds to a whole number, and leaves it in the low bits.
    const ROUND: f32 = 1.5 * (1 << 23) as f32;
    const LN_2: f32 = std::f32::consts::LN_2;
    let scale = std::f32::consts::LOG2_E / temperature;
    for (weight, &logit) in weights.iter_mut().zip(logits) {
        let exponent = (logit - max) * scale;
        let shifted = exponent + ROUND;
        let x = (exponent - (shifted - ROUND)) * LN_2;
        // Taylor's series, for an `x` of at most 0.35 either way.
        let fraction = 1.0 + x * (1.0 + x * (1.0 / 2.0 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0)))));
        let power = f32::from_bits(fraction.to_bits().wrapping_add(shifted.to_bits() << 23));
        *weight = if exponent >= -64.0 { power } else { 0.0 };
    }
}

#[inline(always)]
fn fold(row: &[f32], start: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (groups, rest) = row.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for group in groups {
        for (lane, &value) in lanes.iter_mut().zip(group) {
            *lane = combine(*lane, value);
        }
    }
    // Hidden from the optimiser, which would otherwise see the scalar use below and keep Arm's lanes scalar too.
    std::hint::black_box(&lanes).iter().chain(rest).fold(start, |result, &value| combine(result, value))
}
