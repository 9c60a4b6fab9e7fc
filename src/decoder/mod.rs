//! Decoders turn tokens into logits and remember what they were fed.
//!
//! A model is a tokenizer, a template and a [`Decoder`]. Nothing above this module knows more than that.

pub mod axera;
pub mod native;
mod view;

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

pub use self::native::Snapshot;
pub use self::view::{Embedded, View};
use crate::api::{Control, Image};
use crate::format::picture::{Framing, Undecodable};

pub trait Decoder: Send {
    fn limits(&self) -> Limits;

    /// Appends `batch`, of any length that fits the context, and returns the `wanted` logits.
    ///
    /// Cancellation is checked once per layer. After an error a part of the batch may have been kept:
    /// `rollback(usize::MAX)` tells how much is held.
    fn feed(&mut self, batch: Batch<'_>, wanted: Wanted<'_>, control: &Control) -> Result<&[f32], DecodeError>;

    /// How pictures are cut into views, if the model sees.
    fn framing(&self) -> Option<Framing> {
        None
    }

    /// Decodes a picture and encodes each of its views. What is held does not change.
    fn encode(&mut self, _image: &Image, _control: &Control) -> Result<Vec<Arc<Embedded>>, DecodeError> {
        Err(DecodeError::Blind)
    }

    /// Forgets all but the first `keep` slots, and returns how many are really left. That can be fewer, down to
    /// none, because a window layer or a recurrent one cannot be cut just anywhere, and a view not at all.
    ///
    /// A native decoder always reaches any slot of the last batch if that had up to 8 tokens, and the last 64 slots of
    /// the last longer one.
    fn rollback(&mut self, keep: usize) -> usize;

    /// Says that later prompts will probably part from the next one at `slot`, so that rollback should reach it.
    fn expect_fork(&mut self, _slot: usize) {}

    /// The longest batch that is fit for trying guesses: it costs little more than one token, gives the same logits as
    /// a token at a time, and can be rolled back to any slot.
    fn max_trial(&self) -> usize {
        1
    }

    /// All that is held now, if this kind of decoder can give it. Nothing large is copied.
    fn snapshot(&mut self) -> Option<Snapshot> {
        None
    }

    /// Replaces all that is held. The snapshot must come from the same weights. One of another shape, or too long for
    /// the context, is declined, and then nothing changes.
    fn restore(&mut self, _snapshot: &Snapshot) -> bool {
        false
    }

    /// Reads what [`Snapshot::write_to`] wrote and no more, if [`restore`](Self::restore) would take it.
    fn read_snapshot(&self, _input: &mut dyn Read) -> io::Result<Snapshot> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Where the work since the last call ran.
    fn take_usage(&mut self) -> Usage;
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
    /// The ids in the slots of a view mean nothing. The views are in order, and those that are not wholly within the
    /// batch are left out.
    Mixed(&'a [u32], &'a [View]),
}

impl<'a> Batch<'a> {
    /// One for each slot.
    pub fn ids(self) -> &'a [u32] {
        let (Self::Tokens(ids) | Self::Mixed(ids, _)) = self;
        ids
    }

    fn views_within(self, slots: Range<usize>) -> &'a [View] {
        let Self::Mixed(_, views) = self else { return &[] };
        let views = &views[views.partition_point(|view| view.slot < slots.start)..];
        &views[..views.partition_point(|view| view.slots().end <= slots.end)]
    }
}

/// Which logits to compute. The output head is the largest matrix of a small model, so ask for no more than needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted<'a> {
    None,
    /// One row, for the last slot.
    Last,
    /// That row, of which only the logits of these ids are needed. They rise. The others may be any finite number.
    Among(&'a [u32]),
    /// A row for each slot of the batch.
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The NPU, if one did any of the work.
    pub npu: Option<String>,
    /// Whether a fault, a failed allocation or a limit moved work to the CPU.
    pub fallback: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the request was cancelled")]
    Cancelled,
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
    Blind,
    #[error("a picture {0}")]
    Picture(#[from] Undecodable),
    /// An NPU that runs the whole model has failed, and the decoder is of no more use.
    #[error("{0}")]
    Device(String),
}
