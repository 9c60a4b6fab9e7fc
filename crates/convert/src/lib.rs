//! Converts a Hugging Face folder to a GGUF, so that there is one path for loading. llama.cpp also opens a chat model's.

mod bert;
mod config;
mod error;
mod family;
mod folder;
mod pretokenizer;
mod sentencepiece;
mod speech;
mod tensors;
#[cfg(test)]
mod tests;
pub mod tokenizer_files;
mod vocabulary;
mod weights;

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use half::f16;
use promptd_gguf::quant::{DType, quantize, quantize_with_scales};
use promptd_gguf::{HeaderWriter, MAGIC, padding};
use promptd_image::projector_beside;
use promptd_util::disk;
use promptd_util::disk::Staged;
use promptd_util::progress::Progress;

use self::config::Config;
pub use self::error::ImportError;
use self::folder::Folder;
pub use self::folder::MAX_TEXT_BYTES;
use self::tensors::Mapping;
use self::weights::{Gptq, Source, Weights};

pub const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";
const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const CHAT_TEMPLATE: &str = "chat_template.jinja";
const PREPROCESSOR_CONFIG: &str = "preprocessor_config.json";
const QUANTIZE_CONFIG: &str = "quantize_config.json";
const MODULES: &str = "modules.json";
const POOLING: &str = "1_Pooling/config.json";
const WORD_LIST: &str = "vocab.txt";
const WEIGHTS: &str = "model.safetensors";
const WEIGHTS_INDEX: &str = "model.safetensors.index.json";

/// Every file that an import may read, apart from the weights.
pub const DESCRIPTION_FILES: [&str; 12] = [
    CONFIG,
    GENERATION_CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS,
    CHAT_TEMPLATE,
    PREPROCESSOR_CONFIG,
    QUANTIZE_CONFIG,
    MODULES,
    POOLING,
    WORD_LIST,
    WEIGHTS_INDEX,
];

/// About how many values are converted at once: few enough to stay in the cache from one step to the next.
const CHUNK_VALUES: usize = 1 << 16;

/// The type that an import stores its matrices in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Quant {
    F16,
    #[value(name = "q8_0")]
    Q8_0,
    #[value(name = "q4_0")]
    Q4_0,
}

impl fmt::Display for Quant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Quant {
    fn dtype(self) -> DType {
        match self {
            Self::F16 => DType::F16,
            Self::Q8_0 => DType::Q8_0,
            Self::Q4_0 => DType::Q4_0,
        }
    }

    /// The type of a weight whose errors are not damped by later layers, which never goes below 8 bits.
    fn careful(self) -> DType {
        if self == Self::Q4_0 { DType::Q8_0 } else { self.dtype() }
    }

    /// The value of `general.file_type`.
    fn file_type(self) -> u32 {
        match self {
            Self::F16 => 1,
            Self::Q4_0 => 2,
            Self::Q8_0 => 7,
        }
    }
}

/// An import that has passed every check that needs no weights, so that a download can be refused before it is long.
pub struct Import {
    folder: Folder,
    model: Output,
    projector: Option<Output>,
}

/// One GGUF file.
struct Output {
    /// The header, and any tensor that is computed rather than read.
    front: Vec<u8>,
    mappings: Vec<Mapping>,
    size: u64,
}

impl Output {
    fn new(mut header: HeaderWriter, computed: Vec<u8>, mappings: Vec<Mapping>) -> Self {
        for mapping in &mappings {
            header.add_tensor(&mapping.name, &mapping.dims, mapping.dtype);
        }
        let mut front = header.to_bytes();
        let size = (front.len() + header.data_bytes()) as u64;
        front.extend(computed);
        Self { front, mappings, size }
    }
}

impl Import {
    pub fn plan(folder: &Path, name: &str, quant: Quant) -> Result<Self, ImportError> {
        let folder = Folder::new(folder)?;
        Gptq::read(&folder)?;
        let encoder = match config::model_type(&folder)?.as_str() {
            bert::MODEL_TYPE => Some(bert::plan(&folder, name, quant)?),
            model_type => speech::plan(&folder, model_type, name, quant)?,
        };
        if let Some(model) = encoder {
            return Ok(Self { folder, model, projector: None });
        }
        let config = Config::read(&folder)?;
        let mut header = general(config.family.name, "model", name, quant);
        config.describe(&mut header);
        vocabulary::describe(&folder, config.vocabulary, &mut header)?;

        let mut computed = Vec::new();
        if let Some(divisors) = &config.rope_divisors {
            header.add_tensor("rope_freqs.weight", &[divisors.len()], DType::F32);
            quantize(DType::F32, divisors, &mut computed);
            computed.extend(padding(computed.len()));
        }
        let projector = config.vision.as_ref().map(|vision| {
            // An encoder is bound by arithmetic, so fewer than 8 bits would only make it worse.
            let quant = if quant == Quant::Q4_0 { Quant::Q8_0 } else { quant };
            let mut header = general("clip", "mmproj", name, quant);
            vision.describe(config.width, &mut header);
            Output::new(header, Vec::new(), tensors::projector_mappings(vision, config.width, quant))
        });
        Ok(Self { folder, model: Output::new(header, computed, tensors::mappings(&config, quant)), projector })
    }

