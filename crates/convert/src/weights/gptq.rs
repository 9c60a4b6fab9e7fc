//! GPTQ's format: one width for a matrix, and a scale and a zero for each group of inputs.

use promptd_gguf::Foreign;
use serde::Deserialize;

use super::Parts;
use super::packed::{Packed, Place, field};
use crate::folder::Folder;
use crate::{CONFIG, ImportError, QUANTIZE_CONFIG};

pub const WORDS: &str = "qweight";

const WIDTHS: [usize; 4] = [2, 3, 4, 8];

/// What the tensors do not tell.
#[derive(Clone, Copy)]
pub struct Gptq {
    /// `None` if all of a row is one group.
    group_size: Option<usize>,
    /// What must be added to a stored zero: 1 in the first format.
    zero_offset: u32,
}

#[derive(Deserialize)]
struct Config {
    quantization_config: Option<Quantization>,
}

#[derive(Deserialize)]
struct Quantization {
    quant_method: Option<String>,
    group_size: Option<i64>,
    checkpoint_format: Option<String>,
    format: Option<String>,
    #[serde(default)]
    is_marlin_format: bool,
}

impl Gptq {
    /// `None` for plain weights and for exl2. Any other kind of quantisation is an error.
    pub fn read(folder: &Folder) -> Result<Option<Self>, ImportError> {
        let refused = |method: &str| Err(Foreign::Quantised(method.escape_debug().to_string()).into());
        let (settings, default_method) = match folder.required_json::<Config>(CONFIG)?.quantization_config {
            Some(settings) => (settings, "a method that config.json does not name"),
            None => match folder.json(QUANTIZE_CONFIG)? {
                Some(settings) => (settings, "gptq"),
                None => return Ok(None),
            },
        };
        let format = settings.checkpoint_format.or(settings.format).unwrap_or_else(|| "gptq".into());
        let zero_offset = match (settings.quant_method.as_deref().unwrap_or(default_method), format.as_str()) {
            ("exl2", _) => return Ok(None),
            ("gptq", _) if settings.is_marlin_format => return refused("marlin"),
            ("gptq", "gptq") => 1,
            ("gptq", "gptq_v2") => 0,
            ("awq", _) => return refused("AWQ"),
            ("gptq", other) | (other, _) => return refused(other),
        };
        let group_size = settings.group_size.and_then(|size| usize::try_from(size).ok()).filter(|&size| size > 0);
        Ok(Some(Self { group_size, zero_offset }))
    }

    /// AWQ has tensors of the same names, in another order.
    pub fn undeclared() -> ImportError {
        ImportError::file(CONFIG, "it has no quantization_config, which must tell whether the weights are GPTQ's")
    }
}

pub fn open(settings: Gptq, parts: &mut Parts<'_>, outputs: usize, inputs: usize) -> Result<Packed, ImportError> {
    let words = parts.required(WORDS)?.with_words()?;
    let bits = WIDTHS.into_iter().find(|bits| words.shape() == [(inputs * bits).div_ceil(32), outputs]);
    let shapes = || format!("has shape {:?}, which holds no {outputs} rows of {inputs} weights", words.shape());
    let bits = bits.ok_or_else(|| words.fault(shapes()))?;

    let scales = parts.required("scales")?;
    let count = scales.shape().first().copied().unwrap_or(0);
    let scales = scales.with_shape(&[count, outputs])?;
    let groups = match parts.optional("g_idx") {
        Some(groups) => groups.with_shape(&[inputs])?.integers()?,
        None => {
            let size = settings.group_size.unwrap_or(inputs);
            if inputs.div_ceil(size) != count {
                return Err(scales.fault(format!("has {count} groups, which group_size does not give")));
            }
            (0..inputs).map(|input| (input / size) as u32).collect()
        }
    };
    let places = groups.iter().zip(0..).map(|(&group, input)| Place { bit: input * bits, bits, group: group as usize });

    let (scales, zero_words) = (scales.floats()?, (outputs * bits).div_ceil(32));
    let zeros = parts.required("qzeros")?.with_words()?.with_shape(&[count, zero_words])?.integers()?;
    let levels = move |group: usize, output: usize| {
        let zero = field(&zeros, group * zero_words * 32 + output * bits, bits) + settings.zero_offset;
        (scales[group * outputs + output], zero % (1 << bits))
    };
    Packed::new(words, places.collect(), count, Box::new(levels))
}
