//! Checks one GGUF file and indexes its metadata and tensors. Nothing in the file is trusted.

use std::collections::HashMap;
use std::ops::Range;

use super::metadata::{Entry, Metadata};
use super::value::{ARRAY, Cursor, Kind};
use super::{Bytes, Foreign, GgufError, Tensor};
use crate::quant::DType;

/// Metadata and tensor table together. The largest vocabularies take about 16 MiB.
pub(super) const MAX_HEADER_BYTES: usize = 128 << 20;
pub(super) const MAX_KEYS: usize = 16_384;
pub(super) const MAX_TENSORS: usize = 65_536;
pub(super) const MAX_NAME_BYTES: usize = 512;

pub const MAGIC: &[u8; 4] = b"GGUF";
pub(super) const DEFAULT_ALIGNMENT: usize = 32;
/// The format's own minimum, which lets a tensor's bytes be viewed as floats.
const MIN_ALIGNMENT: usize = 8;

pub(super) struct Shard {
    pub metadata: Metadata,
    pub tensors: Vec<Tensor>,
    pub file: Bytes,
}

/// A row of the tensor table.
struct Placed {
    name: String,
    dtype: DType,
    dims: [usize; 4],
    /// Counted from the start of the data section.
    range: Range<usize>,
}

/// Reads a file that is known to start with [`MAGIC`].
pub(super) fn parse(file: &Bytes) -> Result<Shard, GgufError> {
    let mut header = Header::of(file);
    let (metadata, table) = header.read()?;
    let alignment = metadata.get::<u32>("general.alignment")?.map_or(DEFAULT_ALIGNMENT, |value| value as usize);
    if !alignment.is_power_of_two() || alignment < MIN_ALIGNMENT {
        return Err(GgufError::Damaged(format!("its alignment, {alignment}, is not a power of two from 8 up")));
    }
    let tensors = locate(file, header.offset().next_multiple_of(alignment), alignment, table)?;
    Ok(Shard { metadata, tensors, file: file.clone() })
}

/// The architecture, if there is one, once the header and its tensor types are checked. The weights may be missing.
pub fn read_architecture(head: &Bytes) -> Result<Option<String>, GgufError> {
    if !head.starts_with(MAGIC) {
        return Err(Foreign::of_file("".as_ref(), head).into());
    }
    let (metadata, _) = Header::of(head).read()?;
    Ok(metadata.get::<&str>("general.architecture")?.map(|_| metadata.architecture()))
}

/// Gives each tensor its bytes, once all are known to be aligned, apart and inside the file.
fn locate(file: &Bytes, data: usize, alignment: usize, mut table: Vec<Placed>) -> Result<Vec<Tensor>, GgufError> {
    table.sort_by_key(|tensor| tensor.range.start);
    let mut end = 0;
    for Placed { name, range, .. } in &table {
        if range.start % alignment != 0 {
            return Err(GgufError::Damaged(format!("tensor {name:?} is not aligned")));
        }
        if range.start < end {
            return Err(GgufError::Damaged(format!("tensor {name:?} overlaps another")));
        }
        end = range.end;
    }
    // A file with no tensors need not be padded up to its data section.
    let needed = data.saturating_add(end);
    if !table.is_empty() && needed > file.len() {
        return Err(GgufError::TruncatedData { size: file.len() as u64, needed: needed as u64 });
    }
    let tensor = |Placed { name, dtype, dims, range }| {
        let data = file.slice(data + range.start..data + range.end);
        Tensor { name, dtype, dims, data }
    };
    Ok(table.into_iter().map(tensor).collect())
}

struct Header<'a> {
    file: &'a Bytes,
    /// Where in the file the cursor runs out.
    end: usize,
    cursor: Cursor<'a>,
}

impl<'a> Header<'a> {
    fn of(file: &'a Bytes) -> Self {
        let window = &file[..file.len().min(MAX_HEADER_BYTES)];
        Self { file, end: window.len(), cursor: Cursor { rest: window } }
    }

