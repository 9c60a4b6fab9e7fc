//! Safetensors files: which of a folder's hold the weights, and what is in each.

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

use crate::folder::{Folder, MAX_TEXT_BYTES, unreadable};
use crate::{ImportError, WEIGHTS, WEIGHTS_INDEX};

const EXTENSION: &str = ".safetensors";

struct Shard {
    name: String,
    file: File,
    data_start: u64,
}

/// One tensor of a file.
pub struct Stored {
    pub name: String,
    shard: Rc<Shard>,
    info: TensorInfo,
}

/// Those of a model's files that hold its weights. `listing` names all that it has, which need not be in `folder` yet.
pub fn file_names(folder: &Folder, listing: &[String]) -> Result<BTreeSet<String>, ImportError> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let all = Vec::from_iter(listing.iter().filter(|name| name.ends_with(EXTENSION)));
    // exl2's converter names its files so, and copies the index of the original's beside them.
    let converted = BTreeSet::from_iter(all.iter().filter(|name| name.starts_with("output")).map(|&name| name.clone()));
    let names = if all.iter().any(|name| *name == WEIGHTS) {
        [WEIGHTS.to_owned()].into()
    } else if !converted.is_empty() {
        converted
    } else if let Some(Index { weight_map }) = folder.json(WEIGHTS_INDEX)? {
        weight_map.into_values().collect()
    } else if let [only] = all[..] {
        [only.clone()].into()
    } else {
        return Err(ImportError::NoWeights);
    };
    if let Some(name) = names.iter().find(|name| name.contains(['/', '\0']) || !name.ends_with(EXTENSION)) {
        return Err(ImportError::file(WEIGHTS_INDEX, format!("{name:?} is not a safetensors file in this folder")));
    }
    if names.len() > MAX_SHARDS {
        return Err(ImportError::file(WEIGHTS_INDEX, format!("it lists more than {MAX_SHARDS} files")));
    }
    Ok(names)
}

pub fn open(folder: &Folder, name: String) -> Result<Vec<Stored>, ImportError> {
    let (file, size) = folder.open(&name)?.ok_or_else(|| ImportError::Missing(name.clone()))?;
    let (metadata, data_start) = read_header(&name, &file, size)?;
    let shard = Rc::new(Shard { name, file, data_start });
    let stored = |(name, info): (String, &TensorInfo)| Stored { name, shard: shard.clone(), info: info.clone() };
    Ok(metadata.tensors().into_iter().map(stored).collect())
}

impl Stored {
    pub fn shape(&self) -> &[usize] {
        &self.info.shape
    }

    pub fn fault(&self, fault: impl ToString) -> ImportError {
        ImportError::tensor(&self.name, fault)
    }

    pub fn with_shape(self, shape: &[usize]) -> Result<Self, ImportError> {
        if self.shape() != shape {
            return Err(self.fault(format!("has shape {:?}, but config.json implies {shape:?}", self.shape())));
        }
        Ok(self)
    }

    pub fn float_type(&self) -> Result<DType, ImportError> {
        match self.info.dtype {
            Dtype::F32 => Ok(DType::F32),
            Dtype::F16 => Ok(DType::F16),
            Dtype::BF16 => Ok(DType::BF16),
            other => Err(self.fault(format!("has type {other:?}; only F32, F16 and BF16 can be imported"))),
        }
    }

    /// Fills `out` with the values from number `first` on.
    pub fn read_floats(&self, first: usize, out: &mut [f32]) -> Result<(), ImportError> {
        let dtype = self.float_type()?;
        dequantize(dtype, &self.read(dtype.bytes(first), dtype.bytes(out.len()))?, out);
        Ok(())
    }

    pub fn floats(&self) -> Result<Vec<f32>, ImportError> {
        let mut values = vec![0.0; self.shape().iter().product()];
        self.read_floats(0, &mut values).map(|()| values)
    }

    /// The low 32 bits of `count` integers from number `first` on. PyTorch has only signed ones, even for places.
    pub fn read_integers(&self, first: usize, count: usize) -> Result<Vec<u32>, ImportError> {
        let size = match self.info.dtype {
            Dtype::I16 | Dtype::U16 => 2,
            Dtype::I32 | Dtype::U32 => 4,
            Dtype::I64 => 8,
            other => return Err(self.fault(format!("has type {other:?}, but must hold integers"))),
        };
        let integer = |bytes: &[u8]| bytes.iter().rev().fold(0, |value: u32, &byte| value << 8 | u32::from(byte));
        Ok(self.read(first * size, count * size)?.chunks(size).map(integer).collect())
    }

    pub fn integers(&self) -> Result<Vec<u32>, ImportError> {
        self.read_integers(0, self.shape().iter().product())
    }

    /// Checks that it can hold packed bits.
    pub fn with_words(self) -> Result<Self, ImportError> {
        if !matches!(self.info.dtype, Dtype::I32 | Dtype::U32) || self.shape().len() != 2 {
            return Err(self.fault("must be a matrix of 32-bit integers"));
        }
        Ok(self)
    }

    fn read(&self, offset: usize, length: usize) -> Result<Vec<u8>, ImportError> {
        let Shard { name, file, data_start } = &*self.shard;
        let mut bytes = vec![0; length];
        let start = data_start + (self.info.data_offsets.0 + offset) as u64;
        file.read_exact_at(&mut bytes, start).map_err(|error| ImportError::file(name, error))?;
        Ok(bytes)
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
