//! A tiny Hugging Face model folder, as transformers saves one.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use half::{bf16, f16};
use serde_json::{Value, json};

use super::scripted::{CHATML, printable};

/// Two layers of width 64, with two query heads and one key head of size 32. Tokens 0 to 255 are the bytes, 256 is a
/// merge, 257 to 260 are added, and the embedding table has 264 rows.
pub struct Checkpoint {
    /// The JSON files by name.
    pub json: BTreeMap<&'static str, Value>,
    /// Shapes by tensor name. [`value`] gives the contents.
    pub tensors: BTreeMap<String, Vec<usize>>,
    pub dtype: &'static str,
    pub shards: usize,
    pub value: fn(row: usize, column: usize) -> f32,
}

/// Tells rows and columns apart, and is exact in every type of float.
pub fn value(row: usize, column: usize) -> f32 {
    (row % 64) as f32 + (column % 4) as f32 / 4.0
}

impl Checkpoint {
    pub fn new(model_type: &str) -> Self {
        let config = json!({
            "model_type": model_type, "architectures": ["TinyForCausalLM"], "num_hidden_layers": 2, "hidden_size": 64,
            "intermediate_size": 48, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32,
            "vocab_size": 264, "max_position_embeddings": 512, "tie_word_embeddings": true, "rope_scaling": null,
        });
        let mut vocab: BTreeMap<_, _> = (0..=255).map(|byte| (printable(&[byte]), u32::from(byte))).collect();
        vocab.insert("th".to_owned(), 256);
        let added = [("<|im_start|>", true), ("<|im_end|>", true), ("<think>", false), ("<|pad|>", false)];
        let added =
            added.iter().zip(257..).map(|((text, special), id)| json!({"id": id, "content": text, "special": special}));
        let tokenizer = json!({
            "added_tokens": added.collect::<Vec<_>>(),
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
            "model": {"type": "BPE", "vocab": vocab, "merges": [["t", "h"]]},
        });
        let settings = json!({"eos_token": "<|im_end|>", "chat_template": CHATML});

        let mut layer = vec![
            ("input_layernorm.weight", vec![64]),
            ("post_attention_layernorm.weight", vec![64]),
            ("self_attn.q_proj.weight", vec![64, 64]),
            ("self_attn.k_proj.weight", vec![32, 64]),
            ("self_attn.v_proj.weight", vec![32, 64]),
            ("self_attn.o_proj.weight", vec![64, 64]),
            ("mlp.gate_proj.weight", vec![48, 64]),
            ("mlp.up_proj.weight", vec![48, 64]),
            ("mlp.down_proj.weight", vec![64, 48]),
        ];
        let vectors: &[_] = match model_type {
            "qwen2" => &[("self_attn.q_proj.bias", 64), ("self_attn.k_proj.bias", 32), ("self_attn.v_proj.bias", 32)],
            "qwen3" => &[("self_attn.q_norm.weight", 32), ("self_attn.k_norm.weight", 32)],
            "gemma3_text" => &[
                ("self_attn.q_norm.weight", 32),
                ("self_attn.k_norm.weight", 32),
                ("pre_feedforward_layernorm.weight", 64),
                ("post_feedforward_layernorm.weight", 64),
            ],
            _ => &[],
        };
        layer.extend(vectors.iter().map(|(name, len)| (*name, vec![*len])));
        let mut tensors = BTreeMap::new();
        for (name, shape) in &layer {
            tensors.extend((0..2).map(|index| (format!("model.layers.{index}.{name}"), shape.clone())));
        }
        tensors.insert("model.embed_tokens.weight".to_owned(), vec![264, 64]);
        tensors.insert("model.norm.weight".to_owned(), vec![64]);

        let json = [("config.json", config), ("tokenizer.json", tokenizer), ("tokenizer_config.json", settings)].into();
        Self { json, tensors, dtype: "BF16", shards: 1, value }
    }

