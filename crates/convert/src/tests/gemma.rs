//! Gemma 3, whose files leave the most unsaid.

use super::*;

fn gemma() -> Checkpoint {
    Checkpoint::new("gemma3_text")
}

fn float(gguf: &Gguf, key: &str) -> Option<f32> {
    gguf.get(&format!("gemma3.{key}")).unwrap()
}

#[test]
fn a_config_that_names_only_the_sizes_gets_the_defaults_of_its_class() {
    let text = json!({"hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 264});
    let folder = tempdir().unwrap();
    let mut checkpoint = gemma();
    checkpoint.json.insert(CONFIG, json!({"model_type": "gemma3", "text_config": text}));
    checkpoint.write(folder.path());
    let mut header = HeaderWriter::default();
    Config::read(&Folder::new(folder.path()).unwrap()).unwrap().describe(&mut header);
    fs::write(folder.path().join("header.gguf"), header.to_bytes()).unwrap();

    let gguf = Gguf::open(&folder.path().join("header.gguf")).unwrap();
    let sizes = ["head_count", "head_count_kv", "key_length", "sliding_window"];
    assert_eq!(sizes.map(|key| gguf.require::<u32>(&format!("gemma3.attention.{key}")).unwrap()), [8, 4, 256, 4096]);
    assert_eq!(gguf.require::<u32>("gemma3.context_length").unwrap(), 131_072);
    let keys = ["rope.freq_base", "rope.freq_base_swa", "attention.layer_norm_rms_epsilon", "final_logit_softcapping"];
    assert_eq!(keys.map(|key| float(&gguf, key)), [Some(1e6), Some(1e4), Some(1e-6), None]);
}

#[test]
fn norms_get_their_one_and_queries_the_scale_that_no_key_holds() {
    let gguf = import(&gemma().set(CONFIG, "query_pre_attn_scalar", json!(128)));
    for name in
        ["output_norm", "blk.1.ffn_norm", "blk.1.post_attention_norm", "blk.1.post_ffw_norm", "blk.0.attn_k_norm"]
    {
        assert_eq!(values(&gguf, &format!("{name}.weight"))[..2], [1.0, 1.25], "{name}");
    }
    assert_eq!(values(&gguf, "blk.0.attn_q_norm.weight")[..2], [0.5, 0.625]);
    assert_eq!(values(&gguf, "blk.0.attn_q.weight")[64..66], [1.0, 1.25]);
}

#[test]
fn windows_and_rotation_are_read_in_the_old_and_the_new_spelling() {
    let old = gemma()
        .set(CONFIG, "sliding_window_pattern", json!(2))
        .set(CONFIG, "rope_theta", json!(5e5))
        .set(CONFIG, "rope_local_base_freq", json!(5000))
        .set(CONFIG, "rope_scaling", json!({"rope_type": "linear", "factor": 8.0}));
    let new = gemma()
        .set(CONFIG, "layer_types", json!(["sliding_attention", "full_attention"]))
        .set(CONFIG, "rope_parameters.full_attention", json!({"rope_type": "linear", "factor": 8, "rope_theta": 5e5}))
        .set(CONFIG, "rope_parameters.sliding_attention", json!({"rope_type": "default", "rope_theta": 5000}));
    for gguf in [import(&old), import(&new)] {
        let keys = ["rope.freq_base", "rope.freq_base_swa", "rope.scaling.factor"];
        assert_eq!(keys.map(|key| float(&gguf, key)), [5e5, 5000.0, 8.0].map(Some));
        assert_eq!(gguf.per_layer("gemma3.attention.sliding_window_pattern", 2).unwrap(), Some(vec![true, false]));
    }
}

#[test]
fn a_vision_model_gives_its_text_model() {
    for prefix in ["language_model.model.", "model.language_model."] {
        let mut checkpoint = gemma();
        let class = json!(["Gemma3ForConditionalGeneration"]);
        let config = json!({"model_type": "gemma3", "architectures": class, "text_config": checkpoint.json[CONFIG]});
        checkpoint.json.insert(CONFIG, config);
        let renamed = checkpoint.tensors.into_iter().map(|(name, shape)| (name.replacen("model.", prefix, 1), shape));
        checkpoint.tensors = renamed.chain([("vision_tower.vision_model.bias".to_owned(), vec![8])]).collect();
        assert!(import(&checkpoint).tensor_names().eq(import(&gemma()).tensor_names()));
    }
}

#[test]
fn its_tokenizer_merges_in_the_same_order_as_pieces_with_scores() {
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    let pieces = bytes.chain(["a", "b", "▁", "▁a", "ab", "▁▁", "<eos>"].map(String::from));
    let vocab: serde_json::Map<_, _> = pieces.zip((0..).map(Value::from)).collect();
    let tokenizer = json!({
        "added_tokens": [
            {"id": 261, "content": "▁▁"},
            {"id": 262, "content": "<eos>", "special": true},
            {"id": 264, "content": "<image_soft_token>", "special": true},
        ],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "pre_tokenizer": {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": false},
        "model": {"type": "BPE", "byte_fallback": true, "vocab": vocab, "merges": [["a", "b"], ["▁", "a"]]},
    });
    let mut checkpoint = gemma().set(TOKENIZER_CONFIG, "eos_token", json!("<eos>"));
    checkpoint.json.insert(TOKENIZER, tokenizer);
    let tokenizer = Tokenizer::from_gguf(&import(&checkpoint)).unwrap();
    assert_eq!(tokenizer.encode("b ab a  é"), [257, 258, 260, 259, 261, 0xc3, 0xa9]);
}

#[test]
fn what_a_gguf_cannot_say_is_refused_by_name() {
    for (key, value, cause) in [
        ("attn_logit_softcapping", json!(50.0), "attn_logit_softcapping"),
        ("use_bidirectional_attention", json!(true), "use_bidirectional_attention"),
        ("hidden_activation", json!("relu"), "activation \"relu\""),
        ("rope_scaling", json!({"rope_type": "yarn", "factor": 4}), "\"yarn\" RoPE scaling"),
        ("layer_types", json!(["full_attention"]), "1 layer_types for 2 layers"),
        ("sliding_window_pattern", json!(0), "sliding_window_pattern is 0"),
    ] {
        assert_refused(&gemma().set(CONFIG, key, value), |_| (), cause);
    }
}
