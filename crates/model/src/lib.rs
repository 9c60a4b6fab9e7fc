//! Models as weights and arithmetic: the [`Decoder`] and [`TextEncoder`] traits, their [`native`] implementations for GGUF
//! files, and the [`linear`] op through which those reach an accelerator.

mod decoder;
pub mod linear;
pub mod native;
mod sequence;
mod text_encoder;
mod tile;

pub use self::decoder::{Batch, DecodeError, Decoder, Limits, LogitsRequest, SequenceInput};
pub use self::linear::DeviceUsage;
pub use self::native::Snapshot;
pub use self::sequence::{KvState, SequenceState, SingleSequence};
pub use self::text_encoder::{Text, TextEncoder};
pub use self::tile::{Tile, TileEmbeddings};
