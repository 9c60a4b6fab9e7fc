//! The parts that layers are made of.

mod altup;
mod attention;
mod attention_spec;
mod delta_net;
mod feed_forward;
mod moe;
mod per_layer;
mod rope;
mod short_conv;

pub use altup::{AltUpExpand, AltUpMerge, AltUpStreams, Laurel};
pub use attention::Attention;
pub use attention_spec::{AttentionSpec, Gating, Temperature};
pub use delta_net::GatedDeltaNet;
pub use feed_forward::FeedForward;
pub use moe::{Moe, MoeWithSharedExpert};
pub use per_layer::{KeepEmbeddings, PerLayerInput};
pub use short_conv::ShortConv;

use super::pass::Pass;

pub trait Block: Send + Sync {
    /// Reads the residual stream and leaves its result in the pass's `update`. One that writes to the state may narrow
    /// the pass.
    fn forward(&self, pass: &mut Pass<'_>);
}
