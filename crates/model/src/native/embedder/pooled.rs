//! Chat architectures whose outputs are pooled: EmbeddingGemma, which is Gemma 3 with bidirectional attention, and Qwen3.

use promptd_kernels::bidirectional::Reach;
use promptd_kernels::rope::RopeStyle;
use promptd_kernels::vector::Activation;

use super::blocks::{attention, feed_forward};
use super::{Layer, LoadError, ModelFile, Network};
use crate::native::blocks::AttentionSpec;
use crate::native::encoder::Norms;

pub fn gemma(file: &mut ModelFile<'_>) -> Result<Network, LoadError> {
    let network = network(file, |file, layer| {
        let spec = AttentionSpec::read_local_or_global(file, layer, 6)?;
        let norms =
            Norms::Around(file.block_norm(layer, "attn_norm")?, Some(file.block_norm(layer, "post_attention_norm")?));
        let mut attention = attention(file, layer, &spec, norms)?;
        if let Some(window) = spec.window {
            attention.reach = Reach { before: window / 2, after: window / 2 };
        }
        let norms = Norms::Around(file.block_norm(layer, "ffn_norm")?, Some(file.block_norm(layer, "post_ffw_norm")?));
        Ok(Layer { attention, feed_forward: feed_forward(file, layer, norms, Activation::Gelu)? })
    })?;
    Ok(Network { token_scale: (file.needs.width as f32).sqrt(), ..network })
}

pub fn qwen3(file: &mut ModelFile<'_>) -> Result<Network, LoadError> {
    let is_causal = file.get("attention.causal")?.unwrap_or(true);
    let network = network(file, |file, layer| {
        let spec = AttentionSpec { qk_norm: true, ..AttentionSpec::read(file, layer, RopeStyle::Neox)? };
        let norms = Norms::Around(file.block_norm(layer, "attn_norm")?, None);
        let mut attention = attention(file, layer, &spec, norms)?;
        attention.reach = if is_causal { Reach::CAUSAL } else { Reach::ALL };
        let norms = Norms::Around(file.block_norm(layer, "ffn_norm")?, None);
        Ok(Layer { attention, feed_forward: feed_forward(file, layer, norms, Activation::Silu)? })
    })?;
    Ok(Network { is_causal, ..network })
}

fn network(
    file: &mut ModelFile<'_>,
    layer: impl Fn(&mut ModelFile<'_>, usize) -> Result<Layer, LoadError>,
) -> Result<Network, LoadError> {
    let width = file.needs.width;
    // The head for logits, which some files keep.
    file.ignore("output.weight");
    Ok(Network {
        tokens: file.embeddings("token_embd.weight", width)?,
        token_scale: 1.0,
        positions: None,
        types: None,
        first_norm: None,
        layers: (0..file.layers()).map(|number| layer(file, number)).collect::<Result<_, _>>()?,
        last_norm: Some(file.norm("output_norm.weight", width)?),
        is_causal: false,
    })
}
