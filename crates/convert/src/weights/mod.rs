//! A checkpoint's weights, read a few rows at a time so that memory stays small whatever the model's size.

mod exl2;
mod gptq;
mod packed;
mod shard;

use std::collections::BTreeMap;

pub(super) use self::gptq::Gptq;
use self::packed::Packed;
use self::shard::Stored;
pub(super) use self::shard::file_names;
use super::ImportError;
use super::folder::Folder;
use super::tensors::Mapping;

/// How a model with a head or an encoder names the tensors of its text model, and how that does by itself.
const PREFIXES: [(&str, &str); 4] =
    [("language_model.", ""), ("model.language_model.", "model."), ("model.text_model.", "model."), ("bert.", "")];
/// The first BERTs have TensorFlow's names.
const SUFFIXES: [(&str, &str); 2] = [("LayerNorm.gamma", "LayerNorm.weight"), ("LayerNorm.beta", "LayerNorm.bias")];

/// What a checkpoint may hold besides: a copy of the tied embeddings, or BERT's heads for training.
const SPARE_STARTS: [&str; 4] = ["lm_head.", "proj_out.", "pooler.", "cls."];
/// Likewise what follows from the rest, and Gemma's encoder, which is not imported.
const SPARE_PARTS: [&str; 5] =
    [".rotary_emb.inv_freq", ".num_batches_tracked", ".position_ids", "vision_tower.", "multi_modal_projector."];

/// The tensors that have not been taken yet.
pub(super) struct Weights {
    tensors: BTreeMap<String, Stored>,
    gptq: Option<Gptq>,
}

/// A tensor of the expected shape.
pub(super) enum Source {
    Floats(Stored),
    Packed(Box<Packed>),
}

impl Weights {
    pub fn open(folder: &Folder) -> Result<Self, ImportError> {
        let mut tensors = BTreeMap::new();
        for file in file_names(folder, &folder.listing()?)? {
            for tensor in shard::open(folder, file)? {
                let name = &tensor.name;
                let renamed = PREFIXES.iter().find_map(|(old, new)| Some([new, name.strip_prefix(old)?].concat()));
                let name = renamed.as_ref().unwrap_or(name);
                let renamed = SUFFIXES.iter().find_map(|(old, new)| Some([name.strip_suffix(old)?, new].concat()));
                if let Some(twin) = tensors.insert(renamed.unwrap_or_else(|| name.clone()), tensor) {
                    return Err(twin.fault("is in two files"));
                }
            }
        }
        Ok(Self { tensors, gptq: Gptq::read(folder)? })
    }

    pub fn take(&mut self, Mapping { source, shape, .. }: &Mapping) -> Result<Source, ImportError> {
        let linear = source.strip_suffix("weight").unwrap_or_default();
        let has = |part: &str| self.tensors.contains_key(&[linear, part].concat());
        let packed = match shape[..] {
            [outputs, inputs] if has(exl2::WORDS) => exl2::open(&mut Parts { weights: self, linear }, outputs, inputs),
            [outputs, inputs] if has(gptq::WORDS) => {
                let settings = self.gptq.ok_or_else(Gptq::undeclared)?;
                gptq::open(settings, &mut Parts { weights: self, linear }, outputs, inputs)
            }
            _ => {
                let tensor = Parts { weights: self, linear: "" }.required(source)?;
                tensor.float_type()?;
                return tensor.with_shape(shape).map(Source::Floats);
            }
        };
        Ok(Source::Packed(packed?.into()))
    }

    /// Fails if a tensor is left that the GGUF would silently lack.
    pub fn finish(self) -> Result<(), ImportError> {
        for (name, tensor) in &self.tensors {
            let is_spare = SPARE_STARTS.iter().any(|start| name.starts_with(start))
                || SPARE_PARTS.iter().any(|part| name.contains(part))
                // AutoGPTQ gives a bias to every layer.
                || name.ends_with(".bias") && tensor.floats()?.iter().all(|&value| value == 0.0);
            if !is_spare {
                return Err(ImportError::tensor(name, "has no place in the model that config.json describes"));
            }
        }
        Ok(())
    }
}

/// The tensors of one quantised linear layer.
struct Parts<'a> {
    weights: &'a mut Weights,
    /// What their names start with.
    linear: &'a str,
}

impl Parts<'_> {
    fn optional(&mut self, part: &str) -> Option<Stored> {
        self.weights.tensors.remove(&[self.linear, part].concat())
    }

    fn required(&mut self, part: &str) -> Result<Stored, ImportError> {
        self.optional(part).ok_or_else(|| ImportError::tensor(&[self.linear, part].concat(), "is missing"))
    }
}

impl Source {
    /// Fills `out` with the values from number `first` on. A packed matrix is read in whole rows.
    pub fn read(&mut self, first: usize, out: &mut [f32]) -> Result<(), ImportError> {
        match self {
            Self::Floats(tensor) => tensor.read_floats(first, out),
            Self::Packed(packed) => packed.read(first, out),
        }
    }

    /// The scale of each of a row's blocks, if Q4_0 holds them exactly with those.
    pub fn q4_0_scales(&self, row: usize) -> Option<Vec<f32>> {
        if let Self::Packed(packed) = self { packed.q4_0_scales(row) } else { None }
    }
}
