//! SmolVLM's `config.json`, which holds that of a Llama and that of a vision transformer.

use promptd_image::Family;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{CONFIG, Folder, HeaderWriter, ImportError, Keys, MAX_HEADS, MAX_LAYERS, MAX_WIDTH, positive, size};
use crate::PREPROCESSOR_CONFIG;

pub const MODEL_TYPES: [&str; 2] = ["idefics3", "smolvlm"];

const MAX_PIXELS: u32 = 8192;
const MAX_SCALE: u32 = 8;

/// The defaults are those of its class in transformers.
#[derive(Debug, Deserialize)]
#[serde(default)]
pub struct Encoder {
    pub num_hidden_layers: u32,
    pub hidden_size: u32,
    pub intermediate_size: u32,
    num_attention_heads: u32,
    pub image_size: u32,
    pub patch_size: u32,
    layer_norm_eps: f32,
    hidden_act: String,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            num_hidden_layers: 12,
            hidden_size: 1152,
            intermediate_size: 3072,
            num_attention_heads: 16,
            image_size: 224,
            patch_size: 32,
            layer_norm_eps: 1e-6,
            hidden_act: "gelu_pytorch_tanh".into(),
        }
    }
}

#[derive(Debug)]
pub struct Vision {
    pub encoder: Encoder,
    /// The patches along a token's side.
    pub scale: u32,
    preprocessor: Preprocessor,
}

#[derive(Deserialize)]
struct Outer {
    text_config: Map<String, Value>,
    #[serde(default)]
    vision_config: Encoder,
    scale_factor: Option<u32>,
    #[serde(default)]
    tie_word_embeddings: bool,
}

#[derive(Debug, Deserialize)]
struct Preprocessor {
    image_mean: [f32; 3],
    image_std: [f32; 3],
    size: Edge,
    do_image_splitting: Option<bool>,
}

#[derive(Debug, Deserialize)]
struct Edge {
    longest_edge: u32,
}

pub(super) fn read(folder: &Folder) -> Result<(Keys, Vision), ImportError> {
    let Outer { text_config, vision_config: encoder, scale_factor, tie_word_embeddings } =
        folder.required_json(CONFIG)?;
    let mut text = json!({
        "model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 11_008,
        "num_attention_heads": 32, "vocab_size": 32_000,
    });
    text_config.into_iter().for_each(|(key, value)| text[key] = value);
    text["tie_word_embeddings"] = tie_word_embeddings.into();
    if text["model_type"] != "llama" {
        return Err(ImportError::Unsupported(format!("a SmolVLM whose text model is {}", text["model_type"])));
    }
    if encoder.hidden_act != Encoder::default().hidden_act {
        return Err(ImportError::Unsupported(format!("an encoder with the activation {:?}", encoder.hidden_act)));
    }
    size("the encoder's num_hidden_layers", encoder.num_hidden_layers, MAX_LAYERS)?;
    size("the encoder's hidden_size", encoder.hidden_size, MAX_WIDTH)?;
    size("the encoder's intermediate_size", encoder.intermediate_size, MAX_WIDTH)?;
    size("the encoder's num_attention_heads", encoder.num_attention_heads, MAX_HEADS)?;
    size("patch_size", encoder.patch_size, size("image_size", encoder.image_size, MAX_PIXELS)?)?;
    positive("layer_norm_eps", Some(encoder.layer_norm_eps))?;
    let scale = size("scale_factor", scale_factor.unwrap_or(2), MAX_SCALE)?;
    let keys = serde_json::from_value(text).map_err(|error| ImportError::file(CONFIG, error))?;
    Ok((keys, Vision { encoder, scale, preprocessor: folder.required_json(PREPROCESSOR_CONFIG)? }))
}

impl Vision {
    pub fn describe(&self, text_width: u32, header: &mut HeaderWriter) {
        let Self { encoder, scale, preprocessor } = self;
        let is_split = preprocessor.do_image_splitting.unwrap_or(true);
        header.set("clip.has_vision_encoder", true);
        header.set("clip.projector_type", Family::SmolVlm.projector_types()[0]);
        header.set("clip.use_gelu", true);
        for (name, value) in [
            ("block_count", encoder.num_hidden_layers),
            ("embedding_length", encoder.hidden_size),
            ("feed_forward_length", encoder.intermediate_size),
            ("attention.head_count", encoder.num_attention_heads),
            ("image_size", encoder.image_size),
            ("patch_size", encoder.patch_size),
            ("preproc_image_size", if is_split { preprocessor.size.longest_edge } else { encoder.image_size }),
            ("projector.scale_factor", *scale),
            ("projection_dim", text_width),
        ] {
            header.set(&format!("clip.vision.{name}"), value);
        }
        header.set("clip.vision.attention.layer_norm_epsilon", encoder.layer_norm_eps);
        header.set_array("clip.vision.image_mean", preprocessor.image_mean.into_iter());
        header.set_array("clip.vision.image_std", preprocessor.image_std.into_iter());
    }
}
