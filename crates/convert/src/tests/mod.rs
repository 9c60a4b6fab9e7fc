mod bert;
mod gemma;
mod packed;
mod smolvlm;

use promptd_fixtures::checkpoint::{Checkpoint, value};
use promptd_fixtures::scripted::CHATML;
use promptd_gguf::Gguf;
use promptd_gguf::quant::dequantize;
use promptd_tokenizer::Tokenizer;
use serde_json::{Value, json};
use tempfile::tempdir;

use super::*;

/// The bytes that progress has counted, and those that it was promised.
#[derive(Default)]
struct ProgressCounter(u64, u64);

impl Progress for ProgressCounter {
    fn start(&mut self, _: &str, done: u64, total: u64) {
        *self = Self(done, total);
    }

    fn advance(&mut self, bytes: u64) {
        self.0 += bytes;
    }

    fn note(&mut self, _: &str) {}
}

/// Imports a checkpoint after `tamper` has had its folder.
fn import_with(checkpoint: &Checkpoint, quant: Quant, tamper: impl FnOnce(&Path)) -> Result<Gguf, ImportError> {
    let (folder, out) = (tempdir().unwrap(), tempdir().unwrap());
    checkpoint.write(folder.path());
    tamper(folder.path());
    let path = out.path().join("out.gguf");
    let mut progress = ProgressCounter::default();
    let result = Import::plan(folder.path(), "tiny", quant)?.write(&path, &mut progress);
    assert_eq!(fs::read_dir(&out).unwrap().count(), usize::from(result.is_ok()), "no half file is left");
    result?;
    let gguf = Gguf::open(&path).unwrap();
    assert_eq!((progress.0, progress.1), (gguf.size(), gguf.size()));
    Ok(gguf)
}

fn import(checkpoint: &Checkpoint) -> Gguf {
    import_with(checkpoint, Quant::F16, |_| ()).unwrap()
}

fn llama() -> Checkpoint {
    Checkpoint::new("llama")
}

fn values(gguf: &Gguf, name: &str) -> Vec<f32> {
    let tensor = gguf.tensor(name).unwrap();
    let mut values = vec![0.0; tensor.dims.iter().product()];
    dequantize(tensor.dtype, &tensor.data, &mut values);
    values
}

#[track_caller]
fn assert_refused(checkpoint: &Checkpoint, tamper: impl FnOnce(&Path), cause: &str) {
    let message = import_with(checkpoint, Quant::F16, tamper).err().map(|error| error.to_string());
    assert!(message.as_ref().is_some_and(|message| message.contains(cause)), "wanted {cause:?}, got {message:?}");
}

#[test]
fn every_float_type_and_sharding_gives_the_same_weights() {
    for (dtype, shards) in [("BF16", 1), ("F16", 2), ("F32", 5)] {
        let gguf = import(&Checkpoint { dtype, shards, ..llama() });
        assert_eq!(gguf.tensor_names().len(), 20);
        assert_eq!(gguf.tensor("blk.1.ffn_down.weight").unwrap().dims, [48, 64, 1, 1]);
        let expected: Vec<_> = (0..48 * 64).map(|i| value(i / 48, i % 48)).collect();
        assert_eq!(values(&gguf, "blk.1.ffn_down.weight"), expected);
    }
}

#[test]
fn a_tensor_of_several_chunks_arrives_whole() {
    let mut checkpoint = llama().set(CONFIG, "vocab_size", json!(2500));
    checkpoint.tensors.insert("model.embed_tokens.weight".to_owned(), vec![2500, 64]);
    let checkpoint = Checkpoint { dtype: "F32", value: |row, _| (row % 2000) as f32, ..checkpoint };
    let expected: Vec<_> = (0..2500 * 64).map(|i| (i / 64 % 2000) as f32).collect();
    assert!(expected.len() > 2 * CHUNK_VALUES && values(&import(&checkpoint), "token_embd.weight") == expected);
}

