//! What a forward pass works with. It is all allocated beforehand, from the needs that loading collected.

use std::ops::Range;

use super::state::{CacheShape, Layout, State};
use crate::cpu::attention::{KvType, PageShape, Partials};
use crate::cpu::rope::{Rope, Rotation};
use crate::cpu::{Lease, MAX_BATCH};
use crate::linear::Linear;

/// The widest row that each buffer must hold, and the state that the layers keep.
#[derive(Default)]
pub struct Needs {
    /// Of the residual stream.
    pub width: usize,
    pub widest_input: usize,
    temporaries: [usize; 4],
    pub layout: Layout,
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

    /// Returns the index in [`Workspace::rotations`], which all layers with an equal `rope` share.
    pub fn rope(&mut self, rope: &Rope) -> usize {
        self.ropes.iter().position(|known| known == rope).unwrap_or_else(|| {
            self.ropes.push(rope.clone());
            self.ropes.len() - 1
        })
    }

    pub fn buffer_bytes(&self) -> u64 {
        let floats = MAX_BATCH * (2 * self.width + self.temporaries.iter().sum::<usize>());
        (floats * size_of::<f32>() + Linear::working_bytes(self.widest_input) + Partials::BYTES) as u64
    }
}

/// Each buffer has room for a row for every token of a full batch.
pub struct Workspace {
    width: usize,
    /// Always f32: that of some models outgrows a half.
    pub residual: Vec<f32>,
    /// What a block will add to the residual.
    pub update: Vec<f32>,
    /// For use within one block.
    pub temporaries: [Vec<f32>; 4],
    pub state: State,
    pub rotations: Vec<Rotation>,
    pub partials: Partials,
    pub linear: Linear,
}

impl Workspace {
    pub fn new(needs: &Needs, kv_type: KvType) -> Self {
        let buffer = |width: usize| vec![0.0; MAX_BATCH * width];
        Self {
            width: needs.width,
            residual: buffer(needs.width),
            update: buffer(needs.width),
            temporaries: needs.temporaries.map(buffer),
            state: State::new(needs.layout.with_type(kv_type)),
            rotations: needs.ropes.iter().cloned().map(Rotation::new).collect(),
            partials: Partials::new(),
            linear: Linear::new(needs.widest_input),
        }
    }
}

/// One batch on its way through the layers.
pub struct Pass<'a> {
    pub lease: Lease<'a>,
    pub space: &'a mut Workspace,
    /// The cache slots of the tokens that are still being worked on. Row 0 of each buffer is the first of them.
    pub slots: Range<usize>,
}

impl<'a> Pass<'a> {
    pub fn new(lease: Lease<'a>, space: &'a mut Workspace, slots: Range<usize>) -> Self {
        let mut pass = Self { lease, space, slots };
        pass.set_positions();
        pass
    }

    pub fn tokens(&self) -> usize {
        self.slots.len()
    }

    /// The length of the residual stream.
    pub fn stream_len(&self) -> usize {
        self.tokens() * self.space.width
    }

    /// Stops work on all but the last `keep` tokens, because nobody will read what becomes of the others.
    pub fn narrow(&mut self, keep: usize) {
        let end = self.stream_len();
        self.space.residual.copy_within(end - keep * self.space.width..end, 0);
        self.slots.start = self.slots.end - keep;
        self.set_positions();
    }

    fn set_positions(&mut self) {
        for rotation in &mut self.space.rotations {
            rotation.set(self.slots.len(), |token, _| self.slots.start + token);
        }
    }
}
