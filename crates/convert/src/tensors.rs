//! Which tensors a model has, under both their names, and the type that each is stored in.

use promptd_gguf::quant::DType;

use super::Quant;
use super::config::{Config, Vision};

const HEAD: &str = "lm_head.weight";

/// A tensor to carry over.
pub(super) struct Mapping {
    /// Its name in safetensors.
    pub source: String,
    /// Its shape there, with the row length last.
    pub shape: Vec<usize>,
    pub name: String,
    /// Row length first.
    pub dims: Vec<usize>,
    pub dtype: DType,
    /// The head size, if each head's rows must go from two halves to interleaved pairs.
    pub interleave: Option<usize>,
    /// For a weight that is stored as its difference from 1: the factor on it once the 1 is added.
    pub plus_one: Option<f32>,
}

impl Mapping {
    pub fn new(source: &str, name: &str, dims: &[u32], dtype: DType) -> Self {
        let dims: Vec<_> = dims.iter().map(|dim| *dim as usize).collect();
        let dtype = match dims[..] {
            [_] => DType::F32,
            [row, ..] if row % dtype.block_len() != 0 => DType::F16,
            _ => dtype,
        };
        let shape = dims.iter().rev().copied().collect();
        Self { source: source.to_owned(), shape, name: name.to_owned(), dims, dtype, interleave: None, plus_one: None }
    }

    /// A layer's weight and its bias.
    pub fn with_bias(source: &str, name: &str, dims: &[u32], dtype: DType) -> [Self; 2] {
        [("weight", dims), ("bias", &dims[dims.len() - 1..])]
            .map(|(kind, dims)| Self::new(&format!("{source}.{kind}"), &format!("{name}.{kind}"), dims, dtype))
    }
}

pub(super) fn mappings(config: &Config, quant: Quant) -> Vec<Mapping> {
    let Config { family, width, hidden, head_size, vocabulary, .. } = *config;
    let (queries, keys) = (config.heads * head_size, config.kv_heads * head_size);
    let mapping = |source: &str, name: &str, dims: &[u32], dtype: DType| {
        let plus_one = config.gemma.as_ref().filter(|_| name.ends_with("norm.weight"));
        let plus_one = plus_one.map(|gemma| if name.ends_with("q_norm.weight") { gemma.query_factor } else { 1.0 });
        Mapping { plus_one, ..Mapping::new(source, name, dims, dtype) }
    };
    let head_dtype = quant.careful();
    let embedding_dtype = if config.tied { head_dtype } else { quant.dtype() };

    let before_feed_forward =
        if config.gemma.is_some() { "pre_feedforward_layernorm.weight" } else { "post_attention_layernorm.weight" };
    let mut layer = vec![
        ("input_layernorm.weight", "attn_norm.weight", vec![width]),
        ("self_attn.q_proj.weight", "attn_q.weight", vec![width, queries]),
        ("self_attn.k_proj.weight", "attn_k.weight", vec![width, keys]),
        ("self_attn.v_proj.weight", "attn_v.weight", vec![width, keys]),
        ("self_attn.o_proj.weight", "attn_output.weight", vec![queries, width]),
        (before_feed_forward, "ffn_norm.weight", vec![width]),
        ("mlp.gate_proj.weight", "ffn_gate.weight", vec![width, hidden]),
        ("mlp.up_proj.weight", "ffn_up.weight", vec![width, hidden]),
        ("mlp.down_proj.weight", "ffn_down.weight", vec![hidden, width]),
    ];
    if family.qkv_bias {
        layer.push(("self_attn.q_proj.bias", "attn_q.bias", vec![queries]));
        layer.push(("self_attn.k_proj.bias", "attn_k.bias", vec![keys]));
        layer.push(("self_attn.v_proj.bias", "attn_v.bias", vec![keys]));
    }
    if config.gemma.is_some() {
        layer.push(("post_attention_layernorm.weight", "post_attention_norm.weight", vec![width]));
        layer.push(("post_feedforward_layernorm.weight", "post_ffw_norm.weight", vec![width]));
    }
    if family.qk_norm {
        layer.push(("self_attn.q_norm.weight", "attn_q_norm.weight", vec![head_size]));
        layer.push(("self_attn.k_norm.weight", "attn_k_norm.weight", vec![head_size]));
    }

    let mut all =
        vec![mapping("model.embed_tokens.weight", "token_embd.weight", &[width, vocabulary], embedding_dtype)];
    for index in 0..config.layers {
        all.extend(layer.iter().map(|(source, name, dims)| {
            let rotated = matches!(*name, "attn_q.weight" | "attn_k.weight");
            Mapping {
                interleave: (rotated && family.interleaved_rope).then_some(head_size as usize),
                ..mapping(
                    &format!("model.layers.{index}.{source}"),
                    &format!("blk.{index}.{name}"),
                    dims,
                    quant.dtype(),
                )
            }
        }));
    }
    all.push(mapping("model.norm.weight", "output_norm.weight", &[width], DType::F32));
    if !config.tied {
        all.push(mapping(HEAD, "output.weight", &[width, vocabulary], head_dtype));
    }
    all
}

/// The tensors of SmolVLM's projector.
pub(super) fn projector_mappings(vision: &Vision, text_width: u32, quant: Quant) -> Vec<Mapping> {
    let Vision { encoder, scale, .. } = vision;
    let (width, hidden, patch) = (encoder.hidden_size, encoder.intermediate_size, encoder.patch_size);
    let with_bias = |source: &str, name: &str, dims: &[u32], dtype| {
        Mapping::with_bias(&format!("model.vision_model.{source}"), &format!("v.{name}"), dims, dtype)
    };
    let layer: [(_, _, &[u32]); 8] = [
        ("layer_norm1", "ln1", &[width]),
        ("self_attn.q_proj", "attn_q", &[width, width]),
        ("self_attn.k_proj", "attn_k", &[width, width]),
        ("self_attn.v_proj", "attn_v", &[width, width]),
        ("self_attn.out_proj", "attn_out", &[width, width]),
        ("layer_norm2", "ln2", &[width]),
        ("mlp.fc1", "ffn_up", &[width, hidden]),
        ("mlp.fc2", "ffn_down", &[hidden, width]),
    ];

    let mut all =
        Vec::from(with_bias("embeddings.patch_embedding", "patch_embd", &[patch, patch, 3, width], DType::F32));
    let source = "model.vision_model.embeddings.position_embedding.weight";
    let places = encoder.image_size / patch;
    all.push(Mapping::new(source, "v.position_embd.weight", &[width, places * places], DType::F32));
    for index in 0..encoder.num_hidden_layers {
        all.extend(layer.iter().flat_map(|(source, name, dims)| {
            with_bias(&format!("encoder.layers.{index}.{source}"), &format!("blk.{index}.{name}"), dims, quant.dtype())
        }));
    }
    all.extend(with_bias("post_layernorm", "post_ln", &[width], DType::F32));
    let source = "model.connector.modality_projection.proj.weight";
    all.push(Mapping::new(source, "mm.model.fc.weight", &[scale * scale * width, text_width], quant.dtype()));
    all
}
