//! What differs between the model families that can be imported.

/// A family, with the defaults that its class in transformers gives to keys that `config.json` leaves out.
#[derive(Debug)]
pub(super) struct Family {
    /// Both `model_type` and the GGUF architecture.
    pub name: &'static str,
    /// The GGUF architecture rotates adjacent pairs where transformers rotates a head's two halves.
    pub interleaved_rope: bool,
    pub qkv_bias: bool,
    pub qk_norm: bool,
    /// The GGUF architecture leaves RoPE out of every so-manyth layer, and has no key to say otherwise.
    pub no_rope_interval: Option<usize>,
    pub context: u32,
    pub rope_base: f32,
    pub kv_heads: Option<u32>,
    pub head_size: Option<u32>,
    pub tied: bool,
}

const LLAMA: Family = Family {
    name: "llama",
    interleaved_rope: true,
    qkv_bias: false,
    qk_norm: false,
    no_rope_interval: None,
    context: 2048,
    rope_base: 10_000.0,
    kv_heads: None,
    head_size: None,
    tied: false,
};

const QWEN: Family = Family { interleaved_rope: false, context: 32_768, kv_heads: Some(32), ..LLAMA };

pub(super) const GEMMA3: Family = Family {
    name: "gemma3",
    interleaved_rope: false,
    qk_norm: true,
    context: 131_072,
    rope_base: 1_000_000.0,
    kv_heads: Some(4),
    head_size: Some(256),
    tied: true,
    ..LLAMA
};

pub(super) static FAMILIES: [Family; 5] = [
    LLAMA,
    Family {
        name: "smollm3",
        no_rope_interval: Some(4),
        context: 32_768,
        rope_base: 2_000_000.0,
        kv_heads: Some(4),
        tied: true,
        ..LLAMA
    },
    Family { name: "qwen2", qkv_bias: true, ..QWEN },
    Family { name: "qwen3", qk_norm: true, head_size: Some(128), ..QWEN },
    GEMMA3,
];
