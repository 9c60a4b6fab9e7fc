//! AltUp (alternating updates): a token has several residual streams, a layer works on the first, and the others are
//! predicted and corrected.
//!
//! A token's streams lie one after another in its row.

use super::Lease;
use super::simd::{Simd, dispatch};
use super::vector::{RmsNorm, dot, for_each_row, inverse_rms};

pub const STREAMS: usize = 4;

/// Keeps a projection that is all but zero from being blown up.
const LEAST_MEAN_SQUARE: f32 = 1e-5;

/// One layer's constants. The router gives a token a few numbers, and each factor of the mixing is linear in those.
pub struct AltUp {
    /// A row for each of those numbers, with the weight of the norm before it folded in.
    router: Vec<f32>,
    epsilon: f32,
    /// A row for each stream that is predicted and each that it is predicted from.
    prediction: Vec<f32>,
    /// A row for each stream.
    correction: Vec<f32>,
}

impl AltUp {
    pub fn new(norm: &RmsNorm, mut router: Vec<f32>, prediction: Vec<f32>, correction: Vec<f32>) -> Self {
        for (value, weight) in router.iter_mut().zip(norm.weight.iter().cycle()) {
            *value *= weight / norm.weight.len() as f32;
        }
        Self { router, epsilon: norm.epsilon, prediction, correction }
    }

    /// Replaces each stream by a prediction of what the layer will make of it.
    pub fn predict(&self, lease: &Lease<'_>, streams: &mut [f32]) {
        let isa = lease.isa();
        let width = self.router.len() / STREAMS;
        for_each_row(lease, streams, STREAMS * width, |_, row| {
            dispatch!(isa, |s| {
                let factors: [f32; STREAMS * STREAMS] = self.factors(s, &row[..width], &self.prediction);
                let (front, back) = row.split_at_mut(2 * width);
                let ((a, b), (c, d)) = (front.split_at_mut(width), back.split_at_mut(width));
                for (((a, b), c), d) in a.iter_mut().zip(b).zip(c).zip(d) {
                    let old = [*a, *b, *c, *d];
                    for (new, f) in [a, b, c, d].into_iter().zip(factors.as_chunks::<STREAMS>().0) {
                        *new += f[0] * old[0] + f[1] * old[1] + f[2] * old[2] + f[3] * old[3];
                    }
                }
            })
        });
    }

    /// Moves each stream by its share of how far the first one's prediction was from the layer's `results`.
    pub fn correct(&self, lease: &Lease<'_>, streams: &mut [f32], results: &[f32]) {
        let isa = lease.isa();
        let width = self.router.len() / STREAMS;
        for_each_row(lease, streams, STREAMS * width, |token, row| {
            dispatch!(isa, |s| {
                let result = &results[token * width..][..width];
                let factors: [f32; STREAMS] = self.factors(s, result, &self.correction);
                let (first, others) = row.split_at_mut(width);
                for (stream, factor) in others.chunks_exact_mut(width).zip(&factors[1..]) {
                    for ((value, result), predicted) in stream.iter_mut().zip(result).zip(&*first) {
                        *value += (result - predicted) * (factor + 1.0);
                    }
                }
                for (predicted, result) in first.iter_mut().zip(result) {
                    *predicted += (result - *predicted) * (factors[0] + 1.0);
                }
            })
        });
    }

    #[inline(always)]
    fn factors<S: Simd, const N: usize>(&self, s: S, stream: &[f32], rows: &[f32]) -> [f32; N] {
        let scale = inverse_rms(s, stream, self.epsilon);
        let mut routed = [0.0; STREAMS];
        for (routed, router) in routed.iter_mut().zip(self.router.chunks_exact(stream.len())) {
            *routed = (dot(s, router, stream) * scale).tanh();
        }
        std::array::from_fn(|index| rows[index * STREAMS..].iter().zip(routed).map(|(a, b)| a * b).sum())
    }
}

/// Sets the stream of that `number` to a token's row of `values`, scaled to the size of its first stream.
pub fn set_stream(lease: &Lease<'_>, streams: &mut [f32], number: usize, values: &[f32], width: usize) {
    let isa = lease.isa();
    for_each_row(lease, streams, STREAMS * width, |token, row| {
        dispatch!(isa, |s| {
            let first = &row[..width];
            let values = &values[token * width..][..width];
            let factor = (dot(s, first, first) / dot(s, values, values).max(LEAST_MEAN_SQUARE * width as f32)).sqrt();
            for (out, value) in row[number * width..].iter_mut().zip(values) {
                *out = value * factor;
            }
        })
    });
}
