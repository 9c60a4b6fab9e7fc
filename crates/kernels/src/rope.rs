//! RoPE and M-RoPE (rotary position embedding), and the bias and QK-norm that come between a projection and attention.

use super::simd::dispatch;
use super::vector::{RmsNorm, add, for_each_row};
use super::{Lease, MAX_BATCH};

/// Which two values of a head form a rotated pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopeStyle {
    /// Each even value with the next, as in GPT-J and ggml's normal mode.
    Interleaved,
    /// Each value of the first half of the rotated part with its twin in the second, as in GPT-NeoX.
    Neox,
    /// The same within each half of the head, as in Gemma 4's vision encoder.
    NeoxHalves,
}

/// An M-RoPE position axis. Only within an image do the three differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    Time,
    Row,
    Column,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    pub style: RopeStyle,
    /// Radians per position, for each pair. Values of a head beyond these pairs are not rotated.
    pub frequencies: Vec<f32>,
    /// The M-RoPE axis of each pair. Those beyond this list use time.
    pub axes: Vec<Axis>,
    /// The factor on the rotated values, by which YaRN and LongRoPE sharpen attention.
    pub magnitude: f32,
}

impl Rope {
    /// For images: the first half of a head's pairs rotates along one axis, and the second along the other.
    pub fn axial(style: RopeStyle, head_width: usize, base: f32, axes: [Axis; 2]) -> Self {
        let each = head_width / 4;
        let frequencies = (0..2 * each).map(|pair| base.powf(-((pair % each) as f32) / each as f32)).collect();
        Self { style, frequencies, axes: (0..2 * each).map(|pair| axes[pair / each]).collect(), magnitude: 1.0 }
    }
}

/// The sines and cosines of one [`Rope`] for one batch, which all its layers and heads share.
pub struct RopeTable {
    rope: Rope,
    /// For each token, the cosine of each pair and then the sine of each.
    table: Vec<f32>,
}

impl RopeTable {
    pub fn new(rope: Rope) -> Self {
        Self { table: vec![0.0; MAX_BATCH * 2 * rope.frequencies.len()], rope }
    }

    /// `position` maps a token of the batch and an axis to its position.
    pub fn set(&mut self, tokens: usize, position: impl Fn(usize, Axis) -> usize) {
        let pairs = self.rope.frequencies.len();
        for (token, row) in self.table.chunks_exact_mut(2 * pairs).take(tokens).enumerate() {
            for (pair, frequency) in self.rope.frequencies.iter().enumerate() {
                let axis = self.rope.axes.get(pair).copied().unwrap_or(Axis::Time);
                let (sin, cos) = (position(token, axis) as f32 * frequency).sin_cos();
                (row[pair], row[pairs + pair]) = (cos * self.rope.magnitude, sin * self.rope.magnitude);
            }
        }
    }

    #[inline(always)]
    fn rotate(&self, token: usize, head: &mut [f32]) {
        let pairs = self.rope.frequencies.len();
        let (cosines, sines) = self.table[token * 2 * pairs..][..2 * pairs].split_at(pairs);
        match self.rope.style {
            RopeStyle::Interleaved => {
                for ([x, y], (cos, sin)) in head.as_chunks_mut().0.iter_mut().zip(cosines.iter().zip(sines)) {
                    (*x, *y) = (*x * cos - *y * sin, *x * sin + *y * cos);
                }
            }
            RopeStyle::Neox => rotate_twins(head, cosines, sines),
            RopeStyle::NeoxHalves => {
                let (first, second) = head.split_at_mut(pairs);
                rotate_twins(first, &cosines[..pairs / 2], sines);
                rotate_twins(second, &cosines[pairs / 2..], &sines[pairs / 2..]);
            }
        }
    }
}

#[inline(always)]
fn rotate_twins(values: &mut [f32], cosines: &[f32], sines: &[f32]) {
    let (first, second) = values.split_at_mut(cosines.len());
    for ((x, y), (cos, sin)) in first.iter_mut().zip(second).zip(cosines.iter().zip(sines)) {
        (*x, *y) = (*x * cos - *y * sin, *x * sin + *y * cos);
    }
}

/// What happens to the heads of a query, key or value projection, in the order of the fields.
pub struct HeadSteps<'a> {
    pub heads: usize,
    pub head_width: usize,
    pub bias: Option<&'a [f32]>,
    pub norm: Option<&'a RmsNorm>,
    pub rotation: Option<&'a RopeTable>,
}

impl HeadSteps<'_> {
    /// `rows` has all the heads of each token.
    pub fn apply(&self, lease: &Lease<'_>, rows: &mut [f32]) {
        if self.bias.is_none() && self.norm.is_none() && self.rotation.is_none() {
            return;
        }
        let isa = lease.isa();
        for_each_row(lease, rows, self.heads * self.head_width, |token, row| {
            dispatch!(isa, |s| {
                if let Some(bias) = self.bias {
                    add(row, bias);
                }
                if let Some(norm) = self.norm {
                    norm.apply(s, row);
                }
                if let Some(rotation) = self.rotation {
                    for head in row.chunks_exact_mut(self.head_width) {
                        rotation.rotate(token, head);
                    }
                }
            })
        });
    }
}
