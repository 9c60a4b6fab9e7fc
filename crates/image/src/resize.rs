//! Resampling as the models' training data had it: rows first, and rounded to bytes after each pass.
//!
//! The `image` crate keeps floats between its passes, which changes every sharp edge, and takes several times as long.

use std::f64::consts::PI;

use super::{Pixels, Size};

/// The fraction bits of a weight. A sum of bytes times weights still fits 32 bits.
const PRECISION: u32 = 22;
const HALF: i32 = 1 << (PRECISION - 1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match (self, distance.abs()) {
            (_, x) if x >= self.radius() => 0.0,
            (Self::Bilinear, x) => 1.0 - x,
            (Self::Bicubic, x @ ..1.0) => 1.0 + x * x * (1.5 * x - 2.5),
            (Self::Bicubic, x) => -0.5 * (x - 1.0) * (x - 2.0) * (x - 2.0),
            (Self::Lanczos, x) => sinc(x) * sinc(x / 3.0),
        }
    }

    /// For each of `to` places, the first of the `from` places that it is made of, and the weights from there on.
    fn taps(self, from: usize, to: usize) -> impl Iterator<Item = (usize, Vec<i32>)> {
        let step = from as f64 / to as f64;
        // Shrinking widens the filter, so that every pixel counts.
        let spread = step.max(1.0);
        (0..to).map(move |place| {
            let centre = (place as f64 + 0.5) * step;
            let edge = |side: f64| ((centre + side * self.radius() * spread + 0.5) as usize).min(from);
            let weights = (edge(-1.0)..edge(1.0)).map(|at| self.weight((at as f64 + 0.5 - centre) / spread));
            let factor = f64::from(1 << PRECISION) / weights.clone().sum::<f64>();
            (edge(-1.0), weights.map(|weight| (weight * factor).round() as i32).collect())
        })
    }
}

pub fn resize(mut pixels: Pixels, to: Size, filter: Filter) -> Pixels {
    let from = Size::of(&pixels);
    if from.width != to.width {
        pixels = across(&pixels, to.width, filter);
    }
    if from.height != to.height {
        pixels = down(&pixels, to.height, filter);
    }
    pixels
}

fn across(pixels: &Pixels, width: usize, filter: Filter) -> Pixels {
    let from = pixels.width() as usize;
    let taps: Vec<_> = filter.taps(from, width).collect();
    let mut result = Pixels::new(width as u32, pixels.height());
    for (row, out) in pixels.as_chunks::<3>().0.chunks(from).zip(result.as_chunks_mut::<3>().0.chunks_mut(width)) {
        for (out, (first, weights)) in out.iter_mut().zip(&taps) {
            let mut sums = [HALF; 3];
            for (pixel, weight) in row[*first..].iter().zip(weights) {
                for (sum, value) in sums.iter_mut().zip(pixel) {
                    *sum += i32::from(*value) * weight;
                }
            }
            *out = sums.map(to_byte);
        }
    }
    result
}

fn down(pixels: &Pixels, height: usize, filter: Filter) -> Pixels {
    let len = 3 * pixels.width() as usize;
    let mut result = Pixels::new(pixels.width(), height as u32);
    let mut sums = vec![0; len];
    for (out, (first, weights)) in result.chunks_mut(len).zip(filter.taps(pixels.height() as usize, height)) {
        sums.fill(HALF);
        for (row, weight) in pixels.chunks(len).skip(first).zip(weights) {
            for (sum, value) in sums.iter_mut().zip(row) {
                *sum += i32::from(*value) * weight;
            }
        }
        out.iter_mut().zip(&sums).for_each(|(out, sum)| *out = to_byte(*sum));
    }
    result
}

fn to_byte(sum: i32) -> u8 {
    (sum >> PRECISION).clamp(0, 255) as u8
}
