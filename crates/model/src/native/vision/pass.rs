//! One tile on its way through an encoder, and the buffers that it works in.

use std::ops::Range;

use promptd_image::{Family, Size};
use promptd_kernels::bidirectional::KvBuffer;
use promptd_kernels::rope::{Axis, Rope, RopeStyle, RopeTable};
use promptd_kernels::{Cancelled, Lease, MAX_BATCH};
use promptd_util::CancelToken;

use super::dense::BLOCK;
use super::sizes::Sizes;
use crate::linear::Linear;

const ROPE_BASE: f32 = 10_000.0;

/// Their pages cost nothing until a tile that large arrives.
pub struct Buffers {
    /// These two have a row for each patch of a tile.
    pub residual: Vec<f32>,
    pub queries: Vec<f32>,
    pub kv: KvBuffer,
    /// These have a row for each patch of a batch.
    pub narrow: [Vec<f32>; 2],
    pub wide: Vec<f32>,
    /// One for each batch, if the encoder uses RoPE.
    pub rotations: Vec<RopeTable>,
}

impl Buffers {
    pub(super) fn new(sizes: &Sizes) -> Self {
        let patches = sizes.most_patches();
        let head_width = sizes.width / sizes.heads;
        let rope_tables = if sizes.preprocessor.family == Family::Qwen { patches.div_ceil(MAX_BATCH) } else { 0 };
        Self {
            residual: vec![0.0; patches * sizes.width],
            queries: vec![0.0; patches * sizes.width],
            kv: KvBuffer::new(sizes.heads, head_width, patches),
            narrow: [(); 2].map(|()| vec![0.0; MAX_BATCH * sizes.width]),
            wide: vec![0.0; MAX_BATCH * widest(sizes)],
            rotations: (0..rope_tables).map(|_| RopeTable::new(rope(head_width))).collect(),
        }
    }

    pub(super) fn bytes(sizes: &Sizes) -> usize {
        let patches = sizes.most_patches();
        let width = sizes.width;
        let whole = patches * (2 * width + width / sizes.heads) + KvBuffer::floats(width, patches);
        (whole + MAX_BATCH * (2 * width + widest(sizes))) * size_of::<f32>()
    }
}

fn widest(sizes: &Sizes) -> usize {
    let merged = if sizes.preprocessor.family == Family::Qwen { sizes.merged_width() } else { sizes.width };
    sizes.hidden.next_multiple_of(BLOCK).max(sizes.patch_len()).max(merged)
}

/// 2D RoPE: the first half of a head's pairs rotates with the row, and the second with the column.
fn rope(head_width: usize) -> Rope {
    let each = head_width / 4;
    let frequencies = (0..2 * each).map(|pair| ROPE_BASE.powf(-((pair % each) as f32) / each as f32)).collect();
    let axes = (0..2 * each).map(|pair| if pair < each { Axis::Row } else { Axis::Column }).collect();
    Rope { style: RopeStyle::Neox, frequencies, axes }
}

pub struct EncoderPass<'a> {
    pub lease: Lease<'a>,
    pub linear: &'a mut Linear,
    pub buffers: &'a mut Buffers,
    pub sizes: &'a Sizes,
    pub patches: Patches,
    cancel: &'a CancelToken,
    /// The batches of all layers that the tile has been through, before any pause and since.
    done: &'a mut usize,
    /// How many of those a resumed pass has yet to skip.
    to_skip: usize,
    has_advanced: bool,
}

/// The patches of a tile, token by token.
#[derive(Clone, Copy)]
pub struct Patches {
    pub size: Size,
    merge: usize,
}

impl Patches {
    /// The row and the column of a patch.
    pub fn place(self, patch: usize) -> (usize, usize) {
        let Self { size, merge } = self;
        let token = patch / (merge * merge);
        let within = patch % (merge * merge);
        let across = size.width / merge;
        (token / across * merge + within / merge, token % across * merge + within % merge)
    }
}

impl<'a> EncoderPass<'a> {
    /// `grid` counts tokens.
    pub fn new(
        lease: Lease<'a>,
        cancel: &'a CancelToken,
        linear: &'a mut Linear,
        buffers: &'a mut Buffers,
        sizes: &'a Sizes,
        grid: Size,
        done: &'a mut usize,
    ) -> Self {
        linear.begin_batch();
        let patches = Patches { size: grid.map(|tokens| tokens * sizes.merge), merge: sizes.merge };
        for (batch, rotation) in batches(patches.size.area()).zip(&mut buffers.rotations) {
            rotation.set(batch.len(), |patch, axis| {
                let (row, column) = patches.place(batch.start + patch);
                if axis == Axis::Row { row } else { column }
            });
        }
        Self { lease, linear, buffers, sizes, patches, cancel, to_skip: *done, done, has_advanced: false }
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