    /// The same Llama, with three more tokens and an encoder of one layer that makes four tokens of 16 by 16 pixels.
    pub fn smolvlm() -> Self {
        let mut this = Self::new("llama");
        let text = |(name, shape): (String, _)| (name.replacen("model.", "model.text_model.", 1), shape);
        this.tensors = std::mem::take(&mut this.tensors).into_iter().map(text).collect();
        let parts: [(_, &[usize]); 10] = [
            ("embeddings.patch_embedding", &[32, 3, 4, 4]),
            ("encoder.layers.0.layer_norm1", &[32]),
            ("encoder.layers.0.self_attn.q_proj", &[32, 32]),
            ("encoder.layers.0.self_attn.k_proj", &[32, 32]),
            ("encoder.layers.0.self_attn.v_proj", &[32, 32]),
            ("encoder.layers.0.self_attn.out_proj", &[32, 32]),
            ("encoder.layers.0.layer_norm2", &[32]),
            ("encoder.layers.0.mlp.fc1", &[40, 32]),
            ("encoder.layers.0.mlp.fc2", &[32, 40]),
            ("post_layernorm", &[32]),
        ];
        for (name, shape) in parts {
            this.tensors.insert(format!("model.vision_model.{name}.weight"), shape.into());
            this.tensors.insert(format!("model.vision_model.{name}.bias"), shape[..1].into());
        }
        this.tensors.insert("model.vision_model.embeddings.position_embedding.weight".into(), vec![16, 32]);
        this.tensors.insert("model.connector.modality_projection.proj.weight".into(), vec![64, 128]);

        let config = json!({
            "model_type": "idefics3", "architectures": ["Idefics3ForConditionalGeneration"],
            "tie_word_embeddings": true, "text_config": this.json["config.json"],
            "vision_config": {
                "num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 40, "num_attention_heads": 2,
                "image_size": 16, "patch_size": 4,
            },
        });
        let half = [0.5; 3];
        let preprocessor = json!({"image_mean": half, "image_std": half, "size": {"longest_edge": 48}});
        this.json.extend([("config.json", config), ("preprocessor_config.json", preprocessor)]);
        for (id, text) in (261..).zip(["<fake_token_around_image>", "<image>", "<global-img>"]) {
            let key = format!("added_tokens_decoder.{id}");
            this = this.set("tokenizer_config.json", &key, json!({"content": text, "special": true}));
        }
        this
    }

    /// Sets a value in a JSON file, which is made if need be. Dots in `path` go into objects.
    pub fn set(mut self, file: &'static str, path: &str, value: Value) -> Self {
        *path.split('.').fold(self.json.entry(file).or_default(), |object, key| &mut object[key]) = value;
        self
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let mut files: BTreeMap<_, _> =
            self.json.iter().map(|(name, value)| ((*name).to_owned(), format!("{value:#}\n").into_bytes())).collect();
        let mut weight_map = BTreeMap::new();
        for shard in 0..self.shards {
            let file = match self.shards {
                1 => "model.safetensors".to_owned(),
                shards => format!("model-{:05}-of-{shards:05}.safetensors", shard + 1),
            };
            let (mut header, mut data) = (json!({"__metadata__": {"format": "pt"}}), Vec::new());
            for (name, shape) in self.tensors.iter().skip(shard).step_by(self.shards) {
                let (start, columns) = (data.len(), shape[shape.len() - 1]);
                data.extend((0..shape.iter().product()).flat_map(|i: usize| self.encode(i / columns, i % columns)));
                header[name] = json!({"dtype": self.dtype, "shape": shape, "data_offsets": [start, data.len()]});
                weight_map.insert(name, file.clone());
            }
            let header = header.to_string();
            files.insert(file, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat());
        }
        if self.shards > 1 {
            files.insert(
                "model.safetensors.index.json".to_owned(),
                json!({"weight_map": weight_map}).to_string().into(),
            );
        }
        files
    }

    pub fn write(&self, folder: &Path) {
        fs::create_dir_all(folder).expect("create the folder");
        self.files().iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).expect("write a file"));
    }

    fn encode(&self, row: usize, column: usize) -> Vec<u8> {
        let value = (self.value)(row, column);
        match self.dtype {
            "BF16" => bf16::from_f32(value).to_le_bytes().into(),
            "F16" => f16::from_f32(value).to_le_bytes().into(),
            _ => value.to_le_bytes().into(),
        }
    }
}
