//! Why a GGUF file cannot serve as a model or its projector. Whoever opened the file puts its name in front.

use promptd_gguf::GgufError;

use super::arch::{is_supported, supported};
use super::embedder;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    File(GgufError),
    #[error("it is an embedding model ({0:?}), which cannot chat; use an instruct model instead")]
    Embedding(String),
    #[error("it is an embedding model of the architecture {0:?}, and only these are supported: {list}", list = embedder::supported())]
    UnknownEmbedder(String),
    #[error(
        "it is a reranker whose pooler was left out in its conversion, so its scores would be wrong; pull or import the original"
    )]
    NoPooler,
    #[error("it is an image projector, not a language model; use the model that it came with instead")]
    Projector,
    #[error("it is not an image projector; such a file usually has mmproj in its name")]
    NotProjector,
    #[error("its type {0:?} is not supported; only the projectors of SmolVLM, Qwen3-VL, Qwen3.5 and Gemma 3 and 4 are")]
    UnknownProjector(String),
    #[error("{0}; use the projector that came with the model")]
    Mismatch(String),
    #[error("a picture takes at least {least} tokens, but image_tokens is {allowed}")]
    TooFewTokens { allowed: usize, least: usize },
    #[error("it is a LoRA adapter, not a whole model; use a file with the adapter merged in instead")]
    Adapter,
    #[error("it holds a vocabulary but no weights; use the whole model instead")]
    NoWeights,
    #[error("its architecture {0:?} is not supported; use a model of one of these instead: {list}", list = supported())]
    UnknownArchitecture(String),
    #[error("it uses {0}, which is not supported; use a model without it instead")]
    Unsupported(String),
    #[error("{key} is {value}, but must be {expected}")]
    BadValue { key: String, value: String, expected: String },
    #[error("it lacks the tensor {0}")]
    MissingTensor(String),
    #[error("its tensor {name} has the shape {found:?}, but must be {expected}")]
    WrongShape { name: String, found: Vec<usize>, expected: String },
    #[error(
        "it has a tensor {name:?} that {architecture} models do not, so it is a variant that is not supported; \
         use a GGUF of the plain model instead"
    )]
    UnknownTensor { name: String, architecture: &'static str },
}

impl From<GgufError> for LoadError {
    /// New architectures bring new tensor types, and then a file of another type would not help.
    fn from(error: GgufError) -> Self {
        let cause = if let GgufError::Shard { cause, .. } = &error { cause } else { &error };
        match cause {
            GgufError::TensorType { architecture, .. } if !is_supported(architecture) => {
                Self::UnknownArchitecture(architecture.clone())
            }
            _ => Self::File(error),
        }
    }
}
