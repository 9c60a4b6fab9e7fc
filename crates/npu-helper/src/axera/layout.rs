//! The memory that the daemon shares with all the helpers of one model.

use std::ops::Range;
use std::sync::atomic::AtomicU32;

use serde::{Deserialize, Serialize};

use super::super::shared::Shared;
use super::protocol::{EncoderShape, Sizes, VALUE};

/// A token's position in time, and its row and column in an image, for M-RoPE.
pub const AXES: usize = 3;

/// Where things lie. The areas of 32-bit values come first, so that each is aligned.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SharedLayout {
    pub sizes: Sizes,
    pub chunk: usize,
    pub encoder: Option<EncoderShape>,
}

impl SharedLayout {
    const SIGNALS: usize = 128;

    /// A u32 for each axis of each token.
    pub fn positions(&self) -> Range<usize> {
        nth(Self::SIGNALS, 0, self.chunk * AXES * size_of::<u32>())
    }

    pub fn deepstack_levels(&self) -> usize {
        self.encoder.map_or(0, |encoder| encoder.outputs.saturating_sub(1))
    }

    /// For each token, a row of f32 to add to the output of the layer `level`.
    pub fn deepstack(&self, level: usize) -> Range<usize> {
        nth(self.positions().end, level, self.chunk * self.sizes.hidden * size_of::<f32>())
    }

    /// The encoder's outputs, one after another.
    pub fn features(&self) -> Range<usize> {
        let bytes = self.encoder.map_or(0, |encoder| encoder.outputs * encoder.output_bytes);
        nth(self.deepstack(self.deepstack_levels()).start, 0, bytes)
    }

    /// A row of the hidden size for each token. It also carries the hidden state from one card to the next.
    pub fn input(&self) -> Range<usize> {
        nth(self.features().end, 0, self.chunk * self.sizes.hidden * VALUE)
    }

    /// A row of this layer's extra input for each token.
    pub fn per_layer(&self, layer: usize) -> Range<usize> {
        nth(self.input().end, layer, self.chunk * self.sizes.per_layer * VALUE)
    }

    pub fn logits(&self, row: usize) -> Range<usize> {
        nth(self.per_layer(self.sizes.layers).start, row, self.sizes.result() * VALUE)
    }

    /// The encoder's input.
    pub fn pixels(&self) -> Range<usize> {
        nth(self.logits(self.chunk).start, 0, self.encoder.map_or(0, |encoder| encoder.input_bytes))
    }

    /// Only the pages that are touched take memory, and most of those for logits never are.
    pub fn bytes(&self) -> usize {
        self.pixels().end
    }
}

/// One of the areas of `bytes` each that follow `start`.
fn nth(start: usize, index: usize, bytes: usize) -> Range<usize> {
    start + index * bytes..start + (index + 1) * bytes
}

/// The start of shared memory, which both ends use while a chunk runs.
#[repr(C)]
pub struct Signals {
    /// Set by the daemon, and seen before the next graph.
    pub cancel: AtomicU32,
    /// Counts the graphs that have run.
    pub progress: AtomicU32,
}

impl Signals {
    #[allow(unsafe_code)]
    pub fn of(shared: &Shared) -> &Self {
        let address = shared.address(0, size_of::<Self>()).expect("the layout starts with the signals");
        // SAFETY: the map is page-aligned and outlives the borrow, any bits are valid, and both ends use these bytes
        // only as atomics.
        unsafe { &*address.cast() }
    }
}
