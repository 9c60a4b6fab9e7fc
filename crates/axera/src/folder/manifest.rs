//! Which files make up a model: as `config.json` says, in the format of the vendor's runner, or else by their names.

use promptd_image::Size;
use serde_json::{Value, json};

use super::builds::{Build, ORIGINAL_FILES, TOKENIZER, builds, join, original_folder, split, usual_build};
use super::encoder::EncoderSettings;
use super::keys::{lookup, number, wrong};
use super::{FolderError, TableShape};

pub const CONFIG: &str = "config.json";

pub(super) const MAX_LAYERS: usize = 512;
pub(super) const MAX_VOCABULARY: usize = 1 << 20;
const MAX_HIDDEN: usize = 1 << 16;
const MAX_PER_LAYER: usize = 4096;
const MAX_IMAGE_SIDE: usize = 4096;
const MAX_NAME_BYTES: usize = 1024;

const DEFAULT_EPSILON: f64 = 1e-6;

const LAYER_PATTERN: &str = "template_filename_axmodel";
const LAYER_COUNT: &str = "axmodel_num";

/// Paths are relative to the top of the folder.
#[derive(Debug, Default)]
pub struct Manifest {
    /// What the runner's configuration holds or would hold of the layers, and its file.
    pub(super) config: Value,
    config_file: Option<String>,
    pub(super) tokenizer_type: Option<String>,
    /// The vendor's own kind.
    pub(super) tokenizer_file: Option<String>,
    /// Those that there are of the original tokenizer's files.
    originals: Vec<String>,
    pub(super) layer_files: Vec<String>,
    pub(super) head_file: String,
    pub(super) embedding_file: String,
    /// Without a configuration, only the head's graph tells.
    pub(super) table: Option<TableShape>,
    /// The width of Gemma 4's per-layer inputs, and the files of their table, projection and norm.
    pub(super) per_layer: Option<(usize, [String; 3])>,
    pub(super) epsilon: f32,
    pub(super) embeds: bool,
    /// The file of a vision encoder of a known kind, if it is there.
    pub(super) encoder: Option<(String, EncoderSettings)>,
}

impl Manifest {
    /// `paths` are all the files, of which `read` gives the text. `build` is a subfolder to use in place of the usual.
    pub fn find<E: From<FolderError>>(
        paths: &[String],
        build: Option<&str>,
        mut read: impl FnMut(&str) -> Result<String, E>,
    ) -> Result<Self, E> {
        let mut configured = |folder: &str| {
            let file = join(folder, CONFIG);
            let config = if paths.contains(&file) { runner_config(&file, &read(&file)?)? } else { None };
            Ok::<_, E>(config.map(|config| Self::configured(config, folder)).transpose()?)
        };
        let at_top = if build.is_none() { configured("")? } else { None };
        let mut manifest = match at_top {
            Some(manifest) => manifest,
            None => {
                let build = build.map_or_else(|| choose_build(paths), Ok)?;
                let own = if build.is_empty() { None } else { configured(build)? };
                own.map_or_else(|| Self::inferred(paths, build), Ok)?
            }
        };

        manifest.encoder.take_if(|(file, _)| !paths.contains(file));
        // What lies beside a folder that has a tokenizer is some other model's.
        let candidates = paths.iter().filter(|path| manifest.tokenizer_file.is_none() || !path.starts_with("../"));
        let own = Vec::from_iter(manifest.tokenizer_file.iter().chain([&manifest.head_file]).map(String::as_str));
        if let Some(folder) = original_folder(candidates, &own) {
            let files = ORIGINAL_FILES.into_iter().filter(|&name| name != CONFIG || !folder.is_empty());
            manifest.originals = files.map(|name| join(folder, name)).filter(|file| paths.contains(file)).collect();
        }
        if manifest.original(TOKENIZER).is_some() {
            manifest.tokenizer_file.take_if(|file| !paths.contains(file));
        } else if manifest.tokenizer_file.is_none() {
            let cause = "the file is missing; put the original model's in a subfolder called tokenizer";
            return Err(FolderError::new(TOKENIZER, cause).into());
        }
        Ok(manifest)
    }

    fn inferred(paths: &[String], folder: &str) -> Result<Self, FolderError> {
        let Build { layers, head, embeddings, encoder, tokenizer } = Build::find(paths, folder)?;
        if layers.len() > MAX_LAYERS {
            return Err(FolderError::new(&layers[MAX_LAYERS], format!("a model has {MAX_LAYERS} layers at most")));
        }
        // The compiler names its graphs after the architecture. These two cannot be told by their vocabularies.
        let (family, config) = match split(&head).1 {
            "qwen3_vl_text_post.axmodel" => (Some("Qwen3VL"), Value::Null),
            "qwen3_5_text_post.axmodel" => (Some("Qwen3_5VL"), json!({ "full_attention_interval": 4 })),
            _ => (None, Value::Null),
        };
        let settings = encoder_settings(&config)?;
        Ok(Self {
            config,
            tokenizer_type: family.map(String::from),
            tokenizer_file: tokenizer,
            layer_files: layers,
            head_file: head,
            embedding_file: embeddings,
            encoder: encoder.filter(|_| family.is_some()).map(|file| (file, settings)),
            ..Self::default()
        })
    }

