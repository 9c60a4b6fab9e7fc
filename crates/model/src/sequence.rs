//! The state of one sequence, apart from the weights that all sequences share.

use std::any::Any;
use std::sync::Arc;

use promptd_image::Image;
use promptd_util::CancelToken;

use crate::{Batch, DecodeError, Decoder, DeviceUsage, LogitsRequest, SequenceInput, Snapshot, TileEmbeddings};

/// The KV cache and the recurrent state of one sequence.
pub trait KvState: Any + Send {
    /// The slots in use. It falls by itself if a device is given more sequences than it has caches.
    fn n_past(&self) -> usize;

    /// Forgets all but the first `keep` slots, and returns how many are really left. That can be fewer, down to
    /// none, because a sliding-window layer or a recurrent one cannot be cut just anywhere, and a tile not at all.
    ///
    /// A native decoder always reaches any slot of the last batch if that had up to 8 tokens, and the last 64 slots of
    /// the last longer one.
    fn rollback(&mut self, keep: usize) -> usize;

    /// Says that later prompts will probably part from the next one at `slot`, so that rollback should reach it.
    fn expect_fork(&mut self, _slot: usize) {}

    /// What the output head was given for `slot`, if that got logits in the last pass of a model that has a prediction
    /// layer, or of the layer itself.
    fn hidden(&self, _slot: usize) -> Option<&[f32]> {
        None
    }

    /// Gives a prediction layer the hidden state that chose each token of its next batch, in rows of `width`.
    fn set_hidden(&mut self, _width: usize, _rows: &[f32]) {}

    /// All that is held now, if this kind of state can give it. Nothing large is copied.
    fn snapshot(&self) -> Option<Snapshot> {
        None
    }

    /// Replaces all that is held. The snapshot must come from the same weights. One of another shape, or too long for
    /// the context, is declined, and then nothing changes.
    fn restore(&mut self, _snapshot: &Snapshot) -> bool {
        false
    }

    /// For a device that has a few whole caches and gives no snapshots. Takes one that is free, unless it has one, and
    /// returns whether it now has. A state that has none takes the least recently used at its next pass.
    fn reserve(&mut self) -> bool {
        false
    }

    /// On such a device, replaces all that is held with at most `keep` slots of `source`. Returns how many.
    fn copy_from(&mut self, _source: &dyn KvState, _keep: usize) -> usize {
        self.rollback(0)
    }
}

impl dyn KvState {
    /// For the decoder that made it.
    pub fn downcast_ref<T: KvState>(&self) -> &T {
        (self as &dyn Any).downcast_ref().expect("a decoder is given only its own states")
    }

    /// For the decoder that made it.
    pub fn downcast<T: KvState>(&mut self) -> &mut T {
        (self as &mut dyn Any).downcast_mut().expect("a decoder is given only its own states")
    }
}

pub struct SequenceState {
    pub kv: Box<dyn KvState>,
    /// The rows that the last forward pass was asked for.
    pub logits: Vec<f32>,
    /// Where its passes have run.
    pub usage: DeviceUsage,
}

impl SequenceState {
    pub fn new(decoder: &(impl Decoder + ?Sized)) -> Self {
        Self { kv: decoder.new_kv_state(), logits: Vec::new(), usage: DeviceUsage::default() }
    }
}

/// A decoder with one sequence, for commands that measure a model, and for tests.
pub struct SingleSequence<D: Decoder + ?Sized = dyn Decoder> {
    pub state: SequenceState,
    pub decoder: Box<D>,
}

impl<D: Decoder + ?Sized> SingleSequence<D> {
    pub fn new(decoder: Box<D>) -> Self {
        Self { state: SequenceState::new(&*decoder), decoder }
    }

    pub fn forward(
        &mut self,
        batch: Batch<'_>,
        logits: LogitsRequest<'_>,
        cancel: &CancelToken,
    ) -> Result<&[f32], DecodeError> {
        self.decoder.forward_one(&mut SequenceInput { state: &mut self.state, batch, logits, cancel })?;
        Ok(&self.state.logits)
    }

    pub fn encode(&mut self, image: &Image, cancel: &CancelToken) -> Result<Vec<Arc<TileEmbeddings>>, DecodeError> {
        self.decoder.encode(image, &mut self.state.usage, cancel)
    }

    pub fn rollback(&mut self, keep: usize) -> usize {
        self.state.kv.rollback(keep)
    }
}
