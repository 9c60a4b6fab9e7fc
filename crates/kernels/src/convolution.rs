//! Depthwise convolutions with zero padding, and the activations around them. Channels come last, so they fill a
//! vector's lanes.

use super::Lease;
use super::simd::{Simd, dispatch};
use super::vector::{Activation, for_each_row, map, zip_into};

/// The side of a 2-D filter.
pub const SIDE: usize = 3;

/// The most channels and columns of a 2-D convolution. They bound the scratch memory that it needs.
pub const MAX_CHANNELS: usize = 1024;
pub const MAX_COLUMNS: usize = 256;

/// A filter for each channel.
pub struct Filters {
    /// A row of channels for each tap.
    taps: Vec<f32>,
    bias: Vec<f32>,
}

impl Filters {
    /// `weights` has a row of taps for each channel.
    pub fn new(weights: &[f32], bias: Vec<f32>) -> Self {
        let count = weights.len() / bias.len();
        let taps = (0..count).flat_map(|tap| weights[tap..].iter().step_by(count).copied()).collect();
        Self { taps, bias }
    }

    pub fn channels(&self) -> usize {
        self.bias.len()
    }

    /// A centred 1-D convolution down the `rows`, and then SiLU.
    pub fn along_rows(&self, lease: &Lease<'_>, rows: &[f32], out: &mut [f32]) {
        let isa = lease.isa();
        let width = self.channels();
        let reach = self.taps.len() / width / 2;
        for_each_row(lease, out, width, |row, out| {
            dispatch!(isa, |s| {
                out.copy_from_slice(&self.bias);
                let taps = self.taps.chunks_exact(width).skip(reach.saturating_sub(row));
                for (taps, values) in taps.zip(rows[row.saturating_sub(reach) * width..].chunks_exact(width)) {
                    add_products(taps, values, out);
                }
                map(
                    s,
                    out,
                    #[inline(always)]
                    |x| Activation::Silu.apply(s, x),
                );
            })
        });
    }

    /// A 2-D convolution of stride 2 over an `image` whose rows have an even count of `columns`.
    pub fn halve(&self, lease: &Lease<'_>, image: &[f32], columns: usize, out: &mut [f32]) {
        let isa = lease.isa();
        let len = columns * self.channels();
        lease.for_each_chunk(out, len / 2, |row, out, _| {
            dispatch!(isa, |_s| self.halve_row::<false>(around(row, image, len), out));
        });
    }

    /// The same over an image of one channel, which every filter reads; then ReLU, and the convolution with `next`. The
    /// large image between the two is never written out.
    pub fn halve_twice(&self, next: &Self, lease: &Lease<'_>, image: &[f32], columns: usize, out: &mut [f32]) {
        let isa = lease.isa();
        let len = columns / 2 * self.channels();
        let rows = (image.len() / columns).div_ceil(2);
        lease.for_each_chunk(out, len / 2, |row, out, scratch| {
            dispatch!(isa, |_s| {
                let mut between = [None; SIDE];
                for ((between, values), at) in between.iter_mut().zip(scratch.chunks_exact_mut(len)).zip(2 * row..) {
                    if (1..=rows).contains(&at) {
                        self.halve_row::<true>(around(at - 1, image, columns), values);
                        relu(values);
                        *between = Some(&*values);
                    }
                }
                next.halve_row::<false>(between, out);
            })
        });
    }

    /// One row of results from those of the `rows` that are not padding.
    #[inline(always)]
    fn halve_row<const ONE_CHANNEL: bool>(&self, rows: [Option<&[f32]>; SIDE], out: &mut [f32]) {
        let width = self.channels();
        for (column, out) in out.chunks_exact_mut(width).enumerate() {
            out.copy_from_slice(&self.bias);
            for (tap, taps) in self.taps.chunks_exact(width).enumerate() {
                let (Some(row), Some(at)) = (rows[tap / SIDE], (2 * column + tap % SIDE).checked_sub(1)) else {
                    continue;
                };
                if ONE_CHANNEL {
                    let value = row[at];
                    out.iter_mut().zip(taps).for_each(|(out, tap)| *out += tap * value);
                } else {
                    add_products(taps, &row[at * width..], out);
                }
            }
        }
    }
}

/// The rows of `len` values that make one `row` of results at a stride of 2.
#[inline(always)]
fn around(row: usize, image: &[f32], len: usize) -> [Option<&[f32]>; SIDE] {
    std::array::from_fn(|tap| image.chunks_exact(len).nth((2 * row + tap).checked_sub(1)?))
}

#[inline(always)]
fn add_products(taps: &[f32], values: &[f32], sums: &mut [f32]) {
    for ((sum, tap), value) in sums.iter_mut().zip(taps).zip(values) {
        *sum += tap * value;
    }
}

