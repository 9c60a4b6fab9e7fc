//! What a forward pass works with. It is all allocated beforehand, from the needs that loading collected.

use promptd_kernels::MAX_BATCH;
use promptd_kernels::attention::{KvType, PageShape, Partials};
use promptd_kernels::rope::{Rope, RopeTable};

use super::state::{CacheShape, KvLayout, REACH, RecurrentShape};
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
    /// With LongRoPE: the longest context for those, and what replaces them in any other.
    pub long_rope: Option<(usize, Rope)>,
}

impl Needs {
    /// Makes the first temporaries at least this wide.
    pub fn temporaries(&mut self, widths: &[usize]) {
        for (widest, width) in self.temporaries.iter_mut().zip(widths) {
            *widest = (*widest).max(*width);
        }
    }

    /// Adds a KV cache, and returns its index in [`KvLayout::caches`].
    pub fn cache(&mut self, heads: usize, key_width: usize, value_width: usize, window: Option<usize>) -> usize {
        let page = PageShape { kv_type: KvType::default(), heads, key_width, value_width };
        self.layout.caches.push(CacheShape { page, window });
        self.layout.caches.len() - 1
    }

    /// The width of a temporary for a recurrent layer's results of `width`. A replay writes from its sequence's first row on,
    /// which may be the batch's last.
    pub fn with_room_to_replay(width: usize) -> usize {
        width + (width * REACH).div_ceil(MAX_BATCH)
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

    pub fn ropes(&self) -> &[Rope] {
        &self.ropes
    }

    /// Picks LongRoPE's factors once for all tokens, since cached keys have been rotated by them.
    pub fn fit_to(&mut self, context: usize) {
        if let Some((_, long)) = self.long_rope.take_if(|(original, _)| context > *original) {
            self.ropes.fill(long);
            self.layout.has_long_rope = true;
        }
    }

    pub fn buffer_bytes(&self) -> u64 {
        let carried = self.width + self.embedded_width + self.streams_width;
        let floats = MAX_BATCH * (carried + self.width + self.temporaries.iter().sum::<usize>());
        (floats * size_of::<f32>() + Linear::working_bytes(self.widest_input) + Partials::BYTES) as u64
    }
}

/// Each buffer has room for a row for every token of a full batch.
pub struct Workspace {
    pub width: usize,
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
    /// For the logits of several sequences. It grows to what a pass asks for.
    pub logits: Vec<f32>,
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
            logits: Vec::new(),
        }
    }

    /// The buffers that one layer hands to the next, each with the width of its rows.
    pub fn carried(&mut self) -> [(&mut [f32], usize); 3] {
        [&mut self.residual, &mut self.embedded, &mut self.streams].map(|buffer| {
            let width = buffer.len() / MAX_BATCH;
            (&mut buffer[..], width)
        })
    }
}
