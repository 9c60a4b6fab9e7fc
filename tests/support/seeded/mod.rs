//! Tiny models with random weights, the same on every machine.
//!
//! `tests/logits/` keeps a few of llama.cpp's logits for each, so any change here means running `scripts/oracle`.

mod families;
mod sighted;

pub use self::sighted::Sighted;

use super::gguf::GgufBuilder;
use super::scripted::Scripted;

pub const VOCABULARY: usize = 260;
pub const WIDTH: usize = 64;

/// SplitMix64, spelled out because no release of a library may change the stream.
fn stream(seed: &str) -> impl Iterator<Item = u64> + use<> {
    let start = seed.bytes().fold(0u64, |hash, byte| hash.wrapping_mul(131).wrapping_add(byte.into()));
    (1u64..).map(move |step| {
        let z = start.wrapping_add(step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    })
}

pub fn ids(count: usize) -> Vec<u32> {
    stream("ids").map(|word| (word % VOCABULARY as u64) as u32).take(count).collect()
}

/// A model of one architecture in the making.
#[derive(Clone)]
pub struct Seeded {
    pub builder: GgufBuilder,
    architecture: &'static str,
    /// Those that a `*` in a name stands for.
    layers: Vec<usize>,
}

impl Seeded {
    /// The usual tensors, for four query heads and two cached heads of `head` values each.
    pub fn transformer(architecture: &'static str, layers: usize, head: usize) -> Self {
        let builder = Scripted::says(["piece"]).vocabulary().set("general.architecture", architecture);
        Self { builder, architecture, layers: (0..layers).collect() }
            .set("context_length", 16_384u32)
            .set("block_count", layers as u32)
            .set("embedding_length", WIDTH as u32)
            .set("feed_forward_length", 96u32)
            .set("attention.head_count", 4u32)
            .set("attention.head_count_kv", 2u32)
            .set("attention.key_length", head as u32)
            .set("attention.value_length", head as u32)
            .set("attention.layer_norm_rms_epsilon", 1e-6f32)
            .set("rope.freq_base", 10_000f32)
            .weight("token_embd.weight", &[WIDTH, VOCABULARY])
            .norm("output_norm.weight", WIDTH)
            .norm("blk.*.attn_norm.weight", WIDTH)
            .weight("blk.*.attn_q.weight", &[WIDTH, 4 * head])
            .weight("blk.*.attn_k.weight", &[WIDTH, 2 * head])
            .weight("blk.*.attn_v.weight", &[WIDTH, 2 * head])
            .weight("blk.*.attn_output.weight", &[4 * head, WIDTH])
            .norm("blk.*.ffn_norm.weight", WIDTH)
            .weight("blk.*.ffn_gate.weight", &[WIDTH, 96])
            .weight("blk.*.ffn_up.weight", &[WIDTH, 96])
            .weight("blk.*.ffn_down.weight", &[96, WIDTH])
    }

    pub fn llama() -> Self {
        Self::transformer("llama", 2, 16).weight("output.weight", &[WIDTH, VOCABULARY]).random(
            "rope_freqs.weight",
            &[8],
            3.0,
            2.0,
        )
    }

    /// A model of each kind, by name.
    pub fn all() -> Vec<(&'static str, Self)> {
        let qwen2 = Self::transformer("qwen2", 2, 16)
            .weight("blk.*.attn_q.bias", &[64])
            .weight("blk.*.attn_k.bias", &[32])
            .weight("blk.*.attn_v.bias", &[32]);
        vec![
            ("llama", Self::llama()),
            ("smollm3", Self::transformer("smollm3", 5, 16)),
            ("qwen2", qwen2),
            ("qwen3", Self::transformer("qwen3", 2, 32).head_norms(32)),
            ("qwen3moe", Self::qwen3moe()),
            ("qwen35", Self::qwen35()),
            ("gemma3", Self::gemma3(7, 16)),
            ("small gemma3n", Self::gemma3n(5, 32, 8)),
            ("gemma4", Self::gemma4()),
            ("gemma4-experts", Self::gemma4_experts()),
        ]
    }

    /// The models that `tests/logits/` has logits for: each kind, and each way in which its files differ.
    pub fn with_logits() -> Vec<(&'static str, Self)> {
        let stretched = |model: Self, kind| model.set("rope.scaling.type", kind).set("rope.scaling.factor", 4f32);
        let qwen3 = Self::transformer("qwen3", 2, 32).head_norms(32);
        let fused = Self::transformer("qwen2", 2, 16)
            .without(&["blk.*.attn_q.weight", "blk.*.attn_k.weight", "blk.*.attn_v.weight"])
            .weight("blk.*.attn_qkv.weight", &[WIDTH, 128])
            .weight("blk.*.attn_qkv.bias", &[128]);
        let variants = [
            ("gemma3n", Self::gemma3n(20, 512, 256)),
            ("llama-linear", stretched(Self::llama(), "linear")),
            ("qwen2-fused", fused),
            ("qwen3-yarn", stretched(qwen3, "yarn").set("rope.scaling.original_context_length", 512u32)),
            ("qwen35-fused", Self::qwen35_fused()),
            ("gemma3-27b", Self::gemma3(62, 16)),
        ];
        Self::all().into_iter().filter(|(name, _)| *name != "small gemma3n").chain(variants).collect()
    }

    /// Makes `*` stand for these layers from here on.
    pub fn only(self, layers: impl IntoIterator<Item = usize>) -> Self {
        Self { layers: layers.into_iter().collect(), ..self }
    }

    pub fn without(mut self, tensors: &[&str]) -> Self {
        for name in tensors.iter().flat_map(|name| self.names(name)).collect::<Vec<_>>() {
            self.builder = self.builder.without(&name);
        }
        self
    }

    pub fn head_norms(self, head: usize) -> Self {
        self.norm("blk.*.attn_q_norm.weight", head).norm("blk.*.attn_k_norm.weight", head)
    }

    /// Sets a key under the architecture's name.
    pub fn set(self, key: &str, value: impl super::gguf::Value) -> Self {
        Self { builder: self.builder.set(&format!("{}.{key}", self.architecture), value), ..self }
    }

    /// Sized so that its results are a little larger than its inputs, which makes attention sharp.
    pub fn weight(self, name: &str, dims: &[usize]) -> Self {
        self.random(name, dims, 0.0, 2.5 / (dims[0] as f32).sqrt())
    }

    pub fn norm(self, name: &str, len: usize) -> Self {
        self.random(name, &[len], 1.0, 0.3)
    }

    /// Values within `spread` of `mean`. A `*` in the name stands for each layer's number.
    pub fn random(mut self, name: &str, dims: &[usize], mean: f32, spread: f32) -> Self {
        for name in self.names(name) {
            let values = stream(&name).map(|word| mean + spread * ((word >> 40) as f32 / (1 << 23) as f32 - 1.0));
            self.builder = self.builder.floats(&name, dims, &values.take(dims.iter().product()).collect::<Vec<_>>());
        }
        self
    }

    fn names(&self, pattern: &str) -> Vec<String> {
        if !pattern.contains('*') {
            return vec![pattern.to_owned()];
        }
        self.layers.iter().map(|layer| pattern.replace('*', &layer.to_string())).collect()
    }
}
