//! What one layer's attention is like. An architecture reads the usual one and changes what is special about it.

use promptd_kernels::attention::{MAX_HEAD_WIDTH, MAX_HEADS};
use promptd_kernels::rope::{Rope, RopeStyle};

use super::rope;
use crate::native::LoadError;
use crate::native::file::ModelFile;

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
    /// Whether each query head is followed by as many gates on that head's result.
    pub gated: bool,
    /// Whether it has no keys and values, and reads those of the last layer with the same window that has.
    pub shares_cache: bool,
}

impl AttentionSpec {
    pub fn read(file: &mut ModelFile<'_>, layer: usize, style: RopeStyle) -> Result<Self, LoadError> {
        let spec = Self::sizes(file, layer)?;
        let (rope, score_factor) = rope::read(file, spec.key_width, style)?;
        Ok(Self { rope: Some(rope), scale: spec.scale * score_factor, ..spec })
    }

    /// A sliding-window layer, whose heads and RoPE have keys of their own.
    pub fn read_local(file: &ModelFile<'_>, layer: usize, window: usize) -> Result<Self, LoadError> {
        let spec = Self::sizes(file, layer)?;
        let key_width = file.size_or("attention.key_length_swa", spec.key_width, MAX_HEAD_WIDTH)?;
        let value_width = file.size_or("attention.value_length_swa", spec.value_width, MAX_HEAD_WIDTH)?;
        let rope = Some(rope::read_local(file, key_width)?);
        let scale = (key_width as f32).sqrt().recip();
        Ok(Self { key_width, value_width, scale, rope, window: Some(window), ..spec })
    }

    fn sizes(file: &ModelFile<'_>, layer: usize) -> Result<Self, LoadError> {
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
            gated: false,
            shares_cache: false,
        })
    }
}
