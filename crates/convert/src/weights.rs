//! Safetensors files, read a few rows at a time so that memory stays small whatever the model's size.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use promptd_gguf::quant::{DType, dequantize};
use promptd_gguf::{Foreign, MAX_SHARDS};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;

use super::folder::{Folder, MAX_TEXT_BYTES, unreadable};
use super::tensors::{HEAD, Mapping};
use super::{ImportError, WEIGHTS, WEIGHTS_INDEX};

/// How a vision model names the tensors of its text model, and how a text model does.
const TEXT_PREFIXES: [(&str, &str); 3] =
    [("language_model.", ""), ("model.language_model.", "model."), ("model.text_model.", "model.")];
/// Gemma's encoder, which is not imported.
const IMAGE_PARTS: [&str; 2] = ["vision_tower.", "multi_modal_projector."];

/// The tensors that have not been taken yet.
pub(super) struct Weights(BTreeMap<String, (Rc<Shard>, TensorInfo)>);

struct Shard {
    name: String,
    file: File,
    data_start: u64,
}

/// A tensor of the expected shape.
pub(super) struct Source {
    shard: Rc<Shard>,
    start: u64,
    dtype: DType,
}

/// The names of a folder's safetensors files, which need not be there yet if it has an index.
pub(super) fn file_names(folder: &Folder) -> Result<BTreeSet<String>, ImportError> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let index = if folder.open(WEIGHTS)?.is_some() { None } else { folder.json::<Index>(WEIGHTS_INDEX)? };
    let Some(index) = index else { return Ok([WEIGHTS.to_owned()].into()) };
    let names: BTreeSet<_> = index.weight_map.into_values().collect();
    if let Some(name) = names.iter().find(|name| name.contains(['/', '\0']) || !name.ends_with(".safetensors")) {
        return Err(ImportError::file(WEIGHTS_INDEX, format!("{name:?} is not a safetensors file in this folder")));
    }
    if names.len() > MAX_SHARDS {
        return Err(ImportError::file(WEIGHTS_INDEX, format!("it lists more than {MAX_SHARDS} files")));
    }
    Ok(names)
}

impl Weights {
    pub fn open(folder: &Folder) -> Result<Self, ImportError> {
        let mut tensors = BTreeMap::new();
        for name in file_names(folder)? {
            let missing = || if name == WEIGHTS { ImportError::NoWeights } else { ImportError::Missing(name.clone()) };
            let (file, size) = folder.open(&name)?.ok_or_else(missing)?;
            let (metadata, data_start) = read_header(&name, &file, size)?;
            let shard = Rc::new(Shard { name, file, data_start });
            for (name, info) in metadata.tensors() {
                let renamed = TEXT_PREFIXES.iter().find_map(|(old, new)| Some([new, name.strip_prefix(old)?].concat()));
                let name = renamed.unwrap_or(name);
                if tensors.insert(name.clone(), (Rc::clone(&shard), info.clone())).is_some() {
                    return Err(ImportError::tensor(&name, "is in two files"));
                }
            }
        }
        Ok(Self(tensors))
    }

    pub fn take(&mut self, mapping: &Mapping) -> Result<Source, ImportError> {
        let fault = |fault: String| ImportError::tensor(&mapping.source, fault);
        let (shard, info) = self.0.remove(&mapping.source).ok_or_else(|| fault("is missing".to_owned()))?;
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            other => return Err(fault(format!("has type {other:?}; only F32, F16 and BF16 can be imported"))),
        };
        let shape = &mapping.shape;
        if info.shape != *shape {
            return Err(fault(format!("has shape {:?}, but config.json implies {shape:?}", info.shape)));
        }
        Ok(Source { start: shard.data_start + info.data_offsets.0 as u64, shard, dtype })
    }

    /// Fails if a tensor is left that the GGUF would silently lack.
    pub fn finish(self) -> Result<(), ImportError> {
        // Some checkpoints also hold a copy of the tied embeddings, RoPE's frequencies, or a batch norm's counter.
        let is_spare = |name: &str| {
            [HEAD, "proj_out.weight"].contains(&name)
                || [".rotary_emb.inv_freq", ".num_batches_tracked"].iter().any(|end| name.ends_with(end))
        };
        match self.0.keys().find(|name| !is_spare(name) && !IMAGE_PARTS.iter().any(|part| name.contains(part))) {
            Some(name) => Err(ImportError::tensor(name, "has no place in the model that config.json describes")),
            None => Ok(()),
        }
    }
}

impl Source {
    /// Fills `out` with the values from number `first` on.
    pub fn read(&self, first: usize, out: &mut [f32], scratch: &mut Vec<u8>) -> Result<(), ImportError> {
        scratch.resize(self.dtype.bytes(out.len()), 0);
        let offset = self.start + self.dtype.bytes(first) as u64;
        self.shard.file.read_exact_at(scratch, offset).map_err(|error| ImportError::file(&self.shard.name, error))?;
        dequantize(self.dtype, scratch, out);
        Ok(())
    }
}

/// A file's tensor table, checked against its size, and where its data starts.
fn read_header(name: &str, file: &File, size: u64) -> Result<(Metadata, u64), ImportError> {
    const LENGTH_BYTES: u64 = 8;
    const SNIFF_BYTES: u64 = 256;
    let failed = |error: io::Error| ImportError::file(name, error);
    let truncated = |needed: u64| {
        ImportError::file(
            name,
            format!("the file is truncated: it has {size} of {needed} bytes; download or copy it again"),
        )
    };

    let mut head = Vec::new();
    file.take(SNIFF_BYTES).read_to_end(&mut head).map_err(failed)?;
    let length = head.first_chunk().map(|bytes| u64::from_le_bytes(*bytes));
    let Some(length @ 1..=MAX_TEXT_BYTES) = length else {
        return Err(unreadable(name, &head, "this is not a safetensors file"));
    };
    let data_start = LENGTH_BYTES + length;
    if size < data_start {
        return Err(truncated(data_start));
    }
    let mut json = vec![0; length as usize];
    file.read_exact_at(&mut json, LENGTH_BYTES).map_err(failed)?;
    if let scheme @ Foreign::Quantised(_) = Foreign::of_safetensors(&String::from_utf8_lossy(&json)) {
        return Err(scheme.into());
    }
    let metadata: Metadata = serde_json::from_slice(&json).map_err(|error| ImportError::file(name, error))?;
    let needed = data_start.saturating_add(metadata.data_len() as u64);
    if size < needed { Err(truncated(needed)) } else { Ok((metadata, data_start)) }
}