#[test]
fn query_and_key_rows_are_interleaved_only_where_rope_pairs_neighbours() {
    let plain: Vec<_> = (0..64u8).map(f32::from).collect();
    let paired: Vec<_> = (0..16u8).chain(32..48).flat_map(|row| [row, row + 16]).map(f32::from).collect();
    for (family, expected) in [("llama", &paired), ("smollm3", &paired), ("qwen2", &plain), ("qwen3", &plain)] {
        let gguf = import(&Checkpoint::new(family));
        let rows = |name| values(&gguf, name).into_iter().step_by(64).collect::<Vec<_>>();
        assert_eq!(gguf.require::<&str>("general.architecture").unwrap(), family);
        assert_eq!(rows("blk.1.attn_q.weight"), *expected, "{family}");
        assert_eq!(rows("blk.1.attn_k.weight"), expected[..32], "{family}");
        assert_eq!(rows("blk.1.attn_v.weight"), plain[..32], "{family}");
        assert_eq!(gguf.tensor("blk.0.attn_v.bias").is_some(), family == "qwen2");
        assert_eq!(gguf.tensor("blk.0.attn_k_norm.weight").is_some(), family == "qwen3");
    }
}

#[test]
fn four_bits_spare_the_output_head_the_norms_and_ragged_rows() {
    for (tied, embeddings, head) in [(true, DType::Q8_0, None), (false, DType::Q4_0, Some(DType::Q8_0))] {
        let mut checkpoint = llama().set(CONFIG, "tie_word_embeddings", json!(tied));
        checkpoint.tensors.insert("lm_head.weight".to_owned(), vec![264, 64]);
        let gguf = import_with(&checkpoint, Quant::Q4_0, |_| ()).unwrap();
        let names = ["token_embd", "output", "output_norm", "blk.0.ffn_up", "blk.0.ffn_down"];
        let types = names.map(|name| gguf.tensor(&format!("{name}.weight")).map(|tensor| tensor.dtype));
        assert_eq!(types, [Some(embeddings), head, Some(DType::F32), Some(DType::Q4_0), Some(DType::F16)]);
    }
}

#[test]
fn llama3_scaling_is_read_in_the_old_and_the_new_spelling() {
    let scaling = json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 64,
    });
    let old = llama().set(CONFIG, "rope_scaling", scaling.clone()).set(CONFIG, "rope_theta", json!(5000));
    let new = llama().set(CONFIG, "rope_parameters", scaling).set(CONFIG, "rope_parameters.rope_theta", json!(5000.0));
    // The ratios of transformers' plain frequencies to its scaled ones.
    let expected = [1.0, 1.0, 1.1657, 2.2990, 5.3581, 8.0, 8.0];
    for gguf in [import(&old), import(&new)] {
        assert_eq!(gguf.require::<f32>("llama.rope.freq_base").unwrap(), 5000.0);
        let found = values(&gguf, "rope_freqs.weight");
        assert!(found.len() == 16 && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3), "{found:?}");
    }
}

#[test]
fn an_omitted_key_takes_the_default_of_its_family() {
    for (family, base) in [("llama", 1e4), ("smollm3", 2e6)] {
        let gguf = import(&Checkpoint::new(family).set(CONFIG, "head_dim", Value::Null));
        assert_eq!(gguf.require::<f32>(&format!("{family}.rope.freq_base")).unwrap(), base);
        assert_eq!(gguf.require::<u32>(&format!("{family}.attention.key_length")).unwrap(), 32);
    }
}

