//! What a model's files say of it, for the routes that describe models.

use std::collections::BTreeMap;

use promptd_axera::folder::Folder;
use promptd_gguf::Gguf;

use super::Abilities;
use crate::api::ModelMemory;

#[derive(Clone, Debug, Default)]
pub struct ModelInfo {
    pub abilities: Abilities,
    pub format: &'static str,
    pub architecture: String,
    pub parameters: Option<u64>,
    /// The tensor type that holds most of its weights.
    pub quantization: String,
    pub trained_context: Option<usize>,
    /// The most tokens of a text, for an embedding model or a reranker.
    pub longest_text: Option<usize>,
    pub embedding_length: Option<usize>,
    pub block_count: Option<usize>,
    pub vocabulary: Option<usize>,
    /// Its chat template's source, if it has one.
    pub template: String,
    /// Its share of the budget, or its fallback's, once it has loaded.
    pub memory: Option<ModelMemory>,
}

impl ModelInfo {
    pub fn of_gguf(gguf: &Gguf) -> Self {
        let text = |key| gguf.get::<&str>(key).ok().flatten().unwrap_or_default().to_owned();
        let architecture = text("general.architecture");
        let count = |name| gguf.get(&format!("{architecture}.{name}")).ok().flatten();
        let mut weights = BTreeMap::<_, u64>::new();
        for tensor in gguf.tensor_names().filter_map(|name| gguf.tensor(name)) {
            *weights.entry(format!("{:?}", tensor.dtype)).or_default() += tensor.dims.iter().product::<usize>() as u64;
        }
        Self {
            abilities: Abilities::of_gguf(gguf),
            format: "gguf",
            parameters: Some(weights.values().sum()),
            quantization: weights.into_iter().max_by_key(|&(_, count)| count).unwrap_or_default().0,
            longest_text: None,
            memory: None,
            trained_context: count("context_length"),
            embedding_length: count("embedding_length"),
            block_count: count("block_count"),
            vocabulary: gguf.tensor("token_embd.weight").map(|embeddings| embeddings.dims[1]),
            template: text("tokenizer.chat_template"),
            architecture,
        }
    }

    /// Compiled graphs do not tell their weights.
    pub fn of_folder(folder: &Folder) -> Self {
        Self {
            abilities: Abilities::of_folder(folder),
            format: "axmodel",
            architecture: folder.family_name().to_lowercase(),
            embedding_length: folder.table.map(|table| table.hidden),
            block_count: Some(folder.layers.len()),
            vocabulary: folder.table.map(|table| table.vocabulary),
            template: folder.template().unwrap_or_default(),
            ..Self::default()
        }
    }

    /// A server tells nothing of its model, except by answering.
    pub fn of_server() -> Self {
        Self { format: "remote", ..Self::default() }
    }

    /// Whether its template has a switch for reasoning, or a place for it. A server may be asked to.
    pub fn can_think(&self) -> bool {
        self.format == Self::of_server().format
            || ["enable_thinking", "think>", "[THINK]", "<|channel|>"].iter().any(|sign| self.template.contains(sign))
    }
}
