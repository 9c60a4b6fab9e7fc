//! Files with the shapes of released models, as `llama-quantize` writes them in Q4_0. The weights are holes.

use super::gguf::GgufBuilder;

// ggml's number for a type, and the values and bytes of a block.
type Type = (u32, usize, usize);
const F32: Type = (0, 1, 4);
const F16: Type = (1, 1, 2);
const Q4_0: Type = (2, 32, 18);
const Q8_0: Type = (8, 32, 34);
const Q6_K: Type = (14, 256, 210);

#[derive(Clone, Copy, Default)]
struct Shape {
    architecture: &'static str,
    vocabulary: usize,
    is_untied: bool,
    /// Layers, width and feed-forward width.
    sizes: [usize; 3],
    /// Query heads, cached heads and the width of one.
    heads: [usize; 3],
    window: usize,
    /// Every layer of this many attends to everything.
    period: usize,
    /// The last layers, which share caches.
    sharing: usize,
    delta_heads: usize,
    /// The feed-forward width of each of 128 experts.
    experts: usize,
}

pub fn all() -> impl Iterator<Item = (&'static str, GgufBuilder)> {
    let base = |architecture, vocabulary, period| Shape { architecture, vocabulary, period, ..Shape::default() };
    let (llama, qwen3, qwen35) = (base("llama", 128_256, 1), base("qwen3", 151_936, 1), base("qwen35", 248_320, 4));
    let gemma = |architecture, window, period| Shape { window, ..base(architecture, 262_144, period) };
    let qwen35 = |delta_heads| Shape { delta_heads, ..qwen35 };
    let untied = |shape| Shape { is_untied: true, ..shape };
    let models = [
        ("SmolLM2 1.7B", base("llama", 49_152, 1), [24, 2048, 8192], [32, 32, 64]),
        ("SmolLM3 3B", base("smollm3", 128_256, 1), [36, 2048, 11_008], [16, 4, 128]),
        ("Llama 3.2 3B", llama, [28, 3072, 8192], [24, 8, 128]),
        ("Llama 3.1 8B", untied(llama), [32, 4096, 14_336], [32, 8, 128]),
        ("Qwen3 1.7B", qwen3, [28, 2048, 6144], [16, 8, 128]),
        ("Qwen3 4B", qwen3, [36, 2560, 9728], [32, 8, 128]),
        (
            "Qwen3 30B-A3B",
            Shape { architecture: "qwen3moe", experts: 768, ..untied(qwen3) },
            [48, 2048, 0],
            [32, 4, 128],
        ),
        ("Qwen3.5 2B", qwen35(16), [24, 2048, 6144], [8, 2, 256]),
        ("Qwen3.5 4B", qwen35(32), [32, 2560, 9216], [16, 4, 256]),
        ("Qwen3.5 9B", untied(qwen35(32)), [32, 4096, 12_288], [16, 4, 256]),
        ("Gemma 3 1B", gemma("gemma3", 512, 6), [26, 1152, 6912], [4, 1, 256]),
        ("Gemma 3 4B", gemma("gemma3", 1024, 6), [34, 2560, 10_240], [8, 4, 256]),
        ("Gemma 3 12B", gemma("gemma3", 1024, 6), [48, 3840, 15_360], [16, 8, 256]),
        ("Gemma 3n E2B", Shape { sharing: 10, ..gemma("gemma3n", 512, 5) }, [30, 2048, 8192], [8, 2, 256]),
        ("Gemma 3n E4B", Shape { sharing: 15, ..gemma("gemma3n", 512, 5) }, [35, 2048, 16_384], [8, 2, 256]),
        ("Gemma 4 E2B", Shape { sharing: 20, ..gemma("gemma4", 512, 5) }, [35, 1536, 6144], [8, 1, 256]),
        ("Gemma 4 E4B", Shape { sharing: 18, ..gemma("gemma4", 512, 6) }, [42, 2560, 10_240], [8, 2, 256]),
        ("Gemma 4 26B-A4B", Shape { experts: 704, ..gemma("gemma4", 1024, 6) }, [30, 2816, 2112], [16, 8, 256]),
    ];
    models.into_iter().map(|(name, shape, sizes, heads)| (name, Shape { sizes, heads, ..shape }.build()))
}

