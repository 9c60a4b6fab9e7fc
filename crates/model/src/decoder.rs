//! Decoders turn tokens into logits. A model is a tokenizer, a template and a [`Decoder`], and nothing above this crate
//! knows more than that.
//!
//! A decoder has the weights and the scratch memory. What a conversation has said so far is in a [`SequenceState`],
//! which its request owns.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use promptd_image::{Image, ImagePreprocessor, Undecodable};
use promptd_util::CancelToken;

use crate::{DeviceUsage, KvState, SequenceState, Snapshot, Tile, TileEmbeddings};

pub trait Decoder: Send {
    fn limits(&self) -> Limits;

    /// An empty KV cache for one sequence. Only this decoder may be given it.
    fn new_kv_state(&self) -> Box<dyn KvState>;

    /// Appends a batch to one sequence, and leaves the logits that were asked for in its state.
    ///
    /// The batch may have any length that fits the context. Cancellation is checked once per layer. After an error a
    /// part of the batch may have been kept, which `n_past` tells. In a time slice it may end as
    /// [`Paused`](DecodeError::Paused).
    fn forward_one(&mut self, input: &mut SequenceInput<'_>) -> Result<(), DecodeError>;

    /// The same for several sequences, with a result for each that does not depend on the others. A decoder that can
    /// share the reading of its weights between them overrides this.
    fn forward(&mut self, inputs: &mut [SequenceInput<'_>]) -> Vec<Result<(), DecodeError>> {
        inputs.iter_mut().map(|input| self.forward_one(input)).collect()
    }

    /// How images are cut into tiles, if the model has vision.
    fn preprocessor(&self) -> Option<ImagePreprocessor> {
        None
    }

    /// Decodes an image and runs the vision encoder on each of its tiles. One that is paused goes on where it stopped,
    /// unless another has been begun meanwhile.
    fn encode(
        &mut self,
        _image: &Image,
        _usage: &mut DeviceUsage,
        _cancel: &CancelToken,
    ) -> Result<Vec<Arc<TileEmbeddings>>, DecodeError> {
        Err(DecodeError::NoVision)
    }

    /// The longest batch that is fit for verifying a draft: it costs little more than one token, gives the same logits
    /// as a token at a time, and can be rolled back to any slot.
    fn max_draft(&self) -> usize {
        1
    }

    /// Reads what [`Snapshot::write_to`] wrote and no more, if a state of this decoder could restore it.
    fn read_snapshot(&self, _input: &mut dyn Read) -> io::Result<Snapshot> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// One sequence's share of a forward pass.
pub struct SequenceInput<'a> {
    pub state: &'a mut SequenceState,
    pub batch: Batch<'a>,
    pub logits: LogitsRequest<'a>,
    pub cancel: &'a CancelToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Slots for the prompt and the reply together.
    pub context: usize,
    /// The longest prompt, which can be shorter than the context.
    pub prompt: usize,
    /// Logits in a row.
    pub vocabulary: usize,
}

/// What goes into the next slots. The decoder keeps track of positions, which need not equal slots.
#[derive(Clone, Copy, Debug)]
pub enum Batch<'a> {
    Tokens(&'a [u32]),
    /// The ids in the slots of a tile mean nothing. The tiles are in order, and those that are not wholly within the
    /// batch are left out, except for one in which a paused batch stopped.
    Mixed(&'a [u32], &'a [Tile]),
}

impl<'a> Batch<'a> {
    /// One for each slot.
    pub fn ids(self) -> &'a [u32] {
        let (Self::Tokens(ids) | Self::Mixed(ids, _)) = self;
        ids
    }

    pub(crate) fn tiles_within(self, slots: Range<usize>) -> &'a [Tile] {
        let Self::Mixed(_, tiles) = self else { return &[] };
        let tiles = &tiles[tiles.partition_point(|tile| tile.slot < slots.start)..];
        &tiles[..tiles.partition_point(|tile| tile.slots().end <= slots.end)]
    }
}

/// Which logits to compute. The output head is the largest matrix of a small model, so ask for no more than needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogitsRequest<'a> {
    None,
    /// One row, for the last slot.
    Last,
    /// That row, of which only the logits of these ids are needed. They rise. The others may be any finite number.
    Among(&'a [u32]),
    /// A row for each slot of the batch.
    All,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the request was cancelled")]
    Cancelled,
    /// Its time slice ended, or it was preempted. Given the tokens from `n_past` on, it goes on where it stopped.
    #[error("the request was paused")]
    Paused,
    #[error("{needed} tokens do not fit in a context of {context}")]
    ContextFull { needed: usize, context: usize },
    #[error("token {token} is outside the model's vocabulary of {vocabulary}")]
    UnknownToken { token: u32, vocabulary: usize },
    #[error("the model computed a value that is not a number, so its file is probably damaged")]
    NotFinite,
    /// The decoder is of no more use.
    #[error("its file was changed in place while in use, or the disk could not read it")]
    FileChanged,
    #[error("it takes no pictures without a projector")]
    NoVision,
    #[error("a picture {0}")]
    Image(#[from] Undecodable),
    /// An NPU that runs the whole model has failed, and the decoder is of no more use.
    #[error("{0}")]
    Device(String),
}
