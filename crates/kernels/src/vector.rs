//! Arithmetic on rows of floats: RMSNorm, LayerNorm, SiLU, GELU and soft-capping.

use std::f32::consts::{FRAC_2_PI, LOG2_E};

use super::Lease;
use super::simd::{MAX_LANES, Simd, dispatch};

/// Floats in one task of a pass over a whole batch. A single token's row stays on the calling thread.
const TASK_LEN: usize = 16 << 10;

/// The non-linearity on a gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Silu,
    /// In its approximation by tanh, as models are trained with it.
    Gelu,
    /// By the error function, which is approximated to within 2e-7.
    ExactGelu,
    Sigmoid,
}

impl Activation {
    #[inline(always)]
    pub fn apply<S: Simd>(self, s: S, x: S::F) -> S::F {
        let (numerator, slope) = match self {
            Self::Silu => (x, s.splat(-1.0)),
            // Half of 1 + tanh(y) is the sigmoid of 2y.
            Self::Gelu => {
                let slope = -2.0 * FRAC_2_PI.sqrt();
                (x, s.scale_add(s.mul(x, x), slope * 0.044_715, s.splat(slope)))
            }
            Self::ExactGelu => return s.sub(s.max(s.splat(0.0), x), s.mul(s.abs(x), normal_tail(s, s.abs(x)))),
            Self::Sigmoid => (s.splat(1.0), s.splat(-1.0)),
        };
        s.div(numerator, s.add(s.splat(1.0), exp(s, s.mul(x, slope))))
    }
}

pub fn sigmoid(x: f32) -> f32 {
    (1.0 + (-x).exp()).recip()
}

/// What logits exceed their log-probabilities by, in double precision, for measuring a model.
pub fn log_sum_exp(logits: &[f32]) -> f64 {
    let top = f64::from(logits.iter().copied().fold(f32::MIN, f32::max));
    top + logits.iter().map(|&logit| (f64::from(logit) - top).exp()).sum::<f64>().ln()
}

/// The chance that a normal variable exceeds `x`, which is not negative, by Hastings' rational approximation.
#[inline(always)]
fn normal_tail<S: Simd>(s: S, x: S::F) -> S::F {
    let t = s.div(s.splat(1.0), s.scale_add(x, 0.231_641_9, s.splat(1.0)));
    let mut series = s.splat(0.0);
    for coefficient in [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8] {
        series = s.mul(s.add(series, s.splat(coefficient)), t);
    }
    s.mul(series, exp(s, s.mul(s.mul(x, x), s.splat(-0.5))))
}

/// `e` to the power `x`, within two units of the last place. Exactly 0 below -88, and capped at `x` = 88.
#[inline(always)]
pub fn exp<S: Simd>(s: S, x: S::F) -> S::F {
    // ln 2 in two parts, the first so short that its product with the exponent is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let x = s.min(s.splat(88.0), s.max(s.splat(-88.0), x));
    let twos = s.round(s.mul(x, s.splat(LOG2_E)));
    let whole = s.to_float(twos);
    let rest = s.mul_add(whole, s.splat(-LN_2_LOW), s.mul_add(whole, s.splat(-LN_2_HIGH), x));
    let mut series = s.splat(1.0 / 5040.0);
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = s.mul_add(series, rest, s.splat(1.0 / factorial));
    }
    // An exponent of -127 has the bits of 0.0.
    s.mul(series, s.from_bits(s.shift_left(s.add_int(twos, s.splat_int(127)), 23)))
}

/// Loads up to a vector of values, with zeros after them.
#[inline(always)]
fn load_padded<S: Simd>(s: S, values: &[f32]) -> S::F {
    let mut padded = [0.0; MAX_LANES];
    padded[..values.len()].copy_from_slice(values);
    s.load(&padded)
}

