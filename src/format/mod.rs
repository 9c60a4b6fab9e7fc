//! Model files: GGUF, block layouts, tokenizers, import and the model store.

pub mod axera;
pub mod disk;
pub mod gguf;
pub mod import;
pub mod picture;
pub mod progress;
pub mod quant;
pub mod store;
pub mod tokenizer;
