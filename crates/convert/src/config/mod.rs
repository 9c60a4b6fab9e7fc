//! `config.json`, checked and with its defaults filled in.

mod gemma;
mod smolvlm;

use std::f32::consts::TAU;

use promptd_gguf::HeaderWriter;
use serde::Deserialize;

use self::gemma::Gemma;
pub(super) use self::smolvlm::Vision;
use super::family::{FAMILIES, Family, GEMMA3};
use super::folder::Folder;
use super::{CONFIG, ImportError, bert, speech};

const MAX_LAYERS: u32 = 512;
const MAX_WIDTH: u32 = 1 << 17;
const MAX_HEADS: u32 = 1024;
const MAX_HEAD_SIZE: u32 = 1024;
pub(super) const MAX_VOCABULARY: u32 = 1 << 20;

#[derive(Debug)]
pub(super) struct Config {
    pub family: &'static Family,
    pub layers: u32,
    pub width: u32,
    pub hidden: u32,
    pub heads: u32,
    pub kv_heads: u32,
    pub head_size: u32,
    pub vocabulary: u32,
    pub tied: bool,
    /// What each RoPE frequency is divided by.
    pub rope_divisors: Option<Vec<f32>>,
    pub gemma: Option<Gemma>,
    /// What goes into a projector.
    pub vision: Option<Vision>,
    context: u32,
    epsilon: f32,
    rope_base: f32,
}

/// The keys that say what kind of model this is. They are read first, since other kinds lack the rest.
#[derive(Deserialize)]
struct Identity {
    model_type: String,
    architectures: Option<Vec<String>>,
}

pub(super) fn model_type(folder: &Folder) -> Result<String, ImportError> {
    Ok(folder.required_json::<Identity>(CONFIG)?.model_type)
}

#[derive(Default, Deserialize)]
struct Keys {
    num_hidden_layers: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    vocab_size: u32,
    max_position_embeddings: Option<u32>,
    rms_norm_eps: Option<f32>,
    hidden_act: Option<String>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    tie_word_embeddings: Option<bool>,
    use_sliding_window: Option<bool>,
    no_rope_layers: Option<Vec<u8>>,
    no_rope_layer_interval: Option<usize>,
    /// transformers 5 has this in place of the next three.
    rope_parameters: Option<Rope>,
    rope_scaling: Option<Rope>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f32>,
}

#[derive(Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    old_type: Option<String>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

impl Config {
    pub fn read(folder: &Folder) -> Result<Self, ImportError> {
        let identity: Identity = folder.required_json(CONFIG)?;
        let is_nested = identity.model_type == GEMMA3.name;
        let has_vision = smolvlm::MODEL_TYPES.contains(&identity.model_type.as_str());
        let family = identity.family()?;
        let (mut keys, gemma, vision) = if family.name == GEMMA3.name {
            gemma::read(folder, is_nested).map(|(keys, gemma)| (keys, Some(gemma), None))?
        } else if has_vision {
            smolvlm::read(folder).map(|(keys, vision)| (keys, None, Some(vision)))?
        } else {
            (folder.required_json(CONFIG)?, None, None)
        };
        let rope = keys.rope_scaling.take().or(keys.rope_parameters.take()).unwrap_or_default();
        let layers = size("num_hidden_layers", keys.num_hidden_layers, MAX_LAYERS)?;
        if let Some(feature) = keys.unsupported_feature(family, &rope) {
            return Err(ImportError::Unsupported(format!("a model with {feature}")));
        }

        let width = size("hidden_size", keys.hidden_size, MAX_WIDTH)?;
        let heads = size("num_attention_heads", keys.num_attention_heads, MAX_HEADS)?;
        let kv_heads =
            size("num_key_value_heads", keys.num_key_value_heads.or(family.kv_heads).unwrap_or(heads), heads)?;
        let head_size = size("head_dim", keys.head_dim.or(family.head_size).unwrap_or(width / heads), MAX_HEAD_SIZE)?;
        if heads % kv_heads != 0 || head_size % 2 != 0 {
            let cause = format!("{heads} heads of size {head_size} cannot share {kv_heads} key-value heads under RoPE");
            return Err(ImportError::file(CONFIG, cause));
        }
        let rope_base = positive("rope_theta", rope.rope_theta.or(keys.rope_theta).or(Some(family.rope_base)))?;
        Ok(Self {
            family,
            layers,
            width,
            hidden: size("intermediate_size", keys.intermediate_size, MAX_WIDTH)?,
            heads,
            kv_heads,
            head_size,
            vocabulary: size("vocab_size", keys.vocab_size, MAX_VOCABULARY)?,
            tied: keys.tie_word_embeddings.unwrap_or(family.tied),
            rope_divisors: rope.divisors(family, rope_base, head_size)?,
            context: size("max_position_embeddings", keys.max_position_embeddings.unwrap_or(family.context), u32::MAX)?,
            epsilon: positive("rms_norm_eps", keys.rms_norm_eps.or(Some(1e-6)))?,
            rope_base,
            gemma,
            vision,
        })
    }