/// `out[i] = op(a[i], b[i])`, for slices of one length.
#[inline(always)]
pub fn zip_into<S: Simd>(s: S, a: &[f32], b: &[f32], out: &mut [f32], op: impl Fn(S::F, S::F) -> S::F) {
    let whole = out.len() - out.len() % S::LANES;
    let (body, tail) = out.split_at_mut(whole);
    for ((out, a), b) in body.chunks_exact_mut(S::LANES).zip(a.chunks_exact(S::LANES)).zip(b.chunks_exact(S::LANES)) {
        s.store(op(s.load(a), s.load(b)), out);
    }
    if !tail.is_empty() {
        let mut padded = [0.0; MAX_LANES];
        s.store(op(load_padded(s, &a[whole..]), load_padded(s, &b[whole..])), &mut padded);
        tail.copy_from_slice(&padded[..tail.len()]);
    }
}

/// `values[i] = op(values[i])`.
#[inline(always)]
pub fn map<S: Simd>(s: S, values: &mut [f32], op: impl Fn(S::F) -> S::F) {
    let mut vectors = values.chunks_exact_mut(S::LANES);
    for values in &mut vectors {
        s.store(op(s.load(values)), values);
    }
    let tail = vectors.into_remainder();
    let mut padded = [0.0; MAX_LANES];
    if !tail.is_empty() {
        s.store(op(load_padded(s, tail)), &mut padded);
        tail.copy_from_slice(&padded[..tail.len()]);
    }
}

#[inline(always)]
fn sum<S: Simd>(s: S, values: &[f32]) -> f32 {
    let vectors = values.chunks_exact(S::LANES);
    let mut sum = load_padded(s, vectors.remainder());
    for values in vectors {
        sum = s.add(sum, s.load(values));
    }
    s.reduce_sum(sum)
}

/// For slices of one length.
#[inline(always)]
pub fn dot<S: Simd>(s: S, a: &[f32], b: &[f32]) -> f32 {
    let (a, b) = (a.chunks_exact(S::LANES), b.chunks_exact(S::LANES));
    let mut sum = s.mul(load_padded(s, a.remainder()), load_padded(s, b.remainder()));
    for (a, b) in a.zip(b) {
        sum = s.mul_add(s.load(a), s.load(b), sum);
    }
    s.reduce_sum(sum)
}

/// The factor that gives `row` a root mean square of 1.
#[inline(always)]
pub fn inverse_rms<S: Simd>(s: S, row: &[f32], epsilon: f32) -> f32 {
    (dot(s, row, row) / row.len() as f32 + epsilon).sqrt().recip()
}

/// RMSNorm, with a learned weight for each value.
#[derive(Clone, Debug)]
pub struct RmsNorm {
    pub weight: Vec<f32>,
    pub epsilon: f32,
}

impl RmsNorm {
    /// Normalises each run of `weight.len()` values on its own.
    #[inline(always)]
    pub fn apply<S: Simd>(&self, s: S, values: &mut [f32]) {
        for row in values.chunks_exact_mut(self.weight.len()) {
            let factor = inverse_rms(s, row, self.epsilon);
            for (value, weight) in row.iter_mut().zip(&self.weight) {
                *value = *value * factor * weight;
            }
        }
    }
}

/// Brings a row to a mean of 0 and a deviation of 1, and then applies a learned weight and bias to each value.
pub struct LayerNorm {
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
    pub epsilon: f32,
}

impl LayerNorm {
    /// Takes each run of `weight.len()` values on its own.
    #[inline(always)]
    pub fn apply<S: Simd>(&self, s: S, values: &[f32], out: &mut [f32]) {
        let len = self.weight.len();
        for (values, out) in values.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
            let mean = sum(s, values) / len as f32;
            for (out, value) in out.iter_mut().zip(values) {
                *out = value - mean;
            }
            let factor = inverse_rms(s, out, self.epsilon);
            for ((out, weight), bias) in out.iter_mut().zip(&self.weight).zip(&self.bias) {
                *out = *out * factor * weight + bias;
            }
        }
    }
}

/// `sum[i] += addend[i]`.
#[inline(always)]
pub fn add(sum: &mut [f32], addend: &[f32]) {
    for (sum, addend) in sum.iter_mut().zip(addend) {
        *sum += addend;
    }
}

