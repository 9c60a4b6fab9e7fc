//! Works out a model's RoPE frequencies from its keys, with linear, YaRN, LongRoPE or Llama 3 scaling, and its M-RoPE sections.

use std::f32::consts::TAU;

use promptd_kernels::rope::{Axis, Rope, RopeStyle};

use crate::native::LoadError;
use crate::native::file::{MAX_CONTEXT, ModelFile};

/// YaRN leaves alone the pairs that rotate more often than this within the original context.
const YARN_BETA_FAST: f32 = 32.0;
/// And it interpolates in full those that rotate less often than this.
const YARN_BETA_SLOW: f32 = 1.0;
/// LongRoPE has these for a context past the original one, and short ones for any other.
const LONG_FACTORS: &str = "rope_factors_long.weight";

/// The RoPE of a head of `head_width`.
pub fn read(file: &mut ModelFile<'_>, head_width: usize, style: RopeStyle) -> Result<Rope, LoadError> {
    // Llama 3 brings its scaling ready-made, and Gemma 4 stops some pairs with huge divisors.
    if !file.has(LONG_FACTORS) {
        return scaled(file, head_width, style, "rope_freqs.weight");
    }
    let original_context = file.size("rope.scaling.original_context_length", MAX_CONTEXT)?;
    file.needs.long_rope = Some((original_context, scaled(file, head_width, style, LONG_FACTORS)?));
    scaled(file, head_width, style, "rope_factors_short.weight")
}

/// `divisors` names a tensor that, if the file has it, divides the frequencies.
fn scaled(file: &mut ModelFile<'_>, head_width: usize, style: RopeStyle, divisors: &str) -> Result<Rope, LoadError> {
    let (mut frequencies, base) = unscaled(file, head_width, "rope.dimension_count", "rope.freq_base")?;
    let rope_dims = 2 * frequencies.len();
    let divisors = file.optional_vector(divisors, frequencies.len())?.unwrap_or_default();
    frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= divisor);

    let factor = file.get::<f32>("rope.scaling.factor")?.filter(|factor| *factor > 0.0).unwrap_or(1.0);
    let mut magnitude = file.positive_or("rope.scaling.attn_factor", 1.0)?;
    match file.get("rope.scaling.type")?.unwrap_or("linear") {
        "none" => {}
        "linear" => frequencies.iter_mut().for_each(|frequency| *frequency /= factor),
        "longrope" if file.has(LONG_FACTORS) => {}
        "yarn" => {
            let context = file.size("rope.scaling.original_context_length", MAX_CONTEXT)? as f32;
            let correction_dim =
                |rotations: f32| rope_dims as f32 * (context / (rotations * TAU)).ln() / (2.0 * base.ln());
            let mut first = correction_dim(file.positive_or("rope.scaling.yarn_beta_fast", YARN_BETA_FAST)?);
            let mut last = correction_dim(file.positive_or("rope.scaling.yarn_beta_slow", YARN_BETA_SLOW)?);
            // The first files of gpt-oss do not say that it rounds neither.
            if file.get("rope.scaling.yarn_truncate")?.unwrap_or(file.architecture() != "gpt-oss") {
                (first, last) = (first.floor(), last.ceil());
            }
            let (first, last) = (first.max(0.0), last.min(rope_dims as f32 - 1.0));
            // A negative one means that none is set.
            let extrapolation = file.get::<f32>("rope.scaling.yarn_ext_factor")?.filter(|it| *it >= 0.0).unwrap_or(1.0);
            for (pair, frequency) in frequencies.iter_mut().enumerate() {
                let ramp = ((pair as f32 - first) / (last - first).max(0.001)).clamp(0.0, 1.0);
                let kept = (1.0 - ramp) * extrapolation;
                *frequency *= kept + (1.0 - kept) / factor;
            }
            magnitude *= yarn_magnitude(file, factor)?;
        }
        other => return Err(LoadError::Unsupported(format!("the RoPE scaling {other:?}"))),
    }
    Ok(Rope { style, axes: axes(file, frequencies.len())?, frequencies, magnitude })
}

/// llama.cpp's converter writes two settings to one key: transformers' `attention_factor`, which replaces YaRN's own
/// magnitude, and vLLM's `attn_factor`, which multiplies it. Models such as DeepSeek-R1-0528-Qwen3 use the second to
/// cancel that magnitude, and are known by its value.
fn yarn_magnitude(file: &ModelFile<'_>, factor: f32) -> Result<f32, LoadError> {
    let damping = file.get::<f32>("rope.scaling.yarn_log_multiplier")?.filter(|it| *it > 0.0).unwrap_or(0.0);
    let own = (1.0 + 0.1 * factor.ln()) / (1.0 + 0.1 * damping * factor.ln());
    let given = file.positive_or("rope.scaling.yarn_attn_factor", own)?;
    Ok(if (given * own - 1.0).abs() < 1e-4 { 1.0 } else { given })
}

/// Qwen's interleaved M-RoPE: the pairs cycle through time, rows and columns, until the last two fill their sections.
fn axes(file: &ModelFile<'_>, pairs: usize) -> Result<Vec<Axis>, LoadError> {
    let [_, rows, columns] = file.list::<usize>("rope.dimension_sections", 3)?[..] else { return Ok(Vec::new()) };
    let axis = |pair: usize| match pair % 3 {
        1 if pair / 3 < rows => Axis::Row,
        2 if pair / 3 < columns => Axis::Column,
        _ => Axis::Time,
    };
    Ok((0..pairs).map(axis).collect())
}

/// The RoPE of a sliding-window layer, which is never scaled.
pub fn read_local(file: &ModelFile<'_>, head_width: usize) -> Result<Rope, LoadError> {
    let (frequencies, _) = unscaled(file, head_width, "rope.dimension_count_swa", "rope.freq_base_swa")?;
    Ok(Rope { style: RopeStyle::Neox, frequencies, axes: Vec::new(), magnitude: 1.0 })
}

/// The frequencies, and their base.
fn unscaled(file: &ModelFile<'_>, head_width: usize, count: &str, base: &str) -> Result<(Vec<f32>, f32), LoadError> {
    let rope_dims = file.size_or(count, head_width, head_width)?;
    if !rope_dims.is_multiple_of(2) {
        return Err(file.bad_value(count, rope_dims, "even"));
    }
    let base = file.positive_or(base, 10_000.0)?;
    Ok(((0..rope_dims / 2).map(|pair| base.powf(-2.0 * pair as f32 / rope_dims as f32)).collect(), base))
}