/// Keeps a NaN, which `max` would drop.
#[inline(always)]
pub fn relu(values: &mut [f32]) {
    values.iter_mut().for_each(|value| *value = if *value < 0.0 { 0.0 } else { *value });
}

/// In place, on rows of `width`.
pub fn activate(lease: &Lease<'_>, rows: &mut [f32], width: usize, activation: Activation) {
    let isa = lease.isa();
    for_each_row(lease, rows, width, |_, row| {
        dispatch!(isa, |s| map(
            s,
            row,
            #[inline(always)]
            |x| activation.apply(s, x),
        ))
    });
}

/// A gated linear unit: a row of `out` is the first half of one of `rows`, times the sigmoid of the second.
pub fn glu(lease: &Lease<'_>, rows: &[f32], width: usize, out: &mut [f32]) {
    let isa = lease.isa();
    for_each_row(lease, out, width, |row, out| {
        let (values, gates) = rows[2 * row * width..][..2 * width].split_at(width);
        dispatch!(isa, |s| zip_into(
            s,
            values,
            gates,
            out,
            #[inline(always)]
            |value, gate| s.mul(value, Activation::Sigmoid.apply(s, gate)),
        ))
    });
}

#[cfg(test)]
mod tests {
    use promptd_util::CancelToken;

    use super::*;
    use crate::Pool;
    use crate::simd::Isa;

    const CHANNELS: usize = 19;

    /// Plain loops over an image of `columns`, for filters of `size` taps down and across.
    fn convolve(
        image: &[f32],
        columns: usize,
        [weights, bias]: [&[f32]; 2],
        size: [usize; 2],
        stride: usize,
    ) -> Vec<f32> {
        let rows = image.len() / columns / CHANNELS;
        let mut out = Vec::new();
        for (row, column) in (0..rows).step_by(stride).flat_map(|y| (0..columns).step_by(stride).map(move |x| (y, x))) {
            for (channel, weights) in weights.chunks(size[0] * size[1]).enumerate() {
                let term = |(tap, weight): (usize, &f32)| {
                    let y = (row + tap / size[1]).checked_sub(size[0] / 2).filter(|y| *y < rows)?;
                    let x = (column + tap % size[1]).checked_sub(size[1] / 2).filter(|x| *x < columns)?;
                    Some(weight * image[(y * columns + x) * CHANNELS + channel])
                };
                out.push(bias[channel] + weights.iter().enumerate().filter_map(term).sum::<f32>());
            }
        }
        out
    }

    #[test]
    fn every_instruction_set_matches_plain_loops() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values = |count: usize| Vec::from_iter((0..count).map(|_| random.f32() - 0.5));
        let (weights, bias) = (values(9 * CHANNELS), values(CHANNELS));
        let filters = Filters::new(&weights, bias.clone());
        let halved = |image: &[f32], columns| convolve(image, columns, [&weights, &bias], [SIDE; 2], 2);
        let sigmoid = |x: f32| 1.0 / (1.0 + (-x).exp());
        for (isa, rows) in Isa::available().flat_map(|isa| [1, 6, 13].map(|rows| (isa, rows))) {
            let (pool, cancel) = (Pool::for_tests(2, isa), CancelToken::default());
            let lease = pool.lease(&cancel).unwrap();
            let check = |exact: Vec<f32>, kernel: &dyn Fn(&mut [f32])| {
                let mut out = vec![f32::NAN; exact.len()];
                kernel(&mut out);
                // A result is below 4, and rounds for each of nine taps.
                let is_close = |(got, exact): (&f32, &f32)| (got - exact).abs() < 36.0 * f32::EPSILON;
                assert!(out.iter().zip(&exact).all(is_close), "{isa:?} with {rows} rows");
            };
            let image = values(rows * 8 * CHANNELS);
            check(halved(&image, 8), &|out| filters.halve(&lease, &image, 8, out));

            let plane = &image[..rows * 8];
            let mut between = halved(&Vec::from_iter(plane.iter().flat_map(|value| [*value; CHANNELS])), 8);
            between.iter_mut().for_each(|value| *value = value.max(0.0));
            check(halved(&between, 4), &|out| filters.halve_twice(&filters, &lease, plane, 8, out));

            let line = &image[..rows * CHANNELS];
            let exact = convolve(line, 1, [&weights, &bias], [9, 1], 1).into_iter().map(|x| x * sigmoid(x));
            check(exact.collect(), &|out| filters.along_rows(&lease, line, out));

            let gated = |row: &[f32]| Vec::from_iter((0..CHANNELS).map(|at| row[at] * sigmoid(row[CHANNELS + at])));
            check(image.chunks(2 * CHANNELS).flat_map(gated).collect(), &|out| glu(&lease, &image, CHANNELS, out));
        }
    }
}
