//! The seeded Gemma, Qwen3.5 and mixture-of-experts models, with the keys and tensors that released files have.

use super::{Seeded, VOCABULARY, WIDTH};

impl Seeded {
    /// Without the window pattern and the local base, as the first files were written.
    pub fn gemma3(layers: usize, window: u32) -> Self {
        Self::gemma("gemma3", layers, window).set("rope.scaling.type", "linear").set("rope.scaling.factor", 8f32)
    }

    /// Its residual, keys, values and hidden activations all pass the largest half-precision float.
    pub fn gemma3_loud() -> Self {
        Self::gemma3(2, 200)
            .set("attention.sliding_window_pattern", 2u32)
            .random("token_embd.weight", &[WIDTH, VOCABULARY], 0.0, 3e4)
            .weight("output.weight", &[WIDTH, VOCABULARY])
            .random("blk.*.attn_q_norm.weight", &[32], 1e-5, 3e-6)
            .random("blk.*.attn_k_norm.weight", &[32], 1e5, 3e4)
            .random("blk.*.attn_v.weight", &[WIDTH, 64], 0.0, 3e4)
            .random("blk.*.ffn_up.weight", &[WIDTH, 96], 0.0, 3e4)
            .random("blk.*.post_attention_norm.weight", &[WIDTH], 1e5, 3e4)
            .random("blk.*.post_ffw_norm.weight", &[WIDTH], 1e5, 3e4)
    }

    /// Half its layers with a cache are sparse. llama.cpp takes 20 of those, and inputs of 256, for granted.
    pub fn gemma3n(with_cache: usize, hidden: usize, inputs: usize) -> Self {
        let layers = with_cache + 5;
        let sparsity = (0..layers).map(|layer| if layer < with_cache / 2 { 1.644_853_6 } else { f32::NEG_INFINITY });
        Self::gemma("gemma3n", layers, 16)
            .set("attention.shared_kv_layers", 5f32)
            .set("attention.sliding_window_pattern", (0..layers).map(|layer| layer % 5 < 4).collect::<Vec<_>>())
            .set("activation_sparsity_scale", sparsity.collect::<Vec<_>>())
            .set("feed_forward_length", vec![hidden as i32; layers])
            .weight("blk.*.ffn_gate.weight", &[WIDTH, hidden])
            .weight("blk.*.ffn_up.weight", &[WIDTH, hidden])
            .weight("blk.*.ffn_down.weight", &[hidden, WIDTH])
            .random("blk.*.attn_q_norm.weight", &[32], 0.2, 0.06)
            .per_layer_inputs(layers, inputs)
            .weight("altup_proj.weight", &[WIDTH, WIDTH, 3])
            .weight("altup_unembd_proj.weight", &[WIDTH, WIDTH, 3])
            .norm("blk.*.altup_router_norm.weight", WIDTH)
            .random("blk.*.altup_router.weight", &[WIDTH, 4], 0.0, 8.0)
            .random("blk.*.altup_predict_coef.weight", &[4, 16], 0.0, 0.1)
            .random("blk.*.altup_correct_coef.weight", &[4, 4], 0.0, 0.2)
            .norm("blk.*.altup_correct_scale.weight", WIDTH)
            .weight("blk.*.laurel_l.weight", &[WIDTH, 64])
            .weight("blk.*.laurel_r.weight", &[64, WIDTH])
            .random("blk.*.laurel_post_norm.weight", &[WIDTH], 0.3, 0.1)
    }

    /// As the small models: shared caches, a wider feed-forward block where they are shared, and per-layer inputs. One
    /// sharing layer still has the tensors for a cache, as in the first files.
    pub fn gemma4() -> Self {
        Self::gemma4_base(2)
            .set("attention.shared_kv_layers", 3u32)
            .set("feed_forward_length", vec![96i32, 96, 96, 192, 192, 192])
            .per_layer_inputs(6, 32)
            .only(3..6)
            .weight("blk.*.ffn_gate.weight", &[WIDTH, 192])
            .weight("blk.*.ffn_up.weight", &[WIDTH, 192])
            .weight("blk.*.ffn_down.weight", &[192, WIDTH])
            .only(4..6)
            .without(&["blk.*.attn_k.weight", "blk.*.attn_v.weight", "blk.*.attn_k_norm.weight"])
    }

