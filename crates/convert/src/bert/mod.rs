//! BERT, as an embedding model of sentence-transformers or as a cross-encoder, under the names that llama.cpp gives it.

mod pooling;
mod word_piece;

use promptd_gguf::quant::DType;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::config::{MAX_VOCABULARY, require, size};
use super::folder::Folder;
use super::tensors::Mapping;
use super::{CONFIG, ImportError, Output, Quant, general};

pub const MODEL_TYPE: &str = "bert";

const MAX_WIDTH: u32 = 1 << 14;
const MAX_LAYERS: u32 = 256;
const MAX_POSITIONS: u32 = 1 << 16;

#[derive(Deserialize)]
struct Keys {
    #[serde(default)]
    architectures: Vec<String>,
    num_hidden_layers: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_attention_heads: u32,
    max_position_embeddings: u32,
    vocab_size: u32,
    type_vocab_size: Option<u32>,
    layer_norm_eps: Option<f32>,
    hidden_act: Option<String>,
    position_embedding_type: Option<String>,
    id2label: Option<Map<String, Value>>,
}

impl Keys {
    fn is_cross_encoder(&self) -> Result<bool, ImportError> {
        let class = self.architectures.first().map_or("", String::as_str);
        match class.split_once("For").map(|(_, job)| job) {
            None | Some("MaskedLM" | "PreTraining") => Ok(false),
            Some("SequenceClassification") if self.id2label.as_ref().is_some_and(|all| all.len() == 1) => Ok(true),
            Some(_) => Err(ImportError::file(CONFIG, format!("this {class:?} gives neither a vector nor one score"))),
        }
    }
}

pub(super) fn plan(folder: &Folder, name: &str, quant: Quant) -> Result<Output, ImportError> {
    let keys: Keys = folder.required_json(CONFIG)?;
    require("hidden_act", keys.hidden_act.as_deref().unwrap_or("gelu"), "gelu")?;
    require("position_embedding_type", keys.position_embedding_type.as_deref().unwrap_or("absolute"), "absolute")?;
    let is_cross_encoder = keys.is_cross_encoder()?;

    let mut header = general(MODEL_TYPE, "model", name, quant);
    for (key, source, value, limit) in [
        ("block_count", "num_hidden_layers", keys.num_hidden_layers, MAX_LAYERS),
        ("context_length", "max_position_embeddings", keys.max_position_embeddings, MAX_POSITIONS),
        ("embedding_length", "hidden_size", keys.hidden_size, MAX_WIDTH),
        ("feed_forward_length", "intermediate_size", keys.intermediate_size, MAX_WIDTH),
        ("attention.head_count", "num_attention_heads", keys.num_attention_heads, keys.hidden_size),
    ] {
        header.set(&format!("bert.{key}"), size(source, value, limit)?);
    }
    header.set("bert.attention.layer_norm_epsilon", keys.layer_norm_eps.unwrap_or(1e-12));
    header.set("bert.attention.causal", false);
    header.set("bert.pooling_type", if is_cross_encoder { pooling::RANK } else { pooling::read(folder)? });
    let types = size("type_vocab_size", keys.type_vocab_size.unwrap_or(2), MAX_WIDTH)?;
    header.set("tokenizer.ggml.token_type_count", types);
    word_piece::describe(folder, size("vocab_size", keys.vocab_size, MAX_VOCABULARY)?, &mut header)?;
    Ok(Output::new(header, Vec::new(), mappings(&keys, types, is_cross_encoder, quant)))
}

fn mappings(keys: &Keys, types: u32, is_cross_encoder: bool, quant: Quant) -> Vec<Mapping> {
    let (width, hidden) = (keys.hidden_size, keys.intermediate_size);
    let table = |source: &str, name: &str, rows, dtype| {
        Mapping::new(
            &format!("embeddings.{source}_embeddings.weight"),
            &format!("{name}.weight"),
            &[width, rows],
            dtype,
        )
    };
    let layer: [(_, _, &[u32]); 8] = [
        ("attention.self.query", "attn_q", &[width, width]),
        ("attention.self.key", "attn_k", &[width, width]),
        ("attention.self.value", "attn_v", &[width, width]),
        ("attention.output.dense", "attn_output", &[width, width]),
        ("attention.output.LayerNorm", "attn_output_norm", &[width]),
        ("intermediate.dense", "ffn_up", &[width, hidden]),
        ("output.dense", "ffn_down", &[hidden, width]),
        ("output.LayerNorm", "layer_output_norm", &[width]),
    ];

    let mut all = vec![
        table("word", "token_embd", keys.vocab_size, quant.careful()),
        table("position", "position_embd", keys.max_position_embeddings, DType::F32),
        table("token_type", "token_types", types, DType::F32),
    ];
    all.extend(Mapping::with_bias("embeddings.LayerNorm", "token_embd_norm", &[width], DType::F32));
    for index in 0..keys.num_hidden_layers {
        all.extend(layer.iter().flat_map(|(source, name, dims)| {
            Mapping::with_bias(
                &format!("encoder.layer.{index}.{source}"),
                &format!("blk.{index}.{name}"),
                dims,
                quant.dtype(),
            )
        }));
    }
    if is_cross_encoder {
        all.extend(Mapping::with_bias("pooler.dense", "cls", &[width, width], DType::F32));
        all.extend(Mapping::with_bias("classifier", "cls.output", &[width, 1], DType::F32));
    }
    all
}
