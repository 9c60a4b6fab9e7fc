//! The gated delta rule of Gated DeltaNet: linear attention whose state is one matrix for each head, whatever the
//! length.
//!
//! For each token the matrix decays, is corrected so that the token's key recalls its value, and is then read with the
//! query. Its columns never meet, so a strip of them goes through all the tokens while it stays in the L1 cache.
#![allow(unsafe_code, reason = "tasks write different columns of the same output rows")]

use super::Lease;
use super::pool::Columns;
use super::simd::{Simd, dispatch};
use super::vector::{Activation, dot, for_each_row, map, sigmoid};

/// The columns of a strip. A head's values are a whole number of them.
pub const STRIP: usize = 32;

/// The vectors of a strip's row at the narrowest.
const MOST_VECTORS: usize = STRIP / 4;

/// A layer's constants.
///
/// Its state is the matrices, strip by strip, and then the channels of the last tokens that the convolution needs.
/// A token's row is its channels (all queries, all keys, all values), each head's rate of correction (beta), and each
/// head's time step (dt).
pub struct DeltaRule {
    pub key_heads: usize,
    /// Head `h` has the query and key of number `h % key_heads`.
    pub heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    /// A row of all channels for each token that the convolution sees, the oldest first.
    pub taps: Vec<f32>,
    pub step_bias: Vec<f32>,
    /// The logarithm of each head's decay over a step of 1.
    pub log_decay: Vec<f32>,
    pub epsilon: f32,
}

/// Rows of tokens, `stride` apart.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub values: &'a [f32],
    pub stride: usize,
}

impl DeltaRule {
    pub fn channels(&self) -> usize {
        2 * self.key_heads * self.key_width + self.heads * self.value_width
    }

    pub fn row_len(&self) -> usize {
        self.channels() + 2 * self.heads
    }

    pub fn state_len(&self) -> usize {
        self.matrices_len() + self.taps.len() - self.channels()
    }

    /// Takes `state`, or else a copy of `before`, through the tokens, and writes a row of all heads for each to `out`.
    /// `convolved` is for its own use, and has room for the tokens' channels.
    pub fn run(
        &self,
        lease: &Lease<'_>,
        before: Option<&[f32]>,
        state: &mut [f32],
        rows: Rows<'_>,
        convolved: &mut [f32],
        out: &mut [f32],
    ) {
        let isa = lease.isa();
        let channels = self.channels();
        let tokens = rows.values.len().div_ceil(rows.stride);
        let (matrices, recent) = state.split_at_mut(self.matrices_len());
        if let Some(before) = before {
            recent.copy_from_slice(&before[matrices.len()..]);
        }
        let convolved = &mut convolved[..tokens * channels];
        let earlier = &*recent;
        for_each_row(lease, convolved, channels, |token, out| {
            dispatch!(isa, |s| self.convolve(s, earlier, rows, token, out));
        });
        let fresh = tokens.min(recent.len() / channels);
        recent.copy_within(fresh * channels.., 0);
        for (to, row) in recent.rchunks_exact_mut(channels).zip(rows.values.chunks(rows.stride).rev()) {
            to.copy_from_slice(&row[..channels]);
        }

        let convolved = &*convolved;
        let out = &Columns::new(out);
        lease.for_each_chunk(matrices, self.key_width * STRIP, |number, strip, _| {
            if let Some(before) = before {
                strip.copy_from_slice(&before[number * strip.len()..][..strip.len()]);
            }
            dispatch!(isa, |s| {
                for (token, (mixed, row)) in convolved.chunks(channels).zip(rows.values.chunks(rows.stride)).enumerate()
                {
                    // SAFETY: each strip belongs to one task, and has its own columns of the output.
                    let out = unsafe { out.part(token * self.heads * self.value_width + number * STRIP, STRIP) };
                    self.step(s, number, strip, mixed, &row[channels..], out);
                }
            })
        });
    }

    fn matrices_len(&self) -> usize {
        self.heads * self.key_width * self.value_width
    }

    /// The causal depthwise conv1d and SiLU, then the L2 norm of each query and key.
    #[inline(always)]
    fn convolve<S: Simd>(&self, s: S, earlier: &[f32], rows: Rows<'_>, token: usize, out: &mut [f32]) {
        let channels = out.len();
        let past = earlier.len() / out.len();
        out.fill(0.0);
        for (at, taps) in (token..).zip(self.taps.chunks_exact(channels)) {
            let row = if at < past { &earlier[at * channels..] } else { &rows.values[(at - past) * rows.stride..] };
            for ((sum, value), tap) in out.iter_mut().zip(row).zip(taps) {
                *sum += value * tap;
            }
        }
        map(
            s,
            out,
            #[inline(always)]
            |x| Activation::Silu.apply(s, x),
        );
        for (index, head) in out.chunks_exact_mut(self.key_width).take(2 * self.key_heads).enumerate() {
            let length = if index < self.key_heads { (self.key_width as f32).sqrt().recip() } else { 1.0 };
            let factor = length / (dot(s, head, head) + self.epsilon).sqrt();
            head.iter_mut().for_each(|value| *value *= factor);
        }
    }

    /// One token on the strip of that number.
    #[inline(always)]
    fn step<S: Simd>(&self, s: S, number: usize, strip: &mut [f32], mixed: &[f32], gates: &[f32], out: &mut [f32]) {
        let head = number * STRIP / self.value_width;
        let keys_len = self.key_heads * self.key_width;
        let first = head % self.key_heads * self.key_width;
        let (query, key) = (&mixed[first..][..self.key_width], &mixed[keys_len + first..][..self.key_width]);
        let values = &mixed[2 * keys_len + number * STRIP..][..STRIP];
        let rate = s.splat(sigmoid(gates[head]));
        let decay = s.splat((self.log_decay[head] * softplus(gates[self.heads + head] + self.step_bias[head])).exp());
        let strip = strip.as_chunks_mut::<STRIP>().0;
        let vectors = STRIP / S::LANES;

        // Reading the old matrix with both key and query leaves the second pass without sums to wait for.
        let [mut recalled, mut read, mut corrections] = [[s.splat(0.0); MOST_VECTORS]; 3];
        for ((row, key), query) in strip.iter().zip(key).zip(query) {
            for v in 0..vectors {
                let old = s.load(&row[v * S::LANES..]);
                recalled[v] = s.scale_add(old, *key, recalled[v]);
                read[v] = s.scale_add(old, *query, read[v]);
            }
        }
        let overlap = dot(s, query, key);
        for v in 0..vectors {
            corrections[v] = s.mul(rate, s.sub(s.load(&values[v * S::LANES..]), s.mul(decay, recalled[v])));
            s.store(s.scale_add(corrections[v], overlap, s.mul(decay, read[v])), &mut out[v * S::LANES..]);
        }
        for (row, key) in strip.iter_mut().zip(key) {
            for (v, correction) in corrections[..vectors].iter().enumerate() {
                let part = &mut row[v * S::LANES..];
                s.store(s.scale_add(*correction, *key, s.mul(decay, s.load(part))), part);
            }
        }
    }
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

#[cfg(test)]
mod tests;