impl Shape {
    fn build(&self) -> GgufBuilder {
        let ([layers, width, _], [heads, _, head]) = (self.sizes, self.heads);
        let key = |name: &str| format!("{}.{name}", self.architecture);
        let per_layer =
            |value: &dyn Fn(usize) -> usize| (0..layers).map(|layer| value(layer) as u32).collect::<Vec<_>>();
        let mut file = (GgufBuilder::new().set("general.architecture", self.architecture))
            .set(&key("attention.layer_norm_rms_epsilon"), 1e-6f32)
            .set(&key("attention.head_count_kv"), per_layer(&|layer| self.cached_heads(layer)))
            .set(&key("feed_forward_length"), per_layer(&|layer| self.hidden(layer)));
        for (name, value) in [
            ("context_length", 32_768),
            ("block_count", layers),
            ("embedding_length", width),
            ("embedding_length_per_layer_input", if self.sharing > 0 { 256 } else { 0 }),
            ("attention.head_count", heads),
            ("attention.key_length", self.head_width(self.period - 1)),
            ("attention.value_length", self.head_width(self.period - 1)),
            ("attention.key_length_swa", head),
            ("attention.value_length_swa", head),
            ("attention.sliding_window", self.window),
            ("attention.sliding_window_pattern", self.period),
            ("attention.shared_kv_layers", self.sharing),
            ("ssm.conv_kernel", 4),
            ("ssm.state_size", 128),
            ("ssm.group_count", 16),
            ("ssm.time_step_rank", self.delta_heads),
            ("ssm.inner_size", 128 * self.delta_heads),
            ("expert_count", if self.experts > 0 { 128 } else { 0 }),
            ("expert_used_count", 8),
            ("expert_feed_forward_length", self.experts),
        ] {
            file = file.set(&key(name), value as u32);
        }

        let head_type = if width.is_multiple_of(256) { Q6_K } else { Q8_0 };
        let table = vec![width, self.vocabulary];
        let mut tensors = vec![("output_norm", vec![width], F32)];
        tensors.push(("token_embd", table.clone(), if self.is_untied { Q4_0 } else { head_type }));
        tensors.extend(self.is_untied.then_some(("output", table, head_type)));
        if self.sharing > 0 {
            tensors.push(("per_layer_token_embd", vec![256 * layers, self.vocabulary], Q6_K));
            tensors.push(("per_layer_model_proj", vec![width, 256 * layers], F16));
            tensors.push(("per_layer_proj_norm", vec![256], F32));
        }
        if self.architecture == "gemma3n" {
            tensors.extend(["altup_proj", "altup_unembd_proj"].map(|name| (name, vec![width, width, 3], F16)));
        }
        let tensors = tensors.into_iter().map(|(name, dims, kind)| (format!("{name}.weight"), dims, kind));
        let in_layers = (0..layers).flat_map(|layer| {
            self.layer(layer).into_iter().map(move |(name, dims)| {
                let kind = if dims.len() == 1 || dims[0] < 32 || name == "ffn_gate_inp" { F32 } else { Q4_0 };
                let suffix = if name.contains('.') || name == "ssm_a" { "" } else { ".weight" };
                (format!("blk.{layer}.{name}{suffix}"), dims, kind)
            })
        });
        tensors.chain(in_layers).fold(file, |file, (name, dims, (id, values, bytes))| {
            file.hole(&name, &dims, id, dims.iter().product::<usize>() / values * bytes)
        })
    }

