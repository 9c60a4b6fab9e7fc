//! A page of the KV cache: the keys and values of one layer for [`PAGE`] slots.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::Lease;
use crate::dense::Element;
use crate::simd::{MAX_LANES, dispatch};

/// The slots of a page.
pub const PAGE: usize = 64;

/// The widest head. It bounds the scratch memory that attention needs.
pub const MAX_HEAD_WIDTH: usize = 1024;

/// How cached keys and values are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KvType {
    #[default]
    F16,
    Q8_0,
}

/// A type that the cache stores, in runs that share a scale.
pub trait Stored: Element {
    /// The longest run.
    const RUN: usize;

    /// Returns the scale. `values` may be overwritten.
    fn encode(values: &mut [f32], out: &mut [Self]) -> f32;
}

impl Stored for f16 {
    const RUN: usize = MAX_HEAD_WIDTH;

    /// The scale is 1 unless a value would overflow, as those of some models do.
    #[inline(always)]
    fn encode(values: &mut [f32], out: &mut [f16]) -> f32 {
        let scale = (largest(values) / f16::MAX.to_f32_const()).max(1.0);
        if scale > 1.0 {
            values.iter_mut().for_each(|value| *value /= scale);
        }
        out.convert_from_f32_slice(values);
        scale
    }
}

impl Stored for i8 {
    const RUN: usize = 32;

    #[inline(always)]
    fn encode(values: &mut [f32], out: &mut [i8]) -> f32 {
        let scale = largest(values) / 127.0;
        for (out, value) in out.iter_mut().zip(values) {
            *out = (*value / scale).round_ties_even() as i8;
        }
        scale
    }
}

/// The largest magnitude, or NaN if there is one. Comparing bits lets the loop vectorise.
#[inline(always)]
fn largest(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits())))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageShape {
    pub kv_type: KvType,
    pub heads: usize,
    pub key_width: usize,
    pub value_width: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

#[derive(Clone)]
pub struct Page(Vec<Line>);

impl Page {
    pub fn bytes(&self) -> &[u8] {
        cast_slice(&self.0)
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        cast_slice_mut(&mut self.0)
    }
}

/// One head's part of a page.
pub struct Head<'a, E> {
    /// A row of [`PAGE`] slots for each dimension, so that a vector holds the scores of several slots.
    pub keys: &'a [E],
    /// A row of [`PageShape::value_stride`] for each slot.
    pub values: &'a [E],
    /// A row of [`PAGE`] slots for each run of dimensions.
    pub key_scales: &'a [f32],
    pub value_scales: &'a [f32],
}

impl PageShape {
    pub fn page_bytes(&self) -> usize {
        self.heads * self.head_bytes()
    }

    pub fn new_page(&self) -> Page {
        Page(vec![Line::zeroed(); self.page_bytes() / size_of::<Line>()])
    }

    pub(super) fn value_stride(&self) -> usize {
        self.value_width.next_multiple_of(MAX_LANES)
    }

    fn head_bytes(&self) -> usize {
        match self.kv_type {
            KvType::F16 => self.parts::<f16>().iter().sum(),
            KvType::Q8_0 => self.parts::<i8>().iter().sum(),
        }
    }

    /// The sizes of the fields of [`Head`] in bytes, each a whole number of cache lines.
    fn parts<E: Stored>(&self) -> [usize; 4] {
        let scales = |width: usize| width.div_ceil(E::RUN) * size_of::<f32>();
        let stored = |width: usize| width * size_of::<E>();
        [stored(self.key_width), stored(self.value_stride()), scales(self.key_width), scales(self.value_width)]
            .map(|bytes| bytes * PAGE)
    }

