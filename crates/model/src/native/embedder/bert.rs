//! BERT: learned positions, biases, GELU, and a LayerNorm after each residual. Nomic's has RoPE and SwiGLU instead.

use promptd_kernels::rope::RopeStyle;
use promptd_kernels::vector::Activation;

use super::blocks::{attention, feed_forward};
use super::{Layer, LoadError, MAX_CONTEXT, ModelFile, Network};
use crate::native::blocks::AttentionSpec;
use crate::native::encoder::Norms;

pub fn load(file: &mut ModelFile<'_>) -> Result<Network, LoadError> {
    let (width, context) = (file.needs.width, file.size("context_length", MAX_CONTEXT)?);
    let positions = Some(file.matrix("position_embd.weight", &[width, context], 0..context)?);
    let network = network(file, Activation::ExactGelu, |file, layer| AttentionSpec::sizes(file, layer))?;
    network.layers.iter().try_for_each(Layer::require_biases)?;
    Ok(Network { positions, ..network })
}

pub fn load_nomic(file: &mut ModelFile<'_>) -> Result<Network, LoadError> {
    network(file, Activation::Silu, |file, layer| AttentionSpec::read(file, layer, RopeStyle::Neox))
}

fn network(
    file: &mut ModelFile<'_>,
    activation: Activation,
    spec: fn(&mut ModelFile<'_>, usize) -> Result<AttentionSpec, LoadError>,
) -> Result<Network, LoadError> {
    const TYPES: &str = "token_types.weight";
    let (width, epsilon) = (file.needs.width, file.positive("attention.layer_norm_epsilon")?);
    let layers = (0..file.layers()).map(|layer| {
        let mut norms = |name: &str| file.layer_norm(&format!("blk.{layer}.{name}"), width, epsilon).map(Norms::After);
        let (first, second) = (norms("attn_output_norm")?, norms("layer_output_norm")?);
        let spec = spec(file, layer)?;
        let attention = attention(file, layer, &spec, first)?;
        Ok(Layer { attention, feed_forward: feed_forward(file, layer, second, activation)? })
    });
    Ok(Network {
        layers: layers.collect::<Result<_, LoadError>>()?,
        tokens: file.embeddings("token_embd.weight", width)?,
        token_scale: 1.0,
        positions: None,
        types: file.has(TYPES).then(|| file.embeddings(TYPES, width)).transpose()?,
        first_norm: Some(file.layer_norm("token_embd_norm", width, epsilon)?),
        last_norm: None,
        is_causal: false,
    })
}
