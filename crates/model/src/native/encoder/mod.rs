//! Transformer encoders, for images and for texts to embed.
//!
//! Every row may attend to every other, so all of an input goes through a layer before any of it goes through the next.
//! Only one layer's keys and values are ever kept.

mod dense;
mod layer;
mod pass;

pub use self::dense::{BLOCK, Dense, narrowed};
pub use self::layer::{Attention, FeedForward, Layer, Norms};
pub use self::pass::{BufferSizes, Buffers, EncoderPass, span};
