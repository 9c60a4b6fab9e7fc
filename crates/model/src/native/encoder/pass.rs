//! Some inputs on their way through an encoder, and the buffers that they work in.

use std::ops::Range;

use promptd_kernels::bidirectional::KvBuffer;
use promptd_kernels::npu_attention::HeadShape;
use promptd_kernels::rope::{Axis, Rope, RopeTable};
use promptd_kernels::{Cancelled, Lease, MAX_BATCH};
use promptd_util::CancelToken;

use super::Layer;
use crate::linear::Linear;

pub struct BufferSizes {
    /// The most rows of an input.
    pub rows: usize,
    width: usize,
    heads: HeadShape,
    /// The widest row of each of [`Buffers::wide`].
    wide: [usize; 3],
    ropes: Vec<Rope>,
}

impl BufferSizes {
    /// The `layers` have heads of one shape, and use these `ropes`. What comes before and after them needs rows of `wide`.
    pub fn new<'a>(
        rows: usize,
        width: usize,
        wide: usize,
        layers: impl Iterator<Item = &'a Layer>,
        ropes: &[Rope],
    ) -> Self {
        let mut sizes = Self { rows, width, heads: HeadShape::default(), wide: [wide, 0, 0], ropes: ropes.to_vec() };
        for layer in layers {
            sizes.heads = layer.attention.heads;
            sizes.wide.iter_mut().zip(layer.wide_rows()).for_each(|(widest, width)| *widest = width.max(*widest));
        }
        sizes
    }

    pub fn bytes(&self) -> usize {
        let angles: usize = self.ropes.iter().map(|rope| 2 * rope.frequencies.len()).sum();
        let whole =
            self.rows * (self.width + self.query_width() + angles) + KvBuffer::floats(self.kv_width(), self.rows);
        let batch = self.width + self.query_width() + 2 * self.kv_width() + self.wide.iter().sum::<usize>();
        (whole + MAX_BATCH * batch) * size_of::<f32>()
    }

    fn query_width(&self) -> usize {
        self.heads.heads * self.heads.key_width
    }

    fn kv_width(&self) -> usize {
        self.heads.kv_heads * self.heads.key_width
    }
}

/// Their pages cost nothing until an input that large arrives.
pub struct Buffers {
    /// These have a row for each of the pass's.
    pub residual: Vec<f32>,
    pub(super) queries: Vec<f32>,
    pub(super) kv: KvBuffer,
    /// These have a row for each of a batch's.
    pub(super) keys: Vec<f32>,
    pub(super) values: Vec<f32>,
    pub(super) mixed: Vec<f32>,
    pub(super) update: Vec<f32>,
    /// For a hidden layer, for its second half if it is gated, and for an input that is clamped.
    pub wide: [Vec<f32>; 3],
    /// For each batch, a table of each RoPE.
    pub(super) rotations: Vec<Vec<RopeTable>>,
}

impl Buffers {
    pub fn new(sizes: &BufferSizes) -> Self {
        let batch = |width: usize| vec![0.0; MAX_BATCH * width];
        let tables = |_| sizes.ropes.iter().cloned().map(RopeTable::new).collect();
        Self {
            residual: vec![0.0; sizes.rows * sizes.width],
            queries: vec![0.0; sizes.rows * sizes.query_width()],
            kv: KvBuffer::new(sizes.heads.kv_heads, sizes.heads.key_width, sizes.rows),
            keys: batch(sizes.kv_width()),
            values: batch(sizes.kv_width()),
            mixed: batch(sizes.query_width()),
            update: batch(sizes.width),
            wide: sizes.wide.map(batch),
            rotations: batches(sizes.rows).map(tables).collect(),
        }
    }
}

pub struct EncoderPass<'a> {
    pub lease: Lease<'a>,
    pub linear: &'a mut Linear,
    pub buffers: &'a mut Buffers,
    /// The rows of each input, one after another. Several must fit in one batch.
    pub inputs: &'a [Range<usize>],
    cancel: &'a CancelToken,
    /// The batches of all layers that it has been through, before any pause and since.
    done: &'a mut usize,
    /// How many of those a resumed pass has yet to skip.
    to_skip: usize,
    has_advanced: bool,
}

impl<'a> EncoderPass<'a> {
    /// `position` is that of a row, for RoPE.
    pub fn new(
        lease: Lease<'a>,
        cancel: &'a CancelToken,
        linear: &'a mut Linear,
        buffers: &'a mut Buffers,
        inputs: &'a [Range<usize>],
        position: impl Fn(usize, Axis) -> usize,
        done: &'a mut usize,
    ) -> Self {
        linear.begin_batch();
        let pass = Self { lease, linear, buffers, inputs, cancel, to_skip: *done, done, has_advanced: false };
        assert!(inputs.len() == 1 || pass.rows() <= MAX_BATCH);
        for (batch, rotations) in batches(pass.rows()).zip(&mut pass.buffers.rotations) {
            for rotation in rotations {
                rotation.set(batch.len(), |row, axis| position(batch.start + row, axis));
            }
        }
        pass
    }

    pub fn rows(&self) -> usize {
        self.inputs.last().map_or(0, |last| last.end)
    }

    /// Calls `step` with each batch of `count` rows. Between them, other work can have the cores, and the
    /// pass can pause. So all that a layer does has to be in a step.
    pub fn in_batches(&mut self, count: usize, mut step: impl FnMut(&mut Self, Range<usize>)) -> Result<(), Cancelled> {
        for batch in batches(count) {
            if self.to_skip > 0 {
                self.to_skip -= 1;
                continue;
            }
            self.lease.yield_point()?;
            if self.cancel.should_pause(self.has_advanced) {
                return Err(Cancelled);
            }
            step(self, batch);
            *self.done += 1;
            self.has_advanced = true;
        }
        Ok(())
    }
}

fn batches(count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(MAX_BATCH).map(move |first| first..count.min(first + MAX_BATCH))
}

/// The values of these rows.
pub fn span(rows: &Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}
