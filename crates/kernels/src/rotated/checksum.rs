//! An ABFT checksum: an exact check of an integer matmul, for the price of one more row and one more column.
//!
//! Each output `n` has a coefficient `r[n]`. When a weight is packed, `s[k] = sum of r[n] * B[k][n]` is kept. A right
//! result then has `sum of r[n] * C[m][n] = sum of s[k] * A[m][k]` in every row, modulo a prime.
//!
//! A true result is under 2^27 in size and a false one under 2^31, so an error is smaller than the prime, and so is
//! every coefficient. One wrong element in a row therefore always shows. So does an exchange of two, as no two
//! coefficients are equal. Any other fault passes only by a chance of about one in four million for each row it
//! touches.
//!
//! The sums are plain loops, which the compiler turns into widening multiplies on every instruction set.

/// The largest prime whose residues, centred on zero, fit in an `i32`.
const PRIME: i64 = (1 << 32) - 5;

const COEFFICIENT_BITS: u32 = 22;

/// The most outputs that have distinct coefficients.
pub const MAX_OUTPUTS: usize = 1 << COEFFICIENT_BITS;

/// The most results in one call of [`of_results`], whatever their values, before its sum could overflow.
pub const MAX_RESULTS: usize = 256;

/// From 1 to [`MAX_OUTPUTS`]. Each step can be undone, so it is a shuffle.
#[inline(always)]
pub fn coefficient(output: usize) -> i32 {
    const MASK: u32 = (1 << COEFFICIENT_BITS) - 1;
    let mut x = (output as u32).wrapping_add(0x15_a4e3);
    for odd in [0x2c_1b3d, 0x29_7a2d] {
        x = x.wrapping_mul(odd) & MASK;
        x ^= x >> (COEFFICIENT_BITS / 2);
    }
    x.cast_signed() + 1
}

/// Equal for equal sums, and for those that differ by a multiple of the prime.
#[inline(always)]
pub fn residue(sum: i64) -> i32 {
    ((sum + PRIME / 2).rem_euclid(PRIME) - PRIME / 2) as i32
}

/// Adds one output's weights to the sums.
#[inline(always)]
pub fn add_weights(sums: &mut [i64], weights: &[i8], output: usize) {
    let coefficient = coefficient(output);
    for (sum, &weight) in sums.iter_mut().zip(weights) {
        *sum += i64::from(coefficient * i32::from(weight));
    }
}

/// What a row of results must add up to.
#[inline(always)]
pub fn expected(residues: &[i32], inputs: &[i32]) -> i32 {
    residue(dot(residues, inputs))
}

#[inline(always)]
pub fn of_results(coefficients: &[i32], results: &[i32]) -> i32 {
    residue(dot(coefficients, results))
}

#[inline(always)]
fn dot(a: &[i32], b: &[i32]) -> i64 {
    let mut sum = 0i64;
    for (&a, &b) in a.iter().zip(b) {
        sum = sum.wrapping_add(i64::from(a).wrapping_mul(b.into()));
    }
    sum
}