    /// The size of all that it writes.
    pub fn size(&self) -> u64 {
        self.model.size + self.projector.as_ref().map_or(0, |projector| projector.size)
    }

    /// The safetensors files that [`write`](Self::write) needs in the folder, of all those in a repository's `listing`.
    pub fn weight_files(&self, listing: &[String]) -> Result<BTreeSet<String>, ImportError> {
        weights::file_names(&self.folder, listing)
    }

    /// Writes the GGUF, and any projector beside it, whose path it returns. Each ends up either whole or as it was.
    pub fn write(&self, path: &Path, progress: &mut dyn Progress) -> Result<Option<PathBuf>, ImportError> {
        let beside = projector_beside(path);
        let outputs = self.projector.iter().map(|projector| (projector, &*beside)).chain([(&self.model, path)]);
        let mut weights = Weights::open(&self.folder)?;
        let mappings = outputs.clone().flat_map(|(output, _)| &output.mappings);
        let mut sources = mappings.map(|mapping| weights.take(mapping)).collect::<Result<Vec<_>, _>>()?.into_iter();
        weights.finish()?;

        let mut staged = Vec::new();
        for (_, path) in outputs.clone() {
            if !is_replaceable(path).map_err(ImportError::writing(path))? {
                return Err(ImportError::Occupied(path.to_owned()));
            }
            staged.push(Staged::create(path).map_err(ImportError::writing(path))?);
        }
        disk::ensure_room(disk::folder_of(path), self.size()).map_err(ImportError::writing(path))?;
        progress.start("converting", 0, self.size());
        for ((output, path), staged) in outputs.clone().zip(&mut staged) {
            let mut emit = |bytes: &[u8]| {
                progress.advance(bytes.len() as u64);
                staged.file.write_all(bytes).map_err(ImportError::writing(path))
            };
            emit(&output.front)?;
            for (mapping, source) in output.mappings.iter().zip(&mut sources) {
                convert(mapping, source, &mut emit)?;
            }
            // Now, so that a new projector does not lie beside the old model while the new one is flushed.
            staged.file.sync_all().map_err(ImportError::writing(path))?;
        }
        for ((_, path), staged) in outputs.zip(staged) {
            staged.commit().map_err(ImportError::writing(path))?;
        }
        Ok(self.projector.is_some().then_some(beside))
    }
}

fn general(architecture: &str, kind: &str, name: &str, quant: Quant) -> HeaderWriter {
    let mut header = HeaderWriter::default();
    header.set("general.architecture", architecture);
    header.set("general.type", kind);
    header.set("general.name", name);
    header.set("general.file_type", quant.file_type());
    header.set("general.quantization_version", 2u32);
    header
}

/// Whether `path` holds nothing but an older GGUF. A slip after `-o` must not cost the user the weights, or /dev/null.
fn is_replaceable(path: &Path) -> io::Result<bool> {
    if !path.try_exists()? {
        return Ok(true);
    }
    if !fs::metadata(path)?.is_file() {
        return Ok(false);
    }
    let mut magic = Vec::new();
    File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut magic)?;
    Ok(MAGIC.starts_with(&magic))
}

fn convert(
    mapping: &Mapping,
    mut source: Source,
    emit: &mut impl FnMut(&[u8]) -> Result<(), ImportError>,
) -> Result<(), ImportError> {
    let row_len = mapping.dims[0];
    let len = mapping.dims.iter().product();
    let chunk_len = row_len * mapping.interleave.unwrap_or(CHUNK_VALUES.div_ceil(row_len));
    // Quantised blocks have an F16 scale, so every type but F32 has about F16's range.
    let limit = if mapping.dtype == DType::F32 { f32::MAX } else { f16::MAX.to_f32() };
    let (mut values, mut encoded) = (Vec::new(), Vec::new());
    for first in (0..len).step_by(chunk_len) {
        values.resize(chunk_len.min(len - first), 0.0);
        source.read(first, &mut values)?;
        if let Some(factor) = mapping.plus_one {
            values.iter_mut().for_each(|value| *value = (*value + 1.0) * factor);
        }
        // Not `all`, whose early exit would keep the loop from being vectorised.
        if values.iter().filter(|value| value.abs() <= limit).count() != values.len() {
            return Err(ImportError::tensor(
                &mapping.source,
                "holds a value that is not a number, or too large to store",
            ));
        }
        encoded.clear();
        let rows = values.len() / row_len;
        for place in 0..rows {
            let row = if mapping.interleave.is_some() { place / 2 + place % 2 * (rows / 2) } else { place };
            let values = &values[row * row_len..][..row_len];
            match (mapping.dtype == DType::Q4_0).then(|| source.q4_0_scales(first / row_len + row)).flatten() {
                Some(scales) => quantize_with_scales(values, &scales, &mut encoded),
                None => quantize(mapping.dtype, values, &mut encoded),
            }
        }
        emit(&encoded)?;
    }
    emit(padding(mapping.dtype.bytes(len)))
}
