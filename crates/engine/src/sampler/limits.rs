//! The values that a request, the configuration or a model's file may give for sampling.

use std::ops::RangeInclusive;

pub const TEMPERATURES: RangeInclusive<f32> = 0.0..=2.0;
/// For `top_p` and `min_p`.
pub const FRACTIONS: RangeInclusive<f32> = 0.0..=1.0;
pub const REPEAT_PENALTIES: RangeInclusive<f32> = 0.0..=100.0;
/// For presence and frequency.
pub const PENALTIES: RangeInclusive<f32> = -100.0..=100.0;
pub const MAX_TOP_LOGPROBS: usize = 20;