    fn configured(config: Value, folder: &str) -> Result<Self, FolderError> {
        let missing = |key| wrong(format!("it has no {key}, which every Axera model folder needs"));
        let count = |key, most| number(lookup(&config, key), key, 1..=most)?.ok_or_else(|| missing(key));
        let text = |key| match &config[key] {
            Value::Null => Err(missing(key)),
            Value::String(name) if (1..=MAX_NAME_BYTES).contains(&name.trim().len()) => Ok(name.trim()),
            _ => Err(wrong(format!("{key} must be a name of 1 to {MAX_NAME_BYTES} bytes"))),
        };
        let file = |key| text(key).map(|name| join(folder, name.trim_start_matches("./")));

        let pattern = file(LAYER_PATTERN)?;
        if pattern.matches("%d").count() != 1 {
            return Err(wrong(format!("{LAYER_PATTERN} must hold one %d, for the layer's number")));
        } else if pattern.ends_with(".tar") {
            return Err(wrong("it is a tensor-parallel build; use an ordinary one, which can also span several cards"));
        }
        let key = "hidden_size_per_layer_input";
        let per_layer = number(lookup(&config, key), key, 0..=MAX_PER_LAYER)?.filter(|&width| width > 0).map(|width| {
            let table = file("filename_tokens_embed_per_layer")?;
            let projection = file("filename_per_layer_model_projection")?;
            Ok((width, [table, projection, file("filename_per_layer_projection_norm")?]))
        });
        let encoder =
            file("filename_image_encoder_axmodel").ok().filter(|_| per_layer.is_none() && is_qwen_vl(&config));
        // Older configurations have the address of a tokenizer server there.
        let is_local = !text("url_tokenizer_model")?.contains("://");
        Ok(Self {
            config_file: Some(join(folder, CONFIG)),
            tokenizer_type: Some(text("tokenizer_type")?.to_owned()),
            tokenizer_file: Some(file("url_tokenizer_model")?).filter(|_| is_local),
            originals: Vec::new(),
            layer_files: (0..count(LAYER_COUNT, MAX_LAYERS)?).map(|n| pattern.replace("%d", &n.to_string())).collect(),
            head_file: file("filename_post_axmodel")?,
            embedding_file: file("filename_tokens_embed")?,
            table: Some(TableShape {
                vocabulary: count("tokens_embed_num", MAX_VOCABULARY)?,
                hidden: count("tokens_embed_size", MAX_HIDDEN)?,
            }),
            per_layer: per_layer.transpose()?,
            epsilon: lookup(&config, "rms_norm_eps").and_then(Value::as_f64).unwrap_or(DEFAULT_EPSILON) as f32,
            encoder: encoder.map(|file| Ok((file, encoder_settings(&config)?))).transpose()?,
            embeds: ["is_embedding", "embedding"].into_iter().any(|key| config[key] == true || config[key] == 1),
            config,
        })
    }

    /// Every file that is read. Encoders of sound, and of images for other families, are left out.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        let tables = self.per_layer.iter().flat_map(|(_, files)| files);
        let encoder = self.encoder.iter().map(|(file, _)| file);
        let small = self.config_file.iter().chain(&self.tokenizer_file).chain(&self.originals);
        let large = [&self.head_file, &self.embedding_file].into_iter().chain(&self.layer_files);
        small.chain(large).chain(tables).chain(encoder).map(String::as_str)
    }

    /// The path of one of the original tokenizer's files.
    pub(super) fn original(&self, name: &str) -> Option<&str> {
        self.originals.iter().map(String::as_str).find(|path| path.rsplit('/').next() == Some(name))
    }
}

/// `None` for a file that is empty, as the vendor leaves it where scripts run the model, or that is transformers'.
fn runner_config(file: &str, text: &str) -> Result<Option<Value>, FolderError> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let config = Some(text).filter(|text| !text.is_empty()).map(serde_json::from_str::<Value>).transpose();
    let config = config.map_err(|error| FolderError::new(file, error))?;
    Ok(config.filter(|config| [LAYER_PATTERN, LAYER_COUNT].iter().any(|key| !config[key].is_null())))
}

fn choose_build(paths: &[String]) -> Result<&str, FolderError> {
    let builds = builds(paths);
    usual_build(&builds).ok_or_else(|| match builds[..] {
        [] if !paths.iter().any(|path| path == CONFIG) => wrong("the file is missing"),
        [] => {
            wrong("it names no graphs, and there are none like NAME_p128_l0_together.axmodel for the AX650 or AX8850")
        }
        _ => {
            wrong(format!("it names no build, and there are several; use one of the subfolders {}", builds.join(", ")))
        }
    })
}

/// The vendor's runner takes Qwen3.5's images as it takes Qwen3-VL's.
fn is_qwen_vl(config: &Value) -> bool {
    let kind = ["vlm_type", "VLM_TYPE"].into_iter().find_map(|key| config[key].as_str()).unwrap_or_default();
    ["Qwen3VL", "Qwen3_5VL"].iter().any(|known| kind.eq_ignore_ascii_case(known))
}

fn encoder_settings(config: &Value) -> Result<EncoderSettings, FolderError> {
    let size = |key, default| Ok(number(lookup(config, key), key, 1..=MAX_IMAGE_SIDE)?.unwrap_or(default));
    Ok(EncoderSettings {
        size: Size { width: size("vision_width", 448)?, height: size("vision_height", 448)? },
        patch: size("vision_patch_size", 16)?,
        merge: size("vision_spatial_merge_size", 2)?,
        frames: size("vision_temporal_patch_size", 2)?,
    })
}
