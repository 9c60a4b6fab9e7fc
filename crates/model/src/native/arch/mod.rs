//! The architectures, one short file each, and the refusal of everything else by name.

mod gemma;
mod gemma3;
mod gemma3n;
mod gemma4;
mod gpt_oss;
mod granite;
mod lfm2;
mod lfm3;
mod llama;
mod mistral3;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen35;
mod qwen35moe;
mod qwen3moe;
mod smollm3;

use promptd_gguf::Gguf;
use promptd_kernels::rope::RopeStyle;
use promptd_kernels::vector::Activation;

use super::blocks::{Attention, AttentionSpec, FeedForward};
use super::file::ModelFile;
use super::layer::Residual;
use super::transformer::Transformer;
use super::{LoadError, embedder};

type Loader = fn(&mut ModelFile<'_>) -> Result<Transformer, LoadError>;
pub type LayerLoader = fn(&mut ModelFile<'_>, usize) -> Result<Residual, LoadError>;

const ARCHITECTURES: [(&str, Loader); 18] = [
    ("llama", llama::load),
    ("smollm3", smollm3::load),
    ("qwen2", qwen2::load),
    ("qwen3", qwen3::load),
    ("qwen3moe", qwen3moe::load),
    ("qwen3vl", qwen3::load),
    ("qwen35", qwen35::load),
    ("qwen35moe", qwen35moe::load),
    ("gemma3", gemma3::load),
    ("gemma3n", gemma3n::load),
    ("gemma4", gemma4::load),
    ("mistral3", mistral3::load),
    ("lfm2", lfm2::load),
    ("lfm2moe", lfm2::load_with_experts),
    ("lfm3", lfm3::load),
    ("granite", granite::load),
    ("gpt-oss", gpt_oss::load),
    ("phi3", phi3::load),
];

/// What loads the blocks of a prediction layer, in the architectures that are published with one.
pub fn prediction_blocks(name: &str) -> Option<LayerLoader> {
    match name {
        "qwen35" => Some(qwen35::prediction_layer),
        "qwen35moe" => Some(qwen35moe::prediction_layer),
        _ => None,
    }
}

pub fn supported() -> String {
    ARCHITECTURES.map(|(name, _)| name).join(", ")
}

pub fn is_supported(name: &str) -> bool {
    ARCHITECTURES.iter().any(|(known, _)| *known == name) || embedder::is_supported(name)
}

pub fn identify(gguf: &Gguf) -> Result<(&'static str, Loader), LoadError> {
    let name: &str = gguf.require("general.architecture")?;
    match gguf.get("general.type")? {
        _ if name == "clip" => return Err(LoadError::Projector),
        Some("mmproj") => return Err(LoadError::Projector),
        Some("adapter") => return Err(LoadError::Adapter),
        _ => {}
    }
    if embedder::Purpose::of(gguf).is_some() {
        return Err(LoadError::Embedding(name.to_owned()));
    }
    let known = ARCHITECTURES.into_iter().find(|(known, _)| *known == name);
    let known = known.ok_or_else(|| LoadError::UnknownArchitecture(name.to_owned()))?;
    if gguf.tensor_names().len() == 0 { Err(LoadError::NoWeights) } else { Ok(known) }
}
