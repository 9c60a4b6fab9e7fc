//! A page of the KV cache: the keys and values of one layer for [`PAGE`] slots.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::{Stored, with_stored};
use crate::Lease;
use crate::simd::{MAX_LANES, dispatch};

/// The slots of a page.
pub const PAGE: usize = 64;

/// The widest head. It bounds the scratch memory that attention needs.
pub const MAX_HEAD_WIDTH: usize = 1024;

/// How cached keys and values are stored, and so what attention computes in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KvType {
    /// Halves, with arithmetic in f32.
    #[default]
    F16,
    /// Bytes, with arithmetic in int8.
    Q8_0,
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

/// One head's part of a page. Both matrices are the right-hand side of a matmul, and have its inner dimension in their
/// rows, [`Stored::RUN`] at a time. So no result needs a sum across lanes.
pub(super) struct Head<'a, E> {
    /// A row of [`PAGE`] slots for each run of dimensions.
    pub keys: &'a [E],
    /// A row of [`PageShape::value_stride`] dimensions for each run of slots.
    pub values: &'a [E],
    /// One for each slot.
    pub key_scales: &'a [f32],
    pub value_scales: &'a [f32],
}

impl PageShape {
    pub fn page_bytes(&self) -> usize {
        self.heads * with_stored!(self.kv_type, |E| self.parts::<E>().iter().sum::<usize>())
    }

    pub fn new_page(&self) -> Page {
        Page(vec![Line::zeroed(); self.page_bytes() / size_of::<Line>()])
    }

    /// The width of a stored key, which is padded with zeros.
    pub(super) fn key_stride(&self) -> usize {
        self.key_width.next_multiple_of(MAX_LANES)
    }

    pub(super) fn value_stride(&self) -> usize {
        self.value_width.next_multiple_of(MAX_LANES)
    }

    /// The sizes of the fields of [`Head`] in bytes, each a whole number of cache lines.
    fn parts<E: Stored>(&self) -> [usize; 4] {
        let stored = |width: usize| width * size_of::<E>();
        [stored(self.key_stride()), stored(self.value_stride()), size_of::<f32>(), size_of::<f32>()]
            .map(|bytes| bytes * PAGE)
    }

    #[inline(always)]
    pub(super) fn head<'a, E: Stored>(&self, page: &'a Page, head: usize) -> Head<'a, E> {
        let parts = self.parts::<E>();
        let mut rest = &page.bytes()[head * parts.iter().sum::<usize>()..];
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
        with_stored!(self.kv_type, |E| self.write_as::<E>(lease, page, first, keys, values));
    }

    /// Zeroes every slot from `first` on.
    pub fn erase_from(&self, page: &mut Page, first: usize) {
        with_stored!(self.kv_type, |E| {
            let zeros = [E::zeroed(); MAX_HEAD_WIDTH];
            for bytes in page.bytes_mut().chunks_exact_mut(self.page_bytes() / self.heads) {
                let mut head = HeadMut::<E>::new(self, bytes);
                for slot in first..PAGE {
                    head.put(slot, (&zeros[..self.key_stride()], 0.0), (&zeros[..self.value_stride()], 0.0));
                }
            }
        });
    }

    fn write_as<E: Stored>(&self, lease: &Lease<'_>, page: &mut Page, first: usize, keys: &[f32], values: &[f32]) {
        let isa = lease.isa();
        lease.for_each_chunk(page.bytes_mut(), self.page_bytes() / self.heads, |index, bytes, scratch| {
            let mut head = HeadMut::<E>::new(self, bytes);
            let (key, scratch) = scratch.split_at_mut(self.key_stride());
            let (value, scratch) = scratch.split_at_mut(self.value_stride());
            let (stored_key, rest) = cast_slice_mut::<f32, E>(scratch).split_at_mut(key.len());
            let stored_value = &mut rest[..value.len()];
            let keys = keys.chunks_exact(self.key_width).skip(index).step_by(self.heads);
            let values = values.chunks_exact(self.value_width).skip(index).step_by(self.heads);
            dispatch!(isa, |s| {
                for (slot, (new_key, new_value)) in (first..).zip(keys.zip(values)) {
                    copy_padded(new_key, key);
                    copy_padded(new_value, value);
                    E::rotate(s, key);
                    let key_scale = E::encode(s, key, stored_key);
                    let value_scale = E::encode(s, value, stored_value);
                    // A slot that nobody sees gets a weight of 0, which would not cancel a NaN. Its score is replaced.
                    let scales = if value_scale.is_finite() { (key_scale, value_scale) } else { (f32::NAN, 0.0) };
                    head.put(slot, (stored_key, scales.0), (stored_value, scales.1));
                }
            });
        });
    }
}

#[inline(always)]
pub fn copy_padded(values: &[f32], out: &mut [f32]) {
    let (body, padding) = out.split_at_mut(values.len());
    body.copy_from_slice(values);
    if !padding.is_empty() {
        padding.fill(0.0);
    }
}

/// A [`Head`] that is being written.
struct HeadMut<'a, E> {
    keys: &'a mut [E],
    values: &'a mut [E],
    key_scales: &'a mut [f32],
    value_scales: &'a mut [f32],
}

impl<'a, E: Stored> HeadMut<'a, E> {
    fn new(shape: &PageShape, mut bytes: &'a mut [u8]) -> Self {
        let [keys, values, key_scales, value_scales] =
            shape.parts::<E>().map(|len| bytes.split_off_mut(..len).unwrap_or_default());
        Self {
            keys: cast_slice_mut(keys),
            values: cast_slice_mut(values),
            key_scales: cast_slice_mut(key_scales),
            value_scales: cast_slice_mut(value_scales),
        }
    }

    /// Takes a padded key and value, each with its scale.
    #[inline(always)]
    fn put(&mut self, slot: usize, (key, key_scale): (&[E], f32), (value, value_scale): (&[E], f32)) {
        for (row, run) in self.keys.chunks_exact_mut(PAGE * E::RUN).zip(key.chunks_exact(E::RUN)) {
            row[slot * E::RUN..][..E::RUN].copy_from_slice(run);
        }
        let row = &mut self.values[slot / E::RUN * E::RUN * value.len()..];
        for (run, value) in row.chunks_exact_mut(E::RUN).zip(value) {
            run[slot % E::RUN] = *value;
        }
        self.key_scales[slot] = key_scale;
        self.value_scales[slot] = value_scale;
    }
}
