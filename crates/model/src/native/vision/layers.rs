//! The layers of each kind of vision tower.

use promptd_gguf::quant::DType;
use promptd_image::Family;
use promptd_kernels::npu_attention::HeadShape;
use promptd_kernels::rope::{Axis, Rope, RopeStyle};
use promptd_kernels::vector::{Activation, RmsNorm};

use super::sizes::Sizes;
use crate::linear::Shape;
use crate::native::LoadError;
use crate::native::encoder::{Attention, BLOCK, Dense, FeedForward, Layer, Norms, narrowed};
use crate::native::file::ModelFile;

const QWEN_ROPE_BASE: f32 = 10_000.0;
const GEMMA4_ROPE_BASE: f32 = 100.0;

pub fn load(file: &mut ModelFile<'_>, sizes: &Sizes, layer: usize) -> Result<Layer, LoadError> {
    let prefix = format!("v.blk.{layer}.");
    if sizes.preprocessor.family == Family::Gemma4 { gemma4(file, sizes, &prefix) } else { vit(file, sizes, &prefix) }
}

/// LayerNorm before each block, and a GELU MLP. Qwen's has 2D RoPE.
fn vit(file: &mut ModelFile<'_>, sizes: &Sizes, prefix: &str) -> Result<Layer, LoadError> {
    let name = |part: &str| format!("{prefix}{part}");
    let norms =
        |file: &mut ModelFile<'_>, norm| file.layer_norm(&name(norm), sizes.width, sizes.epsilon).map(Norms::Before);
    let mut attention = norms(file, "ln1").and_then(|norms| attention(file, sizes, prefix, norms))?;
    if sizes.preprocessor.family == Family::Qwen {
        let rope = Rope::axial(RopeStyle::Neox, sizes.head_width(), QWEN_ROPE_BASE, [Axis::Row, Axis::Column]);
        attention.rope = Some(file.needs.rope(&rope));
    }
    // The first converters had these two names the wrong way round.
    let is_swapped = sizes.hidden != sizes.width && file.rows_of(&name("ffn_down.weight")) == sizes.hidden;
    let [up, down] = if is_swapped { ["ffn_down", "ffn_up"] } else { ["ffn_up", "ffn_down"] }.map(name);
    let norms = norms(file, "ln2")?;
    let layer = Layer { attention, feed_forward: feed_forward(file, sizes, norms, None, [&up, &down])? };
    layer.require_biases().map(|()| layer)
}

/// Gemma's text layer, with 2D RoPE, an RMSNorm on values, and perhaps clamps.
fn gemma4(file: &mut ModelFile<'_>, sizes: &Sizes, prefix: &str) -> Result<Layer, LoadError> {
    let name = |part: &str| format!("{prefix}{part}");
    let norm = |file: &mut ModelFile<'_>, norm: &str, len: usize| {
        Ok::<_, LoadError>(RmsNorm {
            weight: file.vector(&name(&format!("{norm}.weight")), len)?,
            epsilon: sizes.epsilon,
        })
    };
    let (width, head_width) = (sizes.width, sizes.head_width());
    let norms = Norms::Around(norm(file, "ln1", width)?, Some(norm(file, "attn_post_norm", width)?));
    let mut attention = attention(file, sizes, prefix, norms)?;
    let value_norm = RmsNorm { weight: vec![1.0; head_width], epsilon: sizes.epsilon };
    attention.head_norms =
        [norm(file, "attn_q_norm", head_width)?, norm(file, "attn_k_norm", head_width)?, value_norm].map(Some);
    let rope = Rope::axial(RopeStyle::NeoxHalves, head_width, GEMMA4_ROPE_BASE, [Axis::Column, Axis::Row]);
    attention.rope = Some(file.needs.rope(&rope));
    attention.scale = 1.0;
    let norms = Norms::Around(norm(file, "ln2", width)?, Some(norm(file, "ffn_post_norm", width)?));
    let [gate, up, down] = ["ffn_gate", "ffn_up", "ffn_down"].map(name);
    Ok(Layer { attention, feed_forward: feed_forward(file, sizes, norms, Some(&gate), [&up, &down])? })
}

fn attention(file: &mut ModelFile<'_>, sizes: &Sizes, prefix: &str, norms: Norms) -> Result<Attention, LoadError> {
    let (heads, head_width) = (sizes.heads, sizes.head_width());
    let shape = HeadShape { heads, kv_heads: heads, key_width: head_width, value_width: head_width };
    Attention::load(file, [&format!("{prefix}attn_"), "out"], shape, norms, |file, part, k| {
        narrowed(file, part, k, Shape { k, n: part.rows.len() })
    })
}

fn feed_forward(
    file: &mut ModelFile<'_>,
    &Sizes { width, hidden, .. }: &Sizes,
    norms: Norms,
    gate: Option<&str>,
    [up, down]: [&str; 2],
) -> Result<FeedForward, LoadError> {
    // Gemma's 4,304 is no whole number of blocks, which neither Q8_0 nor an NPU could take.
    let is_exact = file.dtype_of(&format!("{down}.weight")) == Some(DType::F32);
    let padded = if is_exact { hidden } else { hidden.next_multiple_of(BLOCK) };
    let mut widening = |name| Dense::narrowed(file, name, Shape { k: width, n: hidden }, Shape { k: width, n: padded });
    let (gate, up) = (gate.map(&mut widening).transpose()?, widening(up)?);
    let down = Dense::narrowed(file, down, Shape { k: hidden, n: width }, Shape { k: padded, n: width })?;
    FeedForward::new(file, norms, gate, [up, down], Activation::Gelu)
}
