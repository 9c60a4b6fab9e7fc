//! What one layer's attention is like. An architecture reads the usual one and changes what is special about it.

use promptd_kernels::attention::{MAX_HEAD_WIDTH, MAX_HEADS};
use promptd_kernels::rope::{Rope, RopeStyle};

use super::rope;
use crate::native::LoadError;
use crate::native::file::{MAX_CONTEXT, MAX_LAYERS, ModelFile};

pub struct AttentionSpec {
    pub heads: usize,
    pub kv_heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    /// The factor on each score.
    pub scale: f32,
    pub rope: Option<Rope>,
    /// The sliding window, in slots.
    pub window: Option<usize>,
    /// Whether each query and key head goes through an RMSNorm before RoPE.
    pub qk_norm: bool,
    /// Whether each value head goes through an RMSNorm with no weight.
    pub value_norm: bool,
    /// Whether a layer may lack a projection for values, and take the keys' result instead.
    pub keys_as_values: bool,
    pub gating: Gating,
    /// Whether each head's softmax has a learned sink.
    pub has_sinks: bool,
    pub temperature: Option<Temperature>,
    /// Whether the tokens of an image see each other, where the model's vision has them do so.
    pub sees_whole_images: bool,
    /// Whether it has no keys and values, and reads those of the last layer with the same window that has.
    pub shares_cache: bool,
}

/// The sigmoid gates on the heads' results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gating {
    None,
    /// Their weights follow those of each query head.
    EachValue,
    EachHead,
}

/// Llama 4's temperature tuning: queries grow with the logarithm of how many `spans` lie before them.
#[derive(Clone, Copy)]
pub struct Temperature {
    pub scale: f32,
    pub span: usize,
}

impl Temperature {
    pub fn factor(self, position: usize) -> f32 {
        1.0 + self.scale * ((position / self.span) as f32).ln_1p()
    }
}

impl AttentionSpec {
    /// A layer's sliding window, if it has one. Every `period`th has none, unless the file has another period or a flag
    /// for each layer.
    pub fn window_of(file: &ModelFile<'_>, layer: usize, period: usize) -> Result<Option<usize>, LoadError> {
        const PATTERN: &str = "attention.sliding_window_pattern";
        let is_local = match file.get::<usize>(PATTERN) {
            Ok(_) => !(layer + 1).is_multiple_of(file.size_or(PATTERN, period, MAX_LAYERS)?),
            Err(_) => file.layer_flag(PATTERN, layer)? == Some(true),
        };
        Ok(Self::window(file)?.filter(|_| is_local))
    }

    /// The model's sliding window, if it has one.
    pub fn window(file: &ModelFile<'_>) -> Result<Option<usize>, LoadError> {
        Ok(file.get::<usize>("attention.sliding_window")?.filter(|size| *size > 0).map(|size| size.min(MAX_CONTEXT)))
    }

    /// Of a model with QK-norm, whose sliding-window layers have a RoPE of their own.
    pub fn read_local_or_global(file: &mut ModelFile<'_>, layer: usize, period: usize) -> Result<Self, LoadError> {
        let spec = match Self::window_of(file, layer, period)? {
            Some(window) => Self::read_local(file, layer, window)?,
            None => Self::read(file, layer, RopeStyle::Neox)?,
        };
        Ok(Self { qk_norm: true, ..spec })
    }

    pub fn read(file: &mut ModelFile<'_>, layer: usize, style: RopeStyle) -> Result<Self, LoadError> {
        let spec = Self::sizes(file, layer)?;
        Ok(Self { rope: Some(rope::read(file, spec.key_width, style)?), ..spec })
    }

    /// A sliding-window layer, whose heads and RoPE have keys of their own.
    fn read_local(file: &ModelFile<'_>, layer: usize, window: usize) -> Result<Self, LoadError> {
        let spec = Self::sizes(file, layer)?;
        let key_width = file.size_or("attention.key_length_swa", spec.key_width, MAX_HEAD_WIDTH)?;
        let value_width = file.size_or("attention.value_length_swa", spec.value_width, MAX_HEAD_WIDTH)?;
        let rope = Some(rope::read_local(file, key_width)?);
        let scale = (key_width as f32).sqrt().recip();
        Ok(Self { key_width, value_width, scale, rope, window: Some(window), ..spec })
    }

    /// With no RoPE.
    pub fn sizes(file: &ModelFile<'_>, layer: usize) -> Result<Self, LoadError> {
        let heads = file.layer_size("attention.head_count", layer, None, MAX_HEADS)?;
        let kv_heads = file.layer_size("attention.head_count_kv", layer, Some(heads), heads)?;
        if !heads.is_multiple_of(kv_heads) {
            return Err(file.bad_value("attention.head_count_kv", kv_heads, format!("a divisor of {heads}")));
        }
        let usual_width = file.needs.width / heads;
        let key_width = file.size_or("attention.key_length", usual_width, MAX_HEAD_WIDTH)?;
        Ok(Self {
            heads,
            kv_heads,
            key_width,
            value_width: file.size_or("attention.value_length", usual_width, MAX_HEAD_WIDTH)?,
            scale: (key_width as f32).sqrt().recip(),
            rope: None,
            window: None,
            qk_norm: false,
            value_norm: false,
            keys_as_values: false,
            gating: Gating::None,
            has_sinks: false,
            temperature: None,
            sees_whole_images: true,
            shares_cache: false,
        })
    }
}
