//! Speech recognisers. GGUF has no convention for them, so their tensors keep the names that transformers gives them.

mod parakeet;
mod whisper;

use promptd_gguf::HeaderWriter;
use promptd_gguf::quant::DType;

use super::config::{require, size};
use super::folder::Folder;
use super::tensors::Mapping;
use super::{CONFIG, ImportError, Output, Quant, general};

/// Each `model_type`, with its GGUF architecture.
const FAMILIES: [(&str, &str, Describe); 2] =
    [("parakeet_tdt", "parakeet", parakeet::describe), ("whisper", "whisper", whisper::describe)];

type Describe = fn(&Folder, &mut Plan) -> Result<(), ImportError>;

const MAX_WIDTH: u32 = 1 << 14;
const MAX_LAYERS: u32 = 256;
const MAX_HEADS: u32 = 256;
const MAX_BANDS: u32 = 256;

pub(super) fn model_types() -> [&'static str; 2] {
    FAMILIES.map(|(model_type, ..)| model_type)
}

/// If the folder holds a recogniser.
pub(super) fn plan(folder: &Folder, model_type: &str, name: &str, quant: Quant) -> Result<Option<Output>, ImportError> {
    let Some((_, architecture, describe)) = FAMILIES.into_iter().find(|(known, ..)| *known == model_type) else {
        return Ok(None);
    };
    let mut plan =
        Plan { header: general(architecture, "model", name, quant), architecture, quant, mappings: Vec::new() };
    describe(folder, &mut plan)?;
    Ok(Some(Output::new(plan.header, Vec::new(), plan.mappings)))
}

/// A recogniser's keys and tensors so far. Shapes are as in safetensors, with the outputs first.
struct Plan {
    header: HeaderWriter,
    architecture: &'static str,
    quant: Quant,
    mappings: Vec<Mapping>,
}

impl Plan {
    /// Sets the architecture's `key` to the size that `config.json` has under `source`, and returns it.
    fn size(&mut self, key: &str, source: &str, value: u32, limit: u32) -> Result<u32, ImportError> {
        self.header.set(&format!("{}.{key}", self.architecture), size(source, value, limit)?);
        Ok(value)
    }

    /// A convolution's inputs and taps become one row, as a matmul takes them.
    fn tensor(&mut self, source: &str, shape: &[u32], dtype: DType) {
        let dims = match shape {
            [rows, row @ ..] if !row.is_empty() => vec![row.iter().product(), *rows],
            _ => shape.to_vec(),
        };
        let mapping = Mapping::new(source, source.trim_start_matches("model."), &dims, dtype);
        self.mappings.push(Mapping { shape: shape.iter().map(|len| *len as usize).collect(), ..mapping });
    }

    /// For what is small, or not part of a matmul.
    fn exact(&mut self, source: &str, shape: &[u32]) {
        self.tensor(source, shape, DType::F32);
    }

    /// `{name}.weight`, and `{name}.bias` if it has one.
    fn layer(&mut self, name: &str, shape: &[u32], has_bias: bool, dtype: DType) {
        self.tensor(&format!("{name}.weight"), shape, dtype);
        if has_bias {
            self.exact(&format!("{name}.bias"), &shape[..1]);
        }
    }

    fn norm(&mut self, name: &str, width: u32) {
        self.layer(name, &[width], true, DType::F32);
    }
}
