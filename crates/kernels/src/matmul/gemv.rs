//! GEMV, the memory-bound matmul for a few tokens: each weight goes from the mapped file to a register, and is used
//! there.

use std::marker::PhantomData;

use super::formats::{BlockFormat, Sink};
use super::matrix::BAND;
use super::rows::Rows;
use crate::simd::{Group, LINE, Simd, enter};

/// Up to this many tokens, unpacking weights into a panel costs more than it saves.
pub const MAX_TOKENS: usize = 8;

/// Writes a row of [`BAND`] results for each token to `out`.
pub fn band<S: Simd, B: BlockFormat<Q>, const Q: usize>(s: S, _: B, band: &[u8], inputs: &[Group<Q>], out: &mut [f32]) {
    match out.len() / BAND {
        // With the count known, the sum stays in a register.
        1 => enter!(s, gemv::<S, B, Q>(s, band, inputs, &mut [s.splat(0.0)], out)),
        tokens => enter!(s, gemv::<S, B, Q>(s, band, inputs, &mut [s.splat(0.0); MAX_TOKENS][..tokens], out)),
    }
}

#[inline(always)]
fn gemv<S: Simd, B: BlockFormat<Q>, const Q: usize>(
    s: S,
    band: &[u8],
    inputs: &[Group<Q>],
    sums: &mut [S::F],
    out: &mut [f32],
) {
    let block_bytes = B::DTYPE.block_bytes();
    let apart = band.len() / BAND * S::LANES / const { streams::<S, B, Q>().0 };
    for vector in 0..BAND / S::LANES {
        let rows = Rows::new(s, band, vector);
        let mut upcoming = rows.end();
        sums.fill(s.splat(0.0));
        for (index, inputs) in inputs.chunks_exact(B::GROUPS * sums.len()).enumerate() {
            let mut dots = Dots::<S, B, Q> { s, inputs, sums, upcoming: &mut upcoming, apart, format: PhantomData };
            B::decode(s, rows.block(index, block_bytes), &mut dots);
        }
        for (sum, out) in sums.iter().zip(out.chunks_exact_mut(BAND)) {
            s.store(*sum, &mut out[vector * S::LANES..]);
        }
    }
}

/// Reading several rows side by side looks random to the hardware's prefetcher. So the next rows are prefetched in
/// address order, at the pace at which these are used, and in several streams, to keep more lines in flight.
/// Gives their number, and the bytes that each moves on for a group.
const fn streams<S: Simd, B: BlockFormat<Q>, const Q: usize>() -> (usize, usize) {
    let bytes = (S::LANES * B::DTYPE.block_bytes()).div_ceil(B::GROUPS);
    let streams = bytes.div_ceil(LINE);
    (streams, bytes.div_ceil(streams))
}

struct Dots<'a, S: Simd, B, const Q: usize> {
    s: S,
    inputs: &'a [Group<Q>],
    sums: &'a mut [S::F],
    /// The place in the first of the [`streams`], and the bytes from one to the next.
    upcoming: &'a mut *const u8,
    apart: usize,
    format: PhantomData<B>,
}

impl<S: Simd, B: BlockFormat<Q>, const Q: usize> Sink<S, Q> for Dots<'_, S, B, Q> {
    #[inline(always)]
    fn group(&mut self, quads: [S::I; Q], scale: S::F, min: S::F) {
        let s = self.s;
        let code = B::code::<S>();
        let (streams, pace) = const { streams::<S, B, Q>() };
        for stream in 0..streams {
            s.prefetch(self.upcoming.wrapping_add(stream * self.apart));
        }
        *self.upcoming = self.upcoming.wrapping_add(pace);

        let mut weights = [[s.splat_int(0)]; Q];
        for (weights, quad) in weights.iter_mut().zip(quads) {
            *weights = [quad];
        }
        let (inputs, later) = self.inputs.split_at(self.sums.len());
        let offset = s.offset(scale);
        for (sum, input) in self.sums.iter_mut().zip(inputs) {
            let [[dot]] = s.dot(&weights, std::array::from_ref(input), code);
            *sum = input.accumulate(s, s.scale_dot(dot, scale, offset), min, code, *sum);
        }
        self.inputs = later;
    }
}