    fn offset(&self) -> usize {
        self.end - self.cursor.rest.len()
    }

    fn read(&mut self) -> Result<(Metadata, Vec<Placed>), GgufError> {
        self.read_window().map_err(|error| match error {
            GgufError::TruncatedHeader if self.file.len() > MAX_HEADER_BYTES => {
                GgufError::Limit { what: "bytes of header", limit: MAX_HEADER_BYTES }
            }
            error => error,
        })
    }

    fn read_window(&mut self) -> Result<(Metadata, Vec<Placed>), GgufError> {
        let _magic = self.cursor.u32()?;
        match self.cursor.u32()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 2 | 3) => return Err(GgufError::BigEndian),
            version => return Err(GgufError::Version(version)),
        }
        let tensors = at_most(self.cursor.size()?, MAX_TENSORS, "tensors")?;
        let keys = at_most(self.cursor.size()?, MAX_KEYS, "metadata keys")?;

        let mut metadata = Metadata(HashMap::new());
        for _ in 0..keys {
            let key = self.name()?;
            if metadata.0.contains_key(&key) {
                return Err(GgufError::Damaged(format!("metadata key {key:?} appears twice")));
            }
            let entry = self.entry(&key)?;
            metadata.0.insert(key, entry);
        }
        let table = (0..tensors).map(|_| self.tensor(&metadata)).collect::<Result<_, _>>()?;
        Ok((metadata, table))
    }

    fn name(&mut self) -> Result<String, GgufError> {
        let bytes = self.cursor.string()?;
        at_most(bytes.len(), MAX_NAME_BYTES, "bytes in a name")?;
        String::from_utf8(bytes.to_vec()).map_err(|_| GgufError::Damaged("a name in its header is not UTF-8".into()))
    }

    fn entry(&mut self, key: &str) -> Result<Entry, GgufError> {
        let (id, len) = match self.cursor.u32()? {
            ARRAY => (self.cursor.u32()?, Some(self.cursor.size()?)),
            id => (id, None),
        };
        let kind = Kind::from_id(id).ok_or_else(|| match id {
            ARRAY => GgufError::Damaged(format!("metadata key {key:?} holds nested arrays")),
            _ => GgufError::Damaged(format!("metadata key {key:?} has the unknown type {id}")),
        })?;
        let start = self.offset();
        for _ in 0..len.unwrap_or(1) {
            self.cursor.value(kind)?;
        }
        Ok(Entry { kind, len, bytes: self.file.slice(start..self.offset()) })
    }

    fn tensor(&mut self, metadata: &Metadata) -> Result<Placed, GgufError> {
        let name = self.name()?;
        let damaged = |fault: &str| GgufError::Damaged(format!("tensor {name:?} {fault}"));
        let mut dims = [1; 4];
        let rank = self.cursor.u32()? as usize;
        for dim in dims.get_mut(..rank).ok_or_else(|| damaged("has more than four dimensions"))? {
            *dim = self.cursor.size()?;
        }
        let id = self.cursor.u32()?;
        let start = self.cursor.size()?;

        let Some(dtype) = DType::from_id(id) else {
            return Err(GgufError::TensorType { tensor: name, architecture: metadata.architecture(), id });
        };
        if dims.contains(&0) {
            return Err(damaged("is empty"));
        }
        if dims[0] % dtype.block_len() != 0 {
            return Err(damaged(&format!("has rows of {} values, which do not fill {dtype:?} blocks", dims[0])));
        }
        let end = (dims.into_iter().try_fold(1, usize::checked_mul))
            .and_then(|values| (values / dtype.block_len()).checked_mul(dtype.block_bytes()))
            .and_then(|bytes| start.checked_add(bytes))
            .ok_or_else(|| damaged("has an impossible size or offset"))?;
        Ok(Placed { name, dtype, dims, range: start..end })
    }
}

pub(super) fn at_most(count: usize, limit: usize, what: &'static str) -> Result<usize, GgufError> {
    if count <= limit { Ok(count) } else { Err(GgufError::Limit { what, limit }) }
}