/// Calls `op` on the pool with the index and the values of each row of `width`.
pub fn for_each_row(lease: &Lease<'_>, rows: &mut [f32], width: usize, op: impl Fn(usize, &mut [f32]) + Sync) {
    let per_task = TASK_LEN.div_ceil(width);
    lease.for_each_chunk(rows, per_task * width, |task, rows, _| {
        for (index, row) in rows.chunks_exact_mut(width).enumerate() {
            op(task * per_task + index, row);
        }
    });
}

/// Adds a batch of results into the residual stream.
pub fn add_batch(lease: &Lease<'_>, sum: &mut [f32], addend: &[f32]) {
    let isa = lease.isa();
    lease.for_each_chunk(sum, TASK_LEN, |task, sum, _| dispatch!(isa, |_s| add(sum, &addend[task * TASK_LEN..])));
}

/// Adds a row of `addend`, and `bias`, to each row of `sum`.
pub fn add_biased(lease: &Lease<'_>, sum: &mut [f32], addend: &[f32], bias: &[f32]) {
    let isa = lease.isa();
    for_each_row(lease, sum, bias.len(), |index, sum| {
        dispatch!(isa, |_s| {
            for ((sum, value), bias) in sum.iter_mut().zip(&addend[index * bias.len()..]).zip(bias) {
                *sum += value + bias;
            }
        })
    });
}

/// Puts each of `rows` through `norm`, and writes the mean of as many at a time as it takes to fill `out`.
pub fn mean_layer_norm(lease: &Lease<'_>, rows: &[f32], norm: &LayerNorm, out: &mut [f32]) {
    let isa = lease.isa();
    let width = norm.weight.len();
    let count = rows.len() / out.len();
    lease.for_each_chunk(out, width, |index, out, scratch| {
        dispatch!(isa, |s| {
            let normed = &mut scratch[..count * width];
            norm.apply(s, &rows[index * count * width..], normed);
            out.fill(0.0);
            normed.chunks_exact(width).for_each(|row| add(out, row));
            out.iter_mut().for_each(|value| *value /= count as f32);
        })
    });
}

/// Post-norm: each of `rows` becomes the LayerNorm of itself plus a row of `addend`, and `bias`. Either may be empty.
pub fn add_layer_norm(lease: &Lease<'_>, rows: &mut [f32], addend: &[f32], bias: &[f32], norm: &LayerNorm) {
    let isa = lease.isa();
    let width = norm.weight.len();
    let task_len = TASK_LEN.next_multiple_of(width);
    lease.for_each_chunk(rows, task_len, |task, rows, scratch| {
        dispatch!(isa, |s| {
            let sum = &mut scratch[..width];
            for (index, row) in rows.chunks_exact_mut(width).enumerate() {
                sum.copy_from_slice(row);
                add(sum, addend.get(task * task_len + index * width..).unwrap_or_default());
                add(sum, bias);
                norm.apply(s, sum, row);
            }
        })
    });
}

pub fn rms_norm(lease: &Lease<'_>, rows: &mut [f32], norm: &RmsNorm) {
    let isa = lease.isa();
    for_each_row(lease, rows, norm.weight.len(), |_, row| dispatch!(isa, |s| norm.apply(s, row)));
}

/// Adds the RMSNorm of each row of `addend` to that row of `sum`.
pub fn add_rms_norm(lease: &Lease<'_>, sum: &mut [f32], addend: &[f32], norm: &RmsNorm) {
    let isa = lease.isa();
    let width = norm.weight.len();
    for_each_row(lease, sum, width, |index, sum| {
        dispatch!(isa, |s| {
            let addend = &addend[index * width..][..width];
            let factor = inverse_rms(s, addend, norm.epsilon);
            for ((sum, value), weight) in sum.iter_mut().zip(addend).zip(&norm.weight) {
                *sum += value * factor * weight;
            }
        })
    });
}

/// Activation sparsity: leaves of each value only what it has above its row's mean and that many standard `deviations`.
pub fn gaussian_topk(lease: &Lease<'_>, rows: &mut [f32], width: usize, deviations: f32) {
    let isa = lease.isa();
    for_each_row(lease, rows, width, |_, row| {
        dispatch!(isa, |s| {
            let mean = sum(s, row) / width as f32;
            row.iter_mut().for_each(|value| *value -= mean);
            let cut = s.splat(deviations * (dot(s, row, row) / width as f32).sqrt());
            map(
                s,
                row,
                #[inline(always)]
                |x| s.max(s.splat(0.0), s.sub(x, cut)),
            );
        })
    });
}

