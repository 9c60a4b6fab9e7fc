//! The parts that layers are made of. Each reads the residual stream and leaves its result in the pass's `update`.

mod attention;
mod feed_forward;
mod rope;

pub use attention::{Attention, AttentionSpec};
pub use feed_forward::FeedForward;