    fn layer(&self, layer: usize) -> Vec<(&'static str, Vec<usize>)> {
        let (width, hidden, head, is_qwen35) =
            (self.sizes[1], self.hidden(layer), self.head_width(layer), self.delta_heads > 0);
        let (mixed, cached) = (self.heads[0] * head, self.cached_heads(layer) * head);
        let mut norms = vec!["attn_norm", if is_qwen35 { "post_attention_norm" } else { "ffn_norm" }];
        let mut tensors = Vec::new();
        if is_qwen35 && !self.is_global(layer) {
            let (heads, inner) = (self.delta_heads, 128 * self.delta_heads);
            tensors
                .extend([("attn_qkv_gate", vec![width, 4096 + 2 * inner]), ("ssm_beta_alpha", vec![width, 2 * heads])]);
            tensors.extend([("ssm_conv1d", vec![4, 4096 + inner]), ("ssm_out", vec![inner, width])]);
            tensors.extend([("ssm_a", vec![heads]), ("ssm_dt.bias", vec![heads]), ("ssm_norm", vec![128])]);
        } else {
            tensors.push(("attn_q", vec![width, if is_qwen35 { 2 * mixed } else { mixed }]));
            tensors.extend([("attn_k", vec![width, cached]), ("attn_output", vec![mixed, width])]);
            tensors.extend((!self.keys_are_values(layer)).then(|| ("attn_v", vec![width, cached])));
            if !matches!(self.architecture, "llama" | "smollm3") {
                tensors.extend([("attn_q_norm", vec![head]), ("attn_k_norm", vec![head])]);
            }
        }
        if hidden > 0 {
            tensors.extend(["ffn_gate", "ffn_up"].map(|name| (name, vec![width, hidden])));
            tensors.push(("ffn_down", vec![hidden, width]));
        }
        if self.experts > 0 {
            tensors.extend(["ffn_gate_exps", "ffn_up_exps"].map(|name| (name, vec![width, self.experts, 128])));
            tensors.extend([("ffn_down_exps", vec![self.experts, width, 128]), ("ffn_gate_inp", vec![width, 128])]);
        }
        if self.window > 0 {
            norms.extend(["post_attention_norm", "post_ffw_norm"]);
        }
        if self.window > 0 && self.experts > 0 {
            norms.extend(["ffn_gate_inp.scale", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"]);
        }
        if self.sharing > 0 {
            norms.push("post_norm");
            tensors.extend([("inp_gate", vec![width, 256]), ("proj", vec![256, width])]);
        }
        if self.architecture == "gemma3n" {
            norms.extend(["altup_router_norm", "altup_correct_scale", "laurel_post_norm"]);
            tensors.extend([("altup_predict_coef", vec![4, 16]), ("altup_correct_coef", vec![4, 4])]);
            tensors.extend([
                ("altup_router", vec![width, 4]),
                ("laurel_l", vec![width, 64]),
                ("laurel_r", vec![64, width]),
            ]);
        }
        tensors.extend(norms.into_iter().map(|name| (name, vec![width])));
        tensors
    }

    fn is_global(&self, layer: usize) -> bool {
        (layer + 1).is_multiple_of(self.period)
    }

    fn keys_are_values(&self, layer: usize) -> bool {
        self.architecture == "gemma4" && self.experts > 0 && self.is_global(layer)
    }

    fn cached_heads(&self, layer: usize) -> usize {
        if self.keys_are_values(layer) { 2 } else { self.heads[1] }
    }

    fn head_width(&self, layer: usize) -> usize {
        if self.architecture == "gemma4" && self.is_global(layer) { 512 } else { self.heads[2] }
    }

    /// Gemma 4 E2B spends what its sharing layers save on a feed-forward block twice as wide.
    fn hidden(&self, layer: usize) -> usize {
        let [layers, _, hidden] = self.sizes;
        if self.architecture == "gemma4" && self.sharing == 20 && layer + self.sharing >= layers {
            2 * hidden
        } else {
            hidden
        }
    }
}
