//! Gemma 3's `config.json`, which leaves most of its keys to the defaults of its class in transformers.

use serde::Deserialize;

use super::{CONFIG, Folder, HeaderWriter, ImportError, Keys, MAX_LAYERS, Rope, positive, size};

/// Where a GGUF has no pattern, every layer of this many is global.
const PERIOD: u32 = 6;
/// A GGUF has no key for the scale of the queries. Engines divide the width among the heads at this depth, and
/// otherwise take the head size.
const LAYERS_OF_27B: u32 = 62;

/// What Gemma has beyond the keys of every family.
#[derive(Debug)]
pub struct Gemma {
    window: u32,
    is_local: Vec<bool>,
    local_base: f32,
    /// How far the positions of the global layers are stretched.
    stretch: Option<f32>,
    logit_cap: Option<f32>,
    /// The factor on the queries that makes up for the scale that an engine assumes.
    pub query_factor: f32,
}

/// A vision model keeps the keys of its text model in an object of their own.
#[derive(Deserialize)]
struct Outer {
    text_config: Option<Text>,
    tie_word_embeddings: Option<bool>,
}

#[derive(Default, Deserialize)]
struct Text {
    vocab_size: Option<u32>,
    hidden_size: Option<u32>,
    intermediate_size: Option<u32>,
    num_hidden_layers: Option<u32>,
    num_attention_heads: Option<u32>,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    max_position_embeddings: Option<u32>,
    rms_norm_eps: Option<f32>,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    hidden_activation: Option<String>,
    query_pre_attn_scalar: Option<f32>,
    sliding_window: Option<u32>,
    final_logit_softcapping: Option<f32>,
    attn_logit_softcapping: Option<f32>,
    use_bidirectional_attention: Option<bool>,
    /// transformers 5 has these two in place of the next four.
    layer_types: Option<Vec<LayerType>>,
    rope_parameters: Option<Ropes>,
    sliding_window_pattern: Option<u32>,
    rope_theta: Option<f32>,
    rope_local_base_freq: Option<f32>,
    rope_scaling: Option<Rope>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    SlidingAttention,
    FullAttention,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Ropes {
    full_attention: Option<Rope>,
    sliding_attention: Option<Rope>,
}

pub(super) fn read(folder: &Folder, is_nested: bool) -> Result<(Keys, Gemma), ImportError> {
    let outer: Outer = folder.required_json(CONFIG)?;
    let mut text = if is_nested { outer.text_config.unwrap_or_default() } else { folder.required_json(CONFIG)? };
    let ropes = text.rope_parameters.take().unwrap_or_default();
    let (global, local) = (ropes.full_attention.unwrap_or_default(), ropes.sliding_attention.unwrap_or_default());
    let scaling = text.rope_scaling.as_ref().unwrap_or(&global);
    if let Some(feature) = text.unsupported_feature(scaling, &local) {
        return Err(ImportError::Unsupported(format!("a model with {feature}")));
    }

    let keys = Keys {
        num_hidden_layers: size("num_hidden_layers", text.num_hidden_layers.unwrap_or(26), MAX_LAYERS)?,
        hidden_size: text.hidden_size.unwrap_or(2304),
        intermediate_size: text.intermediate_size.unwrap_or(9216),
        num_attention_heads: text.num_attention_heads.unwrap_or(8),
        num_key_value_heads: text.num_key_value_heads,
        head_dim: text.head_dim,
        vocab_size: text.vocab_size.unwrap_or(262_208),
        max_position_embeddings: text.max_position_embeddings,
        rms_norm_eps: text.rms_norm_eps,
        attention_bias: text.attention_bias,
        tie_word_embeddings: outer.tie_word_embeddings.or(text.tie_word_embeddings),
        rope_theta: global.rope_theta.or(text.rope_theta),
        ..Keys::default()
    };
    let assumed = match keys.num_hidden_layers {
        LAYERS_OF_27B => keys.hidden_size / keys.num_attention_heads.max(1),
        _ => text.head_dim.or(super::GEMMA3.head_size).unwrap_or_default(),
    };
    let scalar = positive("query_pre_attn_scalar", text.query_pre_attn_scalar.or(Some(256.0)))?;
    let gemma = Gemma {
        window: size("sliding_window", text.sliding_window.unwrap_or(4096), u32::MAX)?,
        is_local: text.local_layers(keys.num_hidden_layers)?,
        local_base: positive("rope_local_base_freq", local.rope_theta.or(text.rope_local_base_freq).or(Some(1e4)))?,
        stretch: scaling.kind().map(|_| positive("the RoPE factor", scaling.factor)).transpose()?,
        logit_cap: text
            .final_logit_softcapping
            .map(|cap| positive("final_logit_softcapping", Some(cap)))
            .transpose()?,
        query_factor: (assumed as f32 / scalar).sqrt(),
    };
    Ok((keys, gemma))
}

impl Text {
    fn unsupported_feature(&self, global: &Rope, local: &Rope) -> Option<String> {
        if let Some(activation) = self.hidden_activation.as_deref().filter(|name| *name != "gelu_pytorch_tanh") {
            return Some(format!("the activation {activation:?}"));
        }
        if let Some(kind) = global.kind().filter(|kind| *kind != "linear").or(local.kind()) {
            return Some(format!("{kind:?} RoPE scaling"));
        }
        if self.use_bidirectional_attention == Some(true) {
            return Some("use_bidirectional_attention".to_owned());
        }
        self.attn_logit_softcapping.map(|_| "attn_logit_softcapping".to_owned())
    }

    fn local_layers(&self, layers: u32) -> Result<Vec<bool>, ImportError> {
        let Some(types) = &self.layer_types else {
            let period = size("sliding_window_pattern", self.sliding_window_pattern.unwrap_or(PERIOD), u32::MAX)?;
            return Ok(pattern(layers, period));
        };
        if types.len() != layers as usize {
            return Err(ImportError::file(CONFIG, format!("it has {} layer_types for {layers} layers", types.len())));
        }
        Ok(types.iter().map(|kind| *kind == LayerType::SlidingAttention).collect())
    }
}

impl Gemma {
    pub(super) fn describe(&self, header: &mut HeaderWriter) {
        header.set("gemma3.attention.sliding_window", self.window);
        header.set("gemma3.rope.freq_base_swa", self.local_base);
        if self.is_local != pattern(self.is_local.len() as u32, PERIOD) {
            header.set_array("gemma3.attention.sliding_window_pattern", self.is_local.iter().copied());
        }
        if let Some(factor) = self.stretch {
            header.set("gemma3.rope.scaling.type", "linear");
            header.set("gemma3.rope.scaling.factor", factor);
        }
        if let Some(cap) = self.logit_cap {
            header.set("gemma3.final_logit_softcapping", cap);
        }
    }
}

fn pattern(layers: u32, period: u32) -> Vec<bool> {
    (1..=layers).map(|layer| layer % period != 0).collect()
}
