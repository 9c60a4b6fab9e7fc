//! Models as weights and arithmetic: the [`Decoder`] trait, its [`native`] implementation for GGUF files, and the
//! [`linear`] op through which that reaches an accelerator.

mod decoder;
pub mod linear;
pub mod native;
mod sequence;
mod tile;

pub use self::decoder::{Batch, DecodeError, Decoder, Limits, LogitsRequest, SequenceInput};
pub use self::linear::DeviceUsage;
pub use self::native::Snapshot;
pub use self::sequence::{KvState, SequenceState, SingleSequence};
pub use self::tile::{Tile, TileEmbeddings};
