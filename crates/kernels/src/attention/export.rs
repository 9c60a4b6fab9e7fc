//! Reads keys and values back out of their pages, for attention on an NPU.

use std::ops::Range;

use super::{Attention, KvType, MAX_HEAD_WIDTH, PAGE, Stored};
use crate::npu_attention::{AttentionOp, HeadShape, READ_SLOTS};
use crate::simd::{Isa, Simd, dispatch};
use crate::walsh;

const _: () = assert!(PAGE == READ_SLOTS);

impl AttentionOp for Attention<'_> {
    fn shape(&self) -> HeadShape {
        let shape = self.shape;
        HeadShape {
            heads: self.heads,
            kv_heads: shape.heads,
            key_width: shape.key_width,
            value_width: shape.value_width,
        }
    }

    fn scale(&self) -> f32 {
        self.scale
    }

    fn queries(&self) -> &[f32] {
        self.queries
    }

    fn visible(&self, token: usize) -> Range<usize> {
        (self.visible)(token)
    }

    fn read(&self, isa: Isa, kv_head: usize, first: usize, keys: &mut [f32], values: &mut [f32]) {
        let place = (first / PAGE - self.first_page, kv_head);
        dispatch!(isa, |s| match self.shape.kv_type {
            KvType::F16 => self.decode(
                s,
                place,
                (keys, 1.0),
                values,
                #[inline(always)]
                |halves| s.load_half(halves),
            ),
            KvType::Q8_0 => self.decode(
                s,
                place,
                (keys, (walsh::block(self.shape.key_stride()) as f32).recip()),
                values,
                #[inline(always)]
                |bytes| s.to_float(s.load_bytes(bytes)),
            ),
        });
    }
}

impl Attention<'_> {
    /// Rotating a key a second time, and then multiplying it by `unrotation`, gives it back as it was written.
    #[inline(always)]
    fn decode<S: Simd, E: Stored>(
        &self,
        s: S,
        (page, kv_head): (usize, usize),
        (keys, unrotation): (&mut [f32], f32),
        values: &mut [f32],
        load: impl Fn(&[E]) -> S::F,
    ) {
        let head = self.shape.head::<E>(&self.pages[page], kv_head);
        let (mut stored, mut key) = ([E::zeroed(); MAX_HEAD_WIDTH], [0.0; MAX_HEAD_WIDTH]);
        let key = &mut key[..self.shape.key_stride()];
        for (slot, out) in keys.chunks_exact_mut(self.shape.key_width).enumerate() {
            for (run, row) in stored.chunks_exact_mut(E::RUN).zip(head.keys.chunks_exact(PAGE * E::RUN)) {
                run.copy_from_slice(&row[slot * E::RUN..][..E::RUN]);
            }
            let scale = s.splat(head.key_scales[slot] * unrotation);
            for (key, stored) in key.chunks_exact_mut(S::LANES).zip(stored.chunks_exact(S::LANES)) {
                s.store(s.mul(load(stored), scale), key);
            }
            E::rotate(s, key);
            out.copy_from_slice(&key[..out.len()]);
        }

        let row_len = self.shape.value_stride() * E::RUN;
        for (dimension, out) in values.as_chunks_mut::<PAGE>().0.iter_mut().enumerate() {
            for (run, row) in stored.chunks_exact_mut(E::RUN).zip(head.values.chunks_exact(row_len)) {
                run.copy_from_slice(&row[dimension * E::RUN..][..E::RUN]);
            }
            for at in (0..PAGE).step_by(S::LANES) {
                s.store(s.mul(load(&stored[at..]), s.load(&head.value_scales[at..])), &mut out[at..]);
            }
        }
    }
}
