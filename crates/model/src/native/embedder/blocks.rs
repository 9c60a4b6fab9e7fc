//! An encoder's blocks, under the names that a text model's tensors have.

use promptd_kernels::npu_attention::HeadShape;
use promptd_kernels::vector::Activation;

use super::{LoadError, ModelFile};
use crate::linear::Shape;
use crate::native::blocks::{self, AttentionSpec};
use crate::native::encoder::{Attention, Dense, FeedForward, Norms};

pub fn attention(
    file: &mut ModelFile<'_>,
    layer: usize,
    spec: &AttentionSpec,
    norms: Norms,
) -> Result<Attention, LoadError> {
    let AttentionSpec { heads, kv_heads, key_width, value_width, .. } = *spec;
    if value_width != key_width {
        return Err(file.bad_value("attention.value_length", value_width, "the key length"));
    }
    let prefix = format!("blk.{layer}.attn_");
    let shape = HeadShape { heads, kv_heads, key_width, value_width };
    let mut attention = Attention::load(file, [&prefix, "output"], shape, norms, |file, part, k| file.part(part, k))?;
    attention.rope = spec.rope.as_ref().map(|rope| file.needs.rope(rope));
    if spec.qk_norm {
        let mut norm = |head: &str| file.norm(&format!("{prefix}{head}_norm.weight"), key_width).map(Some);
        attention.head_norms = [norm("q")?, norm("k")?, None];
    }
    Ok(attention)
}

/// It is gated unless its activation is BERT's.
pub fn feed_forward(
    file: &mut ModelFile<'_>,
    layer: usize,
    norms: Norms,
    activation: Activation,
) -> Result<FeedForward, LoadError> {
    let (width, hidden) = (file.needs.width, blocks::FeedForward::hidden(file, layer)?);
    let mut dense = |part: &str, k, n| Dense::load(file, &format!("blk.{layer}.ffn_{part}"), Shape { k, n });
    let gate = (activation != Activation::ExactGelu).then(|| dense("gate", width, hidden)).transpose()?;
    let projections = [dense("up", width, hidden)?, dense("down", hidden, width)?];
    FeedForward::new(file, norms, gate, projections, activation)
}