/// Logit soft-capping: `cap * tanh(value / cap)`.
pub fn soft_cap(lease: &Lease<'_>, values: &mut [f32], cap: f32) {
    let isa = lease.isa();
    lease.for_each_chunk(values, TASK_LEN, |_, values, _| {
        dispatch!(isa, |s| map(
            s,
            values,
            #[inline(always)]
            |x| s.scale_add(Activation::Sigmoid.apply(s, s.mul(x, s.splat(2.0 / cap))), 2.0 * cap, s.splat(-cap)),
        ))
    });
}

/// Whether no value is NaN or infinite.
pub fn all_finite(values: &[f32]) -> bool {
    // Without an early exit the loop vectorises.
    values.iter().fold(true, |finite, value| finite & value.is_finite())
}

#[cfg(test)]
mod tests {
    use super::super::simd::Isa;
    use super::*;

    #[test]
    fn exp_is_accurate_over_its_range_and_zero_below_it() {
        let inputs: Vec<f32> =
            (-8700..8800).map(|i| i as f32 / 100.0).chain([-88.0, -1e30, f32::NEG_INFINITY]).collect();
        for isa in Isa::available() {
            let mut results = vec![f32::NAN; inputs.len()];
            let inputs = &inputs;
            let out = &mut results;
            dispatch!(isa, |s| zip_into(s, inputs, inputs, out, |x, _| exp(s, x)));
            for (x, got) in inputs.iter().zip(results) {
                let exact = if *x <= -88.0 { 0.0 } else { f64::from(*x).exp() };
                assert!((f64::from(got) - exact).abs() <= 2.0 * f64::from(f32::EPSILON) * exact, "{isa:?} at {x}");
            }
        }
    }

    #[test]
    fn activations_match_their_definitions_however_large_the_input() {
        let inputs: Vec<f32> = (-200..200).map(|i| i as f32 / 10.0).chain([-1e25, -7e4, 7e4, 1e25]).collect();
        let gelu = |x: f64| 0.5 * x * (1.0 + (f64::from(FRAC_2_PI).sqrt() * (x + 0.044_715 * x.powi(3))).tanh());
        // The normal density, summed in steps so fine that the midpoint rule is exact enough.
        let area = |x: f64| (0..4000).map(move |i| (-0.5 * (x * (f64::from(i) + 0.5) / 4e3).powi(2)).exp() * x / 4e3);
        let below = |x: f64| 0.5 + area(x.clamp(-8.0, 8.0)).sum::<f64>() / std::f64::consts::TAU.sqrt();
        let cases: [(_, &dyn Fn(f64) -> f64); 4] = [
            (Activation::ExactGelu, &|x| if x < -8.0 { 0.0 } else { x * below(x) }),
            (Activation::Silu, &|x| x / (1.0 + (-x).exp())),
            (Activation::Gelu, &gelu),
            (Activation::Sigmoid, &|x| 1.0 / (1.0 + (-x).exp())),
        ];
        for isa in Isa::available() {
            for (activation, exact) in cases {
                let mut results = inputs.clone();
                let out = &mut results;
                dispatch!(isa, |s| map(s, out, |x| activation.apply(s, x)));
                for (x, got) in inputs.iter().zip(results) {
                    let exact = exact(f64::from(*x));
                    let tolerance = 4.0 * f64::from(f32::EPSILON) * exact.abs().max(1.0);
                    assert!((f64::from(got) - exact).abs() <= tolerance, "{isa:?} {activation:?} at {x}");
                }
            }
        }
    }

    #[test]
    fn a_nan_or_an_infinity_anywhere_is_found() {
        assert!(all_finite(&[f32::MAX; 37]));
        for (at, bad) in [(0, f32::NAN), (20, f32::INFINITY), (36, f32::NEG_INFINITY)] {
            let mut values = [1.0; 37];
            values[at] = bad;
            assert!(!all_finite(&values));
        }
    }
}
