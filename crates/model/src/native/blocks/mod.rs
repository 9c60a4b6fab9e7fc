//! The parts that layers are made of.

mod attention;
mod attention_spec;
mod delta_net;
mod experts;
mod feed_forward;
mod per_layer;
mod rope;
mod streams;

pub use attention::Attention;
pub use attention_spec::AttentionSpec;
pub use delta_net::DeltaNet;
pub use experts::{BesideExperts, Experts};
pub use feed_forward::FeedForward;
pub use per_layer::{KeepEmbeddings, PerLayerInput};
pub use streams::{Laurel, Merge, Spread, Streams};

use super::pass::Pass;

pub trait Block: Send + Sync {
    /// Reads the residual stream and leaves its result in the pass's `update`. One that writes to the state may narrow
    /// the pass.
    fn forward(&self, pass: &mut Pass<'_>);
}
