//! Model files: GGUF, block layouts, tokenizers, import and the model store.

pub mod gguf;
pub mod quant;