    /// As the large models: global layers with fewer cached heads, whose keys serve as values. And with experts.
    pub fn gemma4_experts() -> Self {
        Self::gemma4_base(1)
            .set("attention.head_count_kv", vec![2i32, 2, 1, 2, 2, 1])
            .without(&["blk.2.attn_v.weight", "blk.5.attn_v.weight"])
            .experts()
            .weight("blk.*.ffn_gate_up_exps.weight", &[WIDTH, 64, 6])
            .norm("blk.*.ffn_gate_inp.scale", WIDTH)
            .random("blk.*.ffn_gate_inp.weight", &[WIDTH, 6], 0.0, 4.0)
            .norm("blk.*.ffn_down_exps.scale", 6)
            .norm("blk.*.pre_ffw_norm_2.weight", WIDTH)
            .norm("blk.*.post_ffw_norm_1.weight", WIDTH)
            .norm("blk.*.post_ffw_norm_2.weight", WIDTH)
    }

    pub fn qwen3moe() -> Self {
        Self::transformer("qwen3moe", 2, 32)
            .head_norms(32)
            .without(&["blk.*.ffn_gate.weight", "blk.*.ffn_up.weight", "blk.*.ffn_down.weight"])
            .experts()
            .weight("blk.*.ffn_gate_exps.weight", &[WIDTH, 32, 6])
            .weight("blk.*.ffn_up_exps.weight", &[WIDTH, 32, 6])
    }

    /// In the older layout. It ends in a delta net, so that one of those is the last to write to the state.
    pub fn qwen35() -> Self {
        Self::qwen35_base(5, [0, 1, 2, 4])
            .weight("blk.*.attn_qkv.weight", &[WIDTH, 256])
            .weight("blk.*.attn_gate.weight", &[WIDTH, 128])
            .weight("blk.*.ssm_beta.weight", &[WIDTH, 4])
            .weight("blk.*.ssm_alpha.weight", &[WIDTH, 4])
    }

    /// In the newer layout, and with a last block that only predicts a further token.
    pub fn qwen35_fused() -> Self {
        Self::qwen35_base(4, [0, 1])
            .set("attention.recurrent_layers", vec![1u32, 1, 0, 0])
            .set("nextn_predict_layers", 1u32)
            .weight("blk.*.attn_qkv_gate.weight", &[WIDTH, 384])
            .weight("blk.*.ssm_beta_alpha.weight", &[WIDTH, 8])
            .weight("blk.3.nextn.eh_proj.weight", &[2 * WIDTH, WIDTH])
            .norm("blk.3.nextn.enorm.weight", WIDTH)
            .norm("blk.3.nextn.hnorm.weight", WIDTH)
    }

    /// Each block adds less than the stream holds, so that a deep model does not magnify rounding.
    fn gemma(architecture: &'static str, layers: usize, window: u32) -> Self {
        Self::transformer(architecture, layers, 32)
            .set("rope.freq_base", 1e6f32)
            .set("attention.sliding_window", window)
            .head_norms(32)
            .random("blk.*.post_attention_norm.weight", &[WIDTH], 0.7, 0.2)
            .random("blk.*.post_ffw_norm.weight", &[WIDTH], 0.4, 0.1)
    }