    #[inline(always)]
    pub(super) fn head<'a, E: Stored>(&self, page: &'a Page, head: usize) -> Head<'a, E> {
        let parts = self.parts::<E>();
        let mut rest: &[u8] = &cast_slice(&page.0)[head * parts.iter().sum::<usize>()..];
        let [keys, values, key_scales, value_scales] = parts.map(|len| rest.split_off(..len).unwrap_or_default());
        Head {
            keys: cast_slice(keys),
            values: cast_slice(values),
            key_scales: cast_slice(key_scales),
            value_scales: cast_slice(value_scales),
        }
    }

    /// Stores a row of `keys` and of `values`, each with all heads, in every slot from `first` on.
    pub fn write(&self, lease: &Lease<'_>, page: &mut Page, first: usize, keys: &[f32], values: &[f32]) {
        match self.kv_type {
            KvType::F16 => self.write_as::<f16>(lease, page, first, keys, values),
            KvType::Q8_0 => self.write_as::<i8>(lease, page, first, keys, values),
        }
    }

    /// Zeroes every slot from `first` on.
    pub fn erase_from(&self, page: &mut Page, first: usize) {
        let (parts, element) = match self.kv_type {
            KvType::F16 => (self.parts::<f16>(), size_of::<f16>()),
            KvType::Q8_0 => (self.parts::<i8>(), size_of::<i8>()),
        };
        // In each part, the bytes that a slot takes in a row.
        let widths = [element, element * self.value_stride(), size_of::<f32>(), size_of::<f32>()];
        let mut rest = page.bytes_mut();
        for (len, width) in parts.into_iter().zip(widths).cycle().take(parts.len() * self.heads) {
            for row in rest.split_off_mut(..len).unwrap_or_default().chunks_mut(PAGE * width) {
                row[first * width..].fill(0);
            }
        }
    }

    fn write_as<E: Stored>(&self, lease: &Lease<'_>, page: &mut Page, first: usize, keys: &[f32], values: &[f32]) {
        let isa = lease.isa();
        let parts = self.parts::<E>();
        let bytes: &mut [u8] = cast_slice_mut(&mut page.0);
        lease.for_each_chunk(bytes, parts.iter().sum(), |head, mut rest, scratch| {
            let [to_keys, to_values, key_scales, value_scales] =
                parts.map(|len| rest.split_off_mut(..len).unwrap_or_default());
            let keys = Side::<E>::new(keys, self.key_width, to_keys, (1, PAGE), key_scales);
            let values = Side::<E>::new(values, self.value_width, to_values, (self.value_stride(), 1), value_scales);
            dispatch!(isa, |_s| {
                keys.write(head, self.heads, first, scratch);
                values.write(head, self.heads, first, scratch);
            });
        });
    }
}

/// The keys or the values of one head, on their way into a page.
struct Side<'a, E> {
    rows: &'a [f32],
    width: usize,
    out: &'a mut [E],
    /// The distance in `out` between slots, and between dimensions.
    strides: (usize, usize),
    scales: &'a mut [f32],
}

impl<'a, E: Stored> Side<'a, E> {
    fn new(rows: &'a [f32], width: usize, out: &'a mut [u8], strides: (usize, usize), scales: &'a mut [u8]) -> Self {
        Self { rows, width, out: cast_slice_mut(out), strides, scales: cast_slice_mut(scales) }
    }

    #[inline(always)]
    fn write(self, head: usize, heads: usize, first: usize, scratch: &mut [f32]) {
        let (floats, encoded) = scratch.split_at_mut(self.width);
        let encoded = &mut cast_slice_mut::<f32, E>(encoded)[..self.width];
        for (slot, row) in (first..).zip(self.rows.chunks_exact(heads * self.width)) {
            floats.copy_from_slice(&row[head * self.width..][..self.width]);
            for (run, (floats, encoded)) in floats.chunks_mut(E::RUN).zip(encoded.chunks_mut(E::RUN)).enumerate() {
                self.scales[run * PAGE + slot] = E::encode(floats, encoded);
            }
            for (out, value) in self.out[slot * self.strides.0..].iter_mut().step_by(self.strides.1).zip(&*encoded) {
                *out = *value;
            }
        }
    }
}
