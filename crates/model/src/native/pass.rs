//! What a forward pass works with. It is all allocated beforehand, from the needs that loading collected.

use std::ops::Range;

use promptd_kernels::attention::{KvType, PageShape, Partials};
use promptd_kernels::rope::{Rope, RopeTable};
use promptd_kernels::vector::{RmsNorm, add_batch, add_rms_norm};
use promptd_kernels::{Lease, MAX_BATCH};

use super::state::{CacheShape, KvLayout, RecurrentShape, State};
use crate::Tile;
use crate::linear::{Catalogue, Linear};

/// The widest row that each buffer must hold, and the state that the layers keep.
#[derive(Default)]
pub struct Needs {
    /// Of the residual stream.
    pub width: usize,
    pub embedded_width: usize,
    pub streams_width: usize,
    pub widest_input: usize,
    /// What an NPU may be offered.
    pub weights: Catalogue,
    temporaries: [usize; 5],
    pub layout: KvLayout,
    ropes: Vec<Rope>,
}

impl Needs {
    /// Makes the first temporaries at least this wide.
    pub fn temporaries(&mut self, widths: &[usize]) {
        for (widest, width) in self.temporaries.iter_mut().zip(widths) {
            *widest = (*widest).max(*width);
        }
    }

    /// Adds a KV cache, and returns its index in [`State::caches`].
    pub fn cache(&mut self, heads: usize, key_width: usize, value_width: usize, window: Option<usize>) -> usize {
        let page = PageShape { kv_type: KvType::default(), heads, key_width, value_width };
        self.layout.caches.push(CacheShape { page, window });
        self.layout.caches.len() - 1
    }

    /// Adds a recurrent layer, and returns the size of those before it.
    pub fn recurrent(&mut self, shape: RecurrentShape) -> RecurrentShape {
        let before = self.layout.recurrent_total();
        self.layout.recurrent.push(shape);
        before
    }

    /// Returns the index in [`Workspace::rotations`], which all layers with an equal `rope` share.
    pub fn rope(&mut self, rope: &Rope) -> usize {
        self.ropes.iter().position(|known| known == rope).unwrap_or_else(|| {
            self.ropes.push(rope.clone());
            self.ropes.len() - 1
        })
    }

    pub fn buffer_bytes(&self) -> u64 {
        let carried = self.width + self.embedded_width + self.streams_width;
        let floats = MAX_BATCH * (carried + self.width + self.temporaries.iter().sum::<usize>());
        (floats * size_of::<f32>() + Linear::working_bytes(self.widest_input) + Partials::BYTES) as u64
    }
}

/// Each buffer has room for a row for every token of a full batch.
pub struct Workspace {
    width: usize,
    /// Always f32: that of some models outgrows a half.
    pub residual: Vec<f32>,
    /// The residual as it began, for models whose layers look back at it.
    pub embedded: Vec<f32>,
    /// For models that have several residual streams, and work on one at a time.
    pub streams: Vec<f32>,
    /// What a block will add to the residual.
    pub update: Vec<f32>,
    /// For use within one block.
    pub temporaries: [Vec<f32>; 5],
    pub rotations: Vec<RopeTable>,
    pub partials: Partials,
    pub linear: Linear,
}

impl Workspace {
    pub fn new(needs: &Needs) -> Self {
        let buffer = |width: usize| vec![0.0; MAX_BATCH * width];
        Self {
            width: needs.width,
            residual: buffer(needs.width),
            embedded: buffer(needs.embedded_width),
            streams: buffer(needs.streams_width),
            update: buffer(needs.width),
            temporaries: needs.temporaries.map(buffer),
            rotations: needs.ropes.iter().cloned().map(RopeTable::new).collect(),
            partials: Partials::default(),
            linear: Linear::new(needs.widest_input),
        }
    }
}

/// One batch on its way through the layers.
pub struct Pass<'a> {
    pub lease: Lease<'a>,
    pub space: &'a mut Workspace,
    pub state: &'a mut State,
    /// The cache slots of the tokens that are still being worked on. Row 0 of each buffer is the first of them.
    pub slots: Range<usize>,
    pub ids: &'a [u32],
    /// What stands in some slots in place of tokens.
    pub tiles: &'a [Tile],
    /// How many of the last tokens get logits.
    n_outputs: usize,
    /// The layers that have yet to write to the state.
    writers: usize,
}

impl<'a> Pass<'a> {
    pub fn new(
        lease: Lease<'a>,
        space: &'a mut Workspace,
        state: &'a mut State,
        slots: Range<usize>,
        ids: &'a [u32],
        tiles: &'a [Tile],
        n_outputs: usize,
    ) -> Self {
        space.linear.begin_batch();
        let mut pass = Self { writers: state.writers(), lease, space, state, slots, ids, tiles, n_outputs };
        pass.set_positions();
        pass
    }

    pub fn width(&self) -> usize {
        self.space.width
    }

    pub fn tokens(&self) -> usize {
        self.slots.len()
    }

    /// The length of the residual stream.
    pub fn stream_len(&self) -> usize {
        self.tokens() * self.space.width
    }

    /// Adds the update to the residual stream, through `norm` if there is one.
    pub fn add_update(&mut self, norm: Option<&RmsNorm>) {
        let len = self.stream_len();
        let residual = &mut self.space.residual[..len];
        let update = &self.space.update;
        match norm {
            Some(norm) => add_rms_norm(&self.lease, residual, update, norm),
            None => add_batch(&self.lease, residual, update),
        }
    }

    pub fn narrows_after_next_write(&self) -> bool {
        self.writers == 1 && self.n_outputs < self.tokens()
    }

    /// A layer has stored what it keeps of all the tokens. After the last such layer nobody will read what becomes of
    /// a token without logits, so work on those stops.
    pub fn state_written(&mut self) {
        if self.narrows_after_next_write() {
            let kept = self.tokens() - self.n_outputs..self.tokens();
            for buffer in [&mut self.space.residual, &mut self.space.embedded, &mut self.space.streams] {
                let width = buffer.len() / MAX_BATCH;
                buffer.copy_within(kept.start * width..kept.end * width, 0);
            }
            self.slots.start += kept.start;
            self.ids = &self.ids[kept];
            self.set_positions();
        }
        self.writers -= 1;
    }

    fn set_positions(&mut self) {
        for rotation in &mut self.space.rotations {
            rotation.set(self.slots.len(), |token, axis| self.state.spans.position(self.slots.start + token, axis));
        }
    }
}