#[test]
fn the_vocabulary_is_typed_and_padded_and_keeps_every_stop_token() {
    let prefix = json!({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<|im_start|>"}}]});
    let checkpoint = llama()
        .set(GENERATION_CONFIG, "eos_token_id", json!([260, 258, 10, 11]))
        .set(TOKENIZER_CONFIG, "added_tokens_decoder.261", json!({"content": "<late>"}))
        .set(TOKENIZER, "post_processor", json!({"type": "Sequence", "processors": [{"type": "ByteLevel"}, prefix]}));
    let gguf = import(&checkpoint);
    let numbers = |key| gguf.array::<i32>(key).unwrap().unwrap().collect::<Vec<_>>();
    let texts = |key| gguf.array::<&str>(key).unwrap().unwrap().collect::<Vec<_>>();
    assert_eq!(texts("tokenizer.ggml.tokens")[259..], ["<think>", "<|pad|>", "<late>", "[PAD262]", "[PAD263]"]);
    assert_eq!(numbers("tokenizer.ggml.token_type")[256..], [1, 3, 3, 4, 3, 4, 5, 5]);
    assert_eq!(texts("tokenizer.ggml.merges"), ["t h"]);
    assert_eq!(numbers("tokenizer.ggml.eos_token_ids"), [258, 260, 10, 11]);
    let id = |name: &str| gguf.require::<u32>(&format!("tokenizer.ggml.{name}_token_id")).unwrap();
    assert_eq!(["bos", "eos", "eot", "eom"].map(id), [257, 258, 260, 10]);

    let tokenizer = Tokenizer::from_gguf(&gguf).unwrap();
    assert_eq!((0..264).filter(|id| tokenizer.ends_turn(*id)).collect::<Vec<_>>(), [10, 11, 258, 260]);
    assert_eq!((tokenizer.bos(), tokenizer.encode("the")), (Some(257), vec![256, 101]));
    assert_eq!(Tokenizer::from_gguf(&import(&llama())).unwrap().bos(), None);
}

#[test]
fn the_pre_tokenizer_is_named_from_what_it_does() {
    let bytes = |use_regex: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": use_regex});
    let split = |regex| json!({"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": false});
    let cases = [
        (json!([bytes(true)]), false, "gpt-2"),
        (json!([{"individual_digits": true, "type": "Digits"}, bytes(true)]), false, "smollm"),
        (json!([split(pretokenizer::LLAMA3), bytes(false)]), true, "llama-bpe"),
        (json!([split(pretokenizer::QWEN2), bytes(false)]), false, "qwen2"),
    ];
    for (steps, whole_words, name) in cases {
        let checkpoint = llama()
            .set(TOKENIZER, "pre_tokenizer", json!({"type": "Sequence", "pretokenizers": steps}))
            .set(TOKENIZER, "model.ignore_merges", json!(whole_words));
        assert_eq!(import(&checkpoint).require::<&str>("tokenizer.ggml.pre").unwrap(), name);
    }
}

#[test]
fn a_template_file_wins_and_windows_line_ends_change_nothing() {
    let template = |gguf: Gguf| gguf.require::<&str>("tokenizer.chat_template").unwrap().to_owned();
    assert_eq!(template(import(&llama())), CHATML);
    let named = json!([{"name": "rag", "template": "a"}, {"name": "default", "template": "b"}]);
    assert_eq!(template(import(&llama().set(TOKENIZER_CONFIG, "chat_template", named))), "b");
    let windows = |folder: &Path| {
        fs::write(folder.join(CHAT_TEMPLATE), "one\ntwo").unwrap();
        for path in [CONFIG, TOKENIZER, CHAT_TEMPLATE].map(|name| folder.join(name)) {
            fs::write(&path, format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n"))).unwrap();
        }
    };
    assert_eq!(template(import_with(&llama(), Quant::F16, windows).unwrap()), "one\ntwo");
}

#[test]
fn what_would_come_out_wrong_is_refused_by_name() {
    let cases = [
        (CONFIG, "model_type", json!("t5"), "\"t5\", which is none of llama"),
        (CONFIG, "architectures", json!(["LlamaModel"]), "embedding model"),
        (CONFIG, "quantization_config.quant_method", json!("awq"), "AWQ"),
        (CONFIG, "quantization_config.quant_method", json!("exl3"), "exl3"),
        (CONFIG, "rope_scaling", json!({"type": "yarn", "factor": 4.0}), "\"yarn\" RoPE"),
        (CONFIG, "hidden_act", json!("gelu"), "gelu"),
        (CONFIG, "use_sliding_window", json!(true), "use_sliding_window"),
        (CONFIG, "attention_bias", json!(true), "attention_bias"),
        (CONFIG, "num_attention_heads", json!(0), "num_attention_heads is 0"),
        (CONFIG, "num_hidden_layers", json!(1_000_000), "from 1 to 512"),
        (CONFIG, "num_hidden_layers", json!(3), "layers.2.input_layernorm.weight\" is missing"),
        (CONFIG, "num_hidden_layers", json!(1), "has no place"),
        (CONFIG, "intermediate_size", json!(32), "has shape [48, 64], but config.json implies [32, 64]"),
        (CONFIG, "hidden_size", json!("wide"), "config.json: invalid type"),
        (CONFIG, "vocab_size", json!(260), "token 260"),
        (TOKENIZER, "model.byte_fallback", json!(true), "SentencePiece"),
        (TOKENIZER, "normalizer", json!({"type": "Lowercase"}), "Lowercase"),
        (TOKENIZER, "pre_tokenizer.add_prefix_space", json!(true), "unknown pre-tokenizer"),
        (TOKENIZER_CONFIG, "eos_token", json!("<|im_end|> "), "not in the vocabulary"),
        (TOKENIZER_CONFIG, "eos_token", Value::Null, "no eos_token"),
    ];
    for (file, key, value, cause) in cases {
        assert_refused(&llama().set(file, key, value), |_| (), cause);
    }
    assert_refused(&Checkpoint::new("smollm3").set(CONFIG, "no_rope_layers", json!([1, 0])), |_| (), "no_rope_layers");
    assert_refused(&Checkpoint { dtype: "I32", ..llama() }, |_| (), "has type I32");
    assert_refused(&Checkpoint { value: |_, _| f32::NAN, ..llama() }, |_| (), "not a number");
    assert_refused(&Checkpoint { value: |_, _| 1e5, ..llama() }, |_| (), "too large");
    let mut undeclared = llama();
    undeclared.tensors.insert("model.layers.0.mlp.up_proj.qweight".to_owned(), vec![4]);
    assert_refused(&undeclared, |_| (), "no quantization_config");
}

#[test]
fn a_broken_folder_is_refused_with_the_file_and_the_cause() {
    let pointer: &[u8] = b"version https://git-lfs.github.com/spec/v1\n";
    let weights = &llama().files()[WEIGHTS];
    let replaced = [
        (WEIGHTS, pointer, "model.safetensors: this is a Git LFS pointer"),
        (TOKENIZER, pointer, "tokenizer.json: this is a Git LFS pointer"),
        (WEIGHTS, &weights[..weights.len() / 2], "model.safetensors: the file is truncated"),
        (WEIGHTS, &weights[..20], "truncated"),
        (WEIGHTS, b"", "empty"),
        (CONFIG, b"{\n\"model_type\": ,", "config.json: expected value at line 2"),
    ];
    for (name, bytes, cause) in replaced {
        assert_refused(&llama(), |folder| fs::write(folder.join(name), bytes).unwrap(), cause);
    }
    let sharded = Checkpoint { shards: 2, ..llama() };
    for name in [CONFIG, TOKENIZER, WEIGHTS_INDEX, "model-00002-of-00002.safetensors"] {
        assert_refused(&sharded, |folder| fs::remove_file(folder.join(name)).unwrap(), name);
    }
    let escape = json!({"weight_map": {"a": "../model.safetensors"}}).to_string();
    assert_refused(&sharded, |folder| fs::write(folder.join(WEIGHTS_INDEX), escape).unwrap(), "in this folder");
    let grow = |folder: &Path| File::create(folder.join(TOKENIZER)).unwrap().set_len(MAX_TEXT_BYTES + 1).unwrap();
    assert_refused(&llama(), grow, "larger than");
}

#[test]
fn only_a_gguf_is_replaced_and_a_model_that_is_open_stays_as_it_was() {
    let folder = tempdir().unwrap();
    llama().write(folder.path());
    let write = |name: &str, quant| {
        Import::plan(folder.path(), "tiny", quant)?.write(&folder.path().join(name), &mut ProgressCounter::default())
    };
    assert!(matches!(write(WEIGHTS, Quant::F16), Err(ImportError::Occupied(_))));

    write("out.gguf", Quant::F16).unwrap();
    let open = Gguf::open(&folder.path().join("out.gguf")).unwrap();
    let before = values(&open, "blk.1.ffn_up.weight");
    let rival = Staged::create(&folder.path().join("out.gguf")).unwrap();
    assert!(write("out.gguf", Quant::Q4_0).unwrap_err().to_string().contains("another process"));
    drop(rival);
    write("out.gguf", Quant::Q4_0).unwrap();
    assert_eq!(values(&open, "blk.1.ffn_up.weight"), before);
    assert!(Gguf::open(open.path()).unwrap().size() < open.size());
}
