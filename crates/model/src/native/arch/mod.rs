//! The architectures, one short file each, and the refusal of everything else by name.

mod gemma;
mod gemma3;
mod gemma3n;
mod gemma4;
mod llama;
mod qwen2;
mod qwen3;
mod qwen35;
mod qwen3moe;
mod smollm3;

use promptd_gguf::Gguf;
use promptd_kernels::rope::RopeStyle;
use promptd_kernels::vector::Activation;

use super::LoadError;
use super::blocks::{Attention, AttentionSpec, FeedForward};
use super::file::ModelFile;
use super::layer::Residual;
use super::transformer::Transformer;

type Loader = fn(&mut ModelFile<'_>) -> Result<Transformer, LoadError>;
pub type LayerLoader = fn(&mut ModelFile<'_>, usize) -> Result<Residual, LoadError>;

const ARCHITECTURES: [(&str, Loader); 10] = [
    ("llama", llama::load),
    ("smollm3", smollm3::load),
    ("qwen2", qwen2::load),
    ("qwen3", qwen3::load),
    ("qwen3moe", qwen3moe::load),
    ("qwen3vl", qwen3::load),
    ("qwen35", qwen35::load),
    ("gemma3", gemma3::load),
    ("gemma3n", gemma3n::load),
    ("gemma4", gemma4::load),
];

/// What loads the blocks of a prediction layer, in the architectures that are published with one.
pub fn prediction_blocks(name: &str) -> Option<LayerLoader> {
    (name == "qwen35").then_some(qwen35::attention_layer)
}

pub fn supported() -> String {
    ARCHITECTURES.map(|(name, _)| name).join(", ")
}

pub fn is_supported(name: &str) -> bool {
    ARCHITECTURES.iter().any(|(known, _)| *known == name)
}

pub fn identify(gguf: &Gguf) -> Result<(&'static str, Loader), LoadError> {
    let name: &str = gguf.require("general.architecture")?;
    match gguf.get("general.type")? {
        _ if name == "clip" => return Err(LoadError::Projector),
        Some("mmproj") => return Err(LoadError::Projector),
        Some("adapter") => return Err(LoadError::Adapter),
        _ => {}
    }
    // Many embedding models have a chat model's architecture, and only these keys tell them apart.
    let pools = gguf.get::<i32>(&format!("{name}.pooling_type"))?.is_some_and(|pooling| pooling > 0);
    let looks_ahead = gguf.get(&format!("{name}.attention.causal"))? == Some(false);
    if pools || looks_ahead || name.contains("bert") || name.contains("embed") {
        return Err(LoadError::Embedding(name.to_owned()));
    }
    let known = ARCHITECTURES.into_iter().find(|(known, _)| *known == name);
    let known = known.ok_or_else(|| LoadError::UnknownArchitecture(name.to_owned()))?;
    if gguf.tensor_names().len() == 0 { Err(LoadError::NoWeights) } else { Ok(known) }
}
