//! Works out a model's rotary frequencies from its keys.

use std::f32::consts::TAU;

use promptd_kernels::rope::{Axis, Pairing, Rope};

use crate::native::LoadError;
use crate::native::file::{MAX_CONTEXT, ModelFile};

/// YaRN leaves alone the pairs that turn more often than this within the original context.
const YARN_FAST_TURNS: f32 = 32.0;

/// Returns the rotation of a head of `head_width`, and the factor that its scaling puts on attention scores.
pub fn read(file: &mut ModelFile<'_>, head_width: usize, pairing: Pairing) -> Result<(Rope, f32), LoadError> {
    let (mut frequencies, base) = unscaled(file, head_width, "rope.dimension_count", "rope.freq_base")?;
    let turning = 2 * frequencies.len();
    // Llama 3 brings its scaling ready-made, and Gemma 4 stops some pairs with huge divisors.
    for (frequency, divisor) in
        frequencies.iter_mut().zip(file.optional_vector("rope_freqs.weight", turning / 2)?.unwrap_or_default())
    {
        *frequency /= divisor;
    }

    let factor = file.get::<f32>("rope.scaling.factor")?.filter(|factor| *factor > 0.0).unwrap_or(1.0);
    let mut score_factor = 1.0;
    match file.get("rope.scaling.type")?.unwrap_or("linear") {
        "none" => {}
        "linear" => frequencies.iter_mut().for_each(|frequency| *frequency /= factor),
        "yarn" if turning == head_width => {
            let context = file.size("rope.scaling.original_context_length", MAX_CONTEXT)? as f32;
            let pair_that_turns = |turns: f32| turning as f32 * (context / (turns * TAU)).ln() / (2.0 * base.ln());
            let first = pair_that_turns(YARN_FAST_TURNS).floor().max(0.0);
            let last = pair_that_turns(1.0).ceil().min(turning as f32 - 1.0);
            for (pair, frequency) in frequencies.iter_mut().enumerate() {
                let stretched = ((pair as f32 - first) / (last - first).max(0.001)).clamp(0.0, 1.0);
                *frequency *= 1.0 - stretched + stretched / factor;
            }
            score_factor = (1.0 + 0.1 * factor.ln()).powi(2);
        }
        other => return Err(LoadError::Unsupported(format!("the RoPE scaling {other:?}"))),
    }
    Ok((Rope { pairing, axes: axes(file, frequencies.len())?, frequencies }, score_factor))
}

/// Qwen deals its pairs out to time, rows and columns in turn, until rows and columns have had their shares.
fn axes(file: &ModelFile<'_>, pairs: usize) -> Result<Vec<Axis>, LoadError> {
    let [_, rows, columns] = file.list::<usize>("rope.dimension_sections", 3)?[..] else { return Ok(Vec::new()) };
    let axis = |pair: usize| match pair % 3 {
        1 if pair / 3 < rows => Axis::Row,
        2 if pair / 3 < columns => Axis::Column,
        _ => Axis::Time,
    };
    Ok((0..pairs).map(axis).collect())
}

/// The rotation of a window layer, which is never scaled.
pub fn read_local(file: &ModelFile<'_>, head_width: usize) -> Result<Rope, LoadError> {
    let (frequencies, _) = unscaled(file, head_width, "rope.dimension_count_swa", "rope.freq_base_swa")?;
    Ok(Rope { pairing: Pairing::Halves, frequencies, axes: Vec::new() })
}

/// The frequencies, and their base.
fn unscaled(file: &ModelFile<'_>, head_width: usize, count: &str, base: &str) -> Result<(Vec<f32>, f32), LoadError> {
    let turning = file.size_or(count, head_width, head_width)?;
    if !turning.is_multiple_of(2) {
        return Err(file.bad_value(count, turning, "even"));
    }
    let base = file.positive_or(base, 10_000.0)?;
    Ok(((0..turning / 2).map(|pair| base.powf(-2.0 * pair as f32 / turning as f32)).collect(), base))
}