    fn gemma4_base(global_kv_heads: usize) -> Self {
        let mut model = Self::gemma("gemma4", 6, 100);
        let divisors: Vec<f32> = (0..32).map(|pair| if pair < 8 { 1.0 } else { 1e30 }).collect();
        model.builder = model.builder.floats("rope_freqs.weight", &[32], &divisors);
        for (key, local, global) in [("attention.key_length", 32u32, 64u32), ("attention.value_length", 32, 64)] {
            model = model.set(key, global).set(&format!("{key}_swa"), local);
        }
        model
            .set("rope.dimension_count", 64u32)
            .set("rope.dimension_count_swa", 32u32)
            .set("rope.freq_base_swa", 5_000f32)
            .set("attention.sliding_window_pattern", vec![true, true, false, true, true, false])
            .set("embedding_length_per_layer_input", 0u32)
            .set("final_logit_softcapping", 4f32)
            .random("blk.*.attn_q_norm.weight", &[32], 0.3, 0.1)
            .random("blk.*.layer_output_scale.weight", &[1], 0.8, 0.2)
            .only([2, 5])
            .weight("blk.*.attn_q.weight", &[WIDTH, 256])
            .weight("blk.*.attn_k.weight", &[WIDTH, 64 * global_kv_heads])
            .weight("blk.*.attn_v.weight", &[WIDTH, 64 * global_kv_heads])
            .weight("blk.*.attn_output.weight", &[256, WIDTH])
            .random("blk.*.attn_q_norm.weight", &[64], 0.2, 0.06)
            .norm("blk.*.attn_k_norm.weight", 64)
            .only(0..6)
    }

    fn per_layer_inputs(self, layers: usize, width: usize) -> Self {
        self.set("embedding_length_per_layer_input", width as u32)
            .random("per_layer_token_embd.weight", &[layers * width, VOCABULARY], 0.0, 2.0 / (width as f32).sqrt())
            .weight("per_layer_model_proj.weight", &[WIDTH, layers * width])
            .norm("per_layer_proj_norm.weight", width)
            .weight("blk.*.inp_gate.weight", &[WIDTH, width])
            .weight("blk.*.proj.weight", &[width, WIDTH])
            .random("blk.*.post_norm.weight", &[WIDTH], 0.4, 0.1)
    }

    /// Three of six for each token. Their gate and up weights are left to the caller.
    fn experts(self) -> Self {
        self.set("expert_count", 6u32)
            .set("expert_used_count", 3u32)
            .set("expert_feed_forward_length", 32u32)
            .weight("blk.*.ffn_gate_inp.weight", &[WIDTH, 6])
            .weight("blk.*.ffn_down_exps.weight", &[32, WIDTH, 6])
    }

    /// Leaves `*` standing for the `recurrent` layers, and their input weights to the caller.
    fn qwen35_base(layers: usize, recurrent: impl IntoIterator<Item = usize>) -> Self {
        Self::transformer("qwen35", layers, 32)
            .set("rope.dimension_count", 16u32)
            .set("rope.dimension_sections", vec![3i32, 3, 2, 0])
            .set("ssm.conv_kernel", 4u32)
            .set("ssm.state_size", 32u32)
            .set("ssm.group_count", 2u32)
            .set("ssm.time_step_rank", 4u32)
            .set("ssm.inner_size", 128u32)
            .head_norms(32)
            .weight("blk.*.attn_q.weight", &[WIDTH, 256])
            .without(&["blk.*.ffn_norm.weight"])
            .norm("blk.*.post_attention_norm.weight", WIDTH)
            .only(recurrent)
            .without(&["blk.*.attn_q.weight", "blk.*.attn_k.weight", "blk.*.attn_v.weight", "blk.*.attn_output.weight"])
            .without(&["blk.*.attn_q_norm.weight", "blk.*.attn_k_norm.weight"])
            .random("blk.*.ssm_conv1d.weight", &[4, 256], 0.0, 0.7)
            .random("blk.*.ssm_dt.bias", &[4], -1.0, 1.0)
            .random("blk.*.ssm_a", &[4], -0.1, 0.09)
            .norm("blk.*.ssm_norm.weight", 32)
            .weight("blk.*.ssm_out.weight", &[128, WIDTH])
    }
}
