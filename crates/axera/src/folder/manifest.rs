//! `config.json`, in the format of the vendor's runner.

use std::ops::RangeInclusive;

use promptd_image::Size;
use serde_json::Value;

use super::FolderError;
use super::encoder::EncoderSettings;

pub const CONFIG: &str = "config.json";

/// What is read of a subfolder that holds the original tokenizer.
pub const TOKENIZER_FOLDER_FILES: [&str; 3] = [CONFIG, "chat_template.jinja", "tokenizer_config.json"];

const MAX_LAYERS: usize = 512;
const MAX_HIDDEN: usize = 1 << 16;
const MAX_PER_LAYER: usize = 4096;
const MAX_VOCABULARY: usize = 1 << 20;
const MAX_IMAGE_SIDE: usize = 4096;
const MAX_NAME_BYTES: usize = 1024;

/// A tokenizer may end in a few tokens for images and sound that the text model has no row for.
pub(super) const SPARE_TOKENS: usize = 64;

const DEFAULT_EPSILON: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayerKind {
    Full,
    Sliding { window: usize },
    Linear,
}

#[derive(Debug)]
pub struct Manifest {
    pub(super) tokenizer_type: String,
    pub(super) tokenizer_file: String,
    pub(super) layer_files: Vec<String>,
    pub(super) head_file: String,
    pub(super) embedding_file: String,
    pub(super) vocabulary: usize,
    pub(super) hidden: usize,
    /// The width of Gemma 4's per-layer inputs, and the files of their table, projection and norm.
    pub(super) per_layer: Option<(usize, [String; 3])>,
    pub(super) epsilon: f32,
    /// The file of a vision encoder of a known kind.
    pub(super) encoder: Option<(String, EncoderSettings)>,
    config: Value,
}

pub fn is_tokenizer_folder(name: &str) -> bool {
    name.contains("tokenizer")
}

fn wrong(cause: impl ToString) -> FolderError {
    FolderError::new(CONFIG, cause)
}

