//! Files that must be refused at load, each with its cause.

use promptd_fixtures::scripted::Scripted;

use super::*;

#[test]
fn each_kind_of_wrong_file_is_refused_by_name() {
    let llama = || Seeded::llama().builder;
    let cases = [
        (llama().set("general.architecture", "nomic-bert"), "embedding model (\"nomic-bert\")"),
        (llama().set("llama.pooling_type", 3u32), "embedding model (\"llama\")"),
        (llama().set("llama.attention.causal", false), "embedding model"),
        (llama().set("general.architecture", "clip"), "image projector"),
        (llama().set("general.type", "adapter"), "LoRA adapter"),
        (llama().set("general.architecture", "deepseek4"), "\"deepseek4\" is not supported; use a model of one of"),
        (Scripted::says(["a"]).vocabulary().set("general.architecture", "llama"), "no weights"),
        (llama().set("llama.expert_count", 8u32), "mixture of experts"),
        (llama().set("llama.rope.scaling.type", "longrope"), "RoPE scaling \"longrope\""),
        (llama().set("llama.attention.head_count", 0u32), "llama.attention.head_count is 0, but must be from 1"),
        (llama().set("llama.attention.head_count_kv", 3u32), "head_count_kv is 3, but must be a divisor of 4"),
        (llama().set("llama.rope.dimension_count", 15u32), "must be even"),
        (llama().set("llama.rope.freq_base", f32::NAN), "freq_base is NaN"),
        (llama().set("llama.block_count", 3u32), "lacks the tensor blk.2.attn_q.weight"),
        (
            llama().set("llama.feed_forward_length", 64u32),
            "ffn_gate.weight has the shape [64, 96], but must be [64, 64]",
        ),
        (Seeded::gemma4().set("attention.shared_kv_layers", 4u32).builder, "shared KV cache that no earlier layer"),
        (Seeded::gemma4().set("attention.sliding_window_pattern", vec![true]).builder, "for each of 6 layers"),
        (Seeded::gemma3n(5, 32, 8).set("altup.num_inputs", 2u32).builder, "num_inputs is 2, but must be 4"),
        (Seeded::qwen3moe().set("expert_used_count", 7u32).builder, "expert_used_count is 7, but must be from 1 to 6"),
        (Seeded::qwen35().set("ssm.inner_size", 64u32).builder, "inner_size is 64, but must be a multiple of 128"),
        (Seeded::qwen35_fused().set("nextn_predict_layers", 0u32).builder, "tensor \"blk.3.nextn.eh_proj.weight\""),
        (llama().without("llama.embedding_length"), "llama.embedding_length"),
        (
            llama().floats("blk.0.ffn_up.bias", &[96], &[0.0; 96]),
            "tensor \"blk.0.ffn_up.bias\" that llama models do not",
        ),
    ];
    for (builder, cause) in cases {
        let message = load(&builder).err().map(|error| error.to_string()).unwrap_or_default();
        assert!(message.contains(cause), "{cause:?} is not in {message:?}");
    }
}

#[test]
fn no_size_in_the_metadata_makes_a_model_panic() {
    let cases = [
        (Seeded::llama(), "context_length block_count embedding_length feed_forward_length rope.dimension_count"),
        (Seeded::llama(), "attention.head_count attention.head_count_kv attention.key_length attention.value_length"),
        (Seeded::gemma4(), "attention.sliding_window attention.sliding_window_pattern attention.shared_kv_layers"),
        (Seeded::gemma4(), "attention.key_length_swa rope.dimension_count_swa embedding_length_per_layer_input"),
        (Seeded::qwen3moe(), "expert_count expert_used_count expert_feed_forward_length nextn_predict_layers"),
        (Seeded::qwen35(), "ssm.conv_kernel ssm.state_size ssm.group_count ssm.time_step_rank ssm.inner_size"),
        (Seeded::lfm2moe(), "shortconv.l_cache leading_dense_block_count expert_gating_func attention.head_count_kv"),
        (Seeded::mistral3(), "rope.scaling.original_context_length"),
    ];
    let mut loaded = 0;
    for (model, keys) in cases {
        for key in keys.split(' ') {
            for value in [0, 1, 2, 3, 16, 65, 1 << 20, u64::from(u32::MAX), u64::MAX] {
                if let Ok(model) = load(&model.clone().set(key, value).builder) {
                    assert!(model.working_bytes(20, KvType::F16) < 1 << 30, "{key} of {value}");
                    let mut decoder =
                        SingleSequence::new(Box::new(model.start(20, KvType::F16, Pool::for_tests(1, Isa::best()))));
                    assert_eq!(forward(&mut decoder, &ids(20), LogitsRequest::Last).len(), VOCABULARY);
                    loaded += 1;
                }
            }
        }
    }
    assert!(loaded > 20, "too few of these ran");
}