    pub fn describe(&self, header: &mut HeaderWriter) {
        let key = |name: &str| format!("{}.{name}", self.family.name);
        for (name, value) in [
            ("block_count", self.layers),
            ("context_length", self.context),
            ("embedding_length", self.width),
            ("feed_forward_length", self.hidden),
            ("vocab_size", self.vocabulary),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
            ("attention.key_length", self.head_size),
            ("attention.value_length", self.head_size),
            ("rope.dimension_count", self.head_size),
        ] {
            header.set(&key(name), value);
        }
        header.set(&key("attention.layer_norm_rms_epsilon"), self.epsilon);
        header.set(&key("rope.freq_base"), self.rope_base);
        if let Some(gemma) = &self.gemma {
            gemma.describe(header);
        }
    }
}

impl Identity {
    fn family(self) -> Result<&'static Family, ImportError> {
        let name = match self.model_type.as_str() {
            "gemma3_text" => GEMMA3.name,
            name if smolvlm::MODEL_TYPES.contains(&name) => "llama",
            name => name,
        };
        let family = FAMILIES.iter().find(|family| family.name == name).ok_or_else(|| {
            let chat = FAMILIES.each_ref().map(|family| family.name);
            let known =
                [&chat[..], &smolvlm::MODEL_TYPES, &speech::model_types(), &[bert::MODEL_TYPE]].concat().join(", ");
            ImportError::Unsupported(format!("the model type {:?}, which is none of {known},", self.model_type))
        })?;
        match self.architectures.iter().flatten().next() {
            Some(class) if !class.ends_with("ForCausalLM") && !class.ends_with("ForConditionalGeneration") => {
                Err(ImportError::file(
                    CONFIG,
                    format!(
                        "{class:?} is an embedding model or a classifier, of which only BERTs are imported; use a GGUF of it"
                    ),
                ))
            }
            _ => Ok(family),
        }
    }
}

impl Keys {
    /// A setting that would change the model's output, and that the GGUF would not carry.
    fn unsupported_feature(&self, family: &Family, rope: &Rope) -> Option<String> {
        if let Some(activation) = self.hidden_act.as_deref().filter(|name| !matches!(*name, "silu" | "swish")) {
            return Some(format!("the activation {activation:?}"));
        }
        if self.use_sliding_window == Some(true) {
            return Some("use_sliding_window".to_owned());
        }
        if rope.partial_rotary_factor.or(self.partial_rotary_factor).is_some_and(|factor| factor != 1.0) {
            return Some("a partial_rotary_factor".to_owned());
        }
        if self.attention_bias == Some(true) && !family.qkv_bias || self.mlp_bias == Some(true) {
            return Some("attention_bias or mlp_bias".to_owned());
        }
        let interval = family.no_rope_interval?;
        let regular = match &self.no_rope_layers {
            Some(uses_rope) => uses_rope.iter().zip(1..).all(|(flag, layer)| (*flag == 0) == (layer % interval == 0)),
            None => self.no_rope_layer_interval.is_none_or(|found| found == interval),
        };
        (!regular).then(|| format!("no_rope_layers other than one in {interval}"))
    }
}

impl Rope {
    /// The kind of scaling, if there is any.
    fn kind(&self) -> Option<&str> {
        self.rope_type.as_deref().or(self.old_type.as_deref()).filter(|kind| *kind != "default")
    }

    fn divisors(&self, family: &Family, base: f32, head_size: u32) -> Result<Option<Vec<f32>>, ImportError> {
        match self.kind() {
            None => Ok(None),
            Some("llama3") if family.name == "llama" => self.llama3_divisors(base, head_size).map(Some),
            Some(other) => Err(ImportError::Unsupported(format!("a model with {other:?} RoPE scaling"))),
        }
    }

    /// Llama 3's RoPE scaling: slows the pairs that rotate few times over the original context, keeps the fast ones,
    /// and blends those between.
    fn llama3_divisors(&self, base: f32, head_size: u32) -> Result<Vec<f32>, ImportError> {
        let factor = positive("the RoPE factor", self.factor)?;
        let context = positive("original_max_position_embeddings", self.original_max_position_embeddings)?;
        let low = positive("low_freq_factor", self.low_freq_factor)?;
        let band = positive("high_freq_factor less low_freq_factor", self.high_freq_factor.map(|high| high - low))?;
        let divisor = |pair: u32| {
            let rotations = context * base.powf(-2.0 * pair as f32 / head_size as f32) / TAU;
            let kept = ((rotations - low) / band).clamp(0.0, 1.0);
            (kept + (1.0 - kept) / factor).recip()
        };
        Ok((0..head_size / 2).map(divisor).collect())
    }
}

pub(super) fn size(key: &str, value: u32, limit: u32) -> Result<u32, ImportError> {
    if (1..=limit).contains(&value) {
        return Ok(value);
    }
    Err(ImportError::file(CONFIG, format!("{key} is {value}, and must be from 1 to {limit}")))
}

fn positive(key: &str, value: Option<f32>) -> Result<f32, ImportError> {
    let value = value.filter(|value| value.is_finite() && *value > 0.0);
    value.ok_or_else(|| ImportError::file(CONFIG, format!("{key} must be a positive number")))
}

/// Refuses a model in which a setting differs from the one `known` value.
pub(super) fn require<T: PartialEq + std::fmt::Debug>(key: &str, value: T, known: T) -> Result<(), ImportError> {
    if value == known {
        return Ok(());
    }
    Err(ImportError::file(CONFIG, format!("{key} is {value:?}, and only {known:?} is supported")))
}