pub(super) fn empty() -> FolderError {
    wrong("it is empty, as in older downloads that need the vendor's scripts; download the model's current revision")
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, FolderError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || text == "{}" {
            return Err(empty());
        }
        let config: Value = serde_json::from_str(text).map_err(wrong)?;
        let missing = |key| wrong(format!("it has no {key}, which every Axera model folder needs"));
        let count = |key, most| number(lookup(&config, key), key, 1..=most)?.ok_or_else(|| missing(key));
        let name = |key| match &config[key] {
            Value::Null => Err(missing(key)),
            Value::String(name) if (1..=MAX_NAME_BYTES).contains(&name.trim().len()) => Ok(name.trim().to_owned()),
            _ => Err(wrong(format!("{key} must be a name of 1 to {MAX_NAME_BYTES} bytes"))),
        };

        let pattern = name("template_filename_axmodel")?;
        if pattern.matches("%d").count() != 1 {
            return Err(wrong("template_filename_axmodel must hold one %d, for the layer's number"));
        }
        let key = "hidden_size_per_layer_input";
        let per_layer = number(lookup(&config, key), key, 0..=MAX_PER_LAYER)?.filter(|&width| width > 0).map(|width| {
            let table = name("filename_tokens_embed_per_layer")?;
            let projection = name("filename_per_layer_model_projection")?;
            Ok((width, [table, projection, name("filename_per_layer_projection_norm")?]))
        });
        Ok(Self {
            tokenizer_type: name("tokenizer_type")?,
            tokenizer_file: name("url_tokenizer_model")?,
            layer_files: (0..count("axmodel_num", MAX_LAYERS)?)
                .map(|n| pattern.replace("%d", &n.to_string()))
                .collect(),
            head_file: name("filename_post_axmodel")?,
            embedding_file: name("filename_tokens_embed")?,
            vocabulary: count("tokens_embed_num", MAX_VOCABULARY)?,
            hidden: count("tokens_embed_size", MAX_HIDDEN)?,
            per_layer: per_layer.transpose()?,
            epsilon: lookup(&config, "rms_norm_eps").and_then(Value::as_f64).unwrap_or(DEFAULT_EPSILON) as f32,
            encoder: encoder(&config)?,
            config,
        })
    }

    /// Every file that it names and that text needs. Encoders of images and sound are left out.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        let tables = self.per_layer.iter().flat_map(|(_, files)| files);
        let others = [&self.tokenizer_file, &self.head_file, &self.embedding_file];
        others.into_iter().chain(&self.layer_files).chain(tables).map(String::as_str)
    }

    /// Each layer's kind and the layer whose cache it reads. `original` is the configuration that the model was
    /// compiled from, which is the only place where some folders have their window.
    pub(super) fn layer_kinds(&self, original: Option<&Value>) -> Result<Vec<(LayerKind, Option<usize>)>, FolderError> {
        let layers = self.layer_files.len();
        let own = |key, most| number(lookup(&self.config, key), key, 0..=most).map(Option::unwrap_or_default);
        let window = match own("sliding_window", usize::MAX)? {
            0 => number(
                original.and_then(|original| lookup(original, "sliding_window")),
                "sliding_window",
                0..=usize::MAX,
            )?,
            window => Some(window),
        };
        let kind = |name: &Value| match (name.as_str(), window) {
            (Some("full_attention"), _) => Ok(LayerKind::Full),
            (Some("linear_attention"), _) => Ok(LayerKind::Linear),
            (Some("sliding_attention"), Some(window @ 1..)) => Ok(LayerKind::Sliding { window }),
            (Some("sliding_attention"), _) => Err(wrong(
                "some layers slide, and neither it nor a tokenizer subfolder's config.json has sliding_window",
            )),
            _ => Err(wrong(format!("layer_types has the unknown kind {:.40}", name.to_string()))),
        };

        let listed = lookup(&self.config, "layer_types").or_else(|| lookup(original?, "layer_types"));
        let kinds: Vec<_> = match (listed.map(Value::as_array), own("full_attention_interval", MAX_LAYERS)?) {
            (Some(Some(names)), _) if names.len() == layers => names.iter().map(kind).collect::<Result<_, _>>()?,
            (Some(_), _) => return Err(wrong(format!("layer_types must list {layers} layers, as axmodel_num says"))),
            (None, 0) => vec![LayerKind::Full; layers],
            (None, every) => {
                (1..=layers).map(|n| if n % every == 0 { LayerKind::Full } else { LayerKind::Linear }).collect()
            }
        };

        let own_kv_layers = layers - own("num_kv_shared_layers", layers)?;
        let source = |layer: usize| {
            let found =
                kinds[..own_kv_layers].iter().rposition(|&kind| kind == kinds[layer] && kind != LayerKind::Linear);
            found.ok_or_else(|| {
                wrong(format!("num_kv_shared_layers leaves layer {layer} no cache of its kind to share"))
            })
        };
        (0..layers)
            .map(|layer| Ok((kinds[layer], (layer >= own_kv_layers).then(|| source(layer)).transpose()?)))
            .collect()
    }
}

/// The vendor's runner gives Qwen3.5 the same `vlm_type` as Qwen3-VL.
fn encoder(config: &Value) -> Result<Option<(String, EncoderSettings)>, FolderError> {
    let kind = ["vlm_type", "VLM_TYPE"].into_iter().find_map(|key| config[key].as_str()).unwrap_or_default();
    let is_qwen = ["Qwen3VL", "Qwen3_5VL"].iter().any(|known| kind.eq_ignore_ascii_case(known));
    let Some(file) = config["filename_image_encoder_axmodel"].as_str().filter(|_| is_qwen) else { return Ok(None) };
    let size = |key, default| Ok(number(lookup(config, key), key, 1..=MAX_IMAGE_SIDE)?.unwrap_or(default));
    let settings = EncoderSettings {
        size: Size { width: size("vision_width", 448)?, height: size("vision_height", 448)? },
        patch: size("vision_patch_size", 16)?,
        merge: size("vision_spatial_merge_size", 2)?,
        frames: size("vision_temporal_patch_size", 2)?,
    };
    Ok(Some((file.trim().to_owned(), settings)))
}

/// A model that also takes images may keep these keys one level down.
fn lookup<'a>(config: &'a Value, key: &str) -> Option<&'a Value> {
    [&config[key], &config["text_config"][key]].into_iter().find(|value| !value.is_null())
}

fn number(value: Option<&Value>, key: &str, range: RangeInclusive<usize>) -> Result<Option<usize>, FolderError> {
    let checked = |value: &Value| {
        let number = value.as_u64().and_then(|number| usize::try_from(number).ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| match *range.end() {
            usize::MAX => wrong(format!("{key} must be a whole number")),
            most => wrong(format!("{key} must be a whole number from {} to {most}", range.start())),
        })
    };
    value.map(checked).transpose()
}
