//! The three arrays from which the host makes Gemma 4's per-layer inputs, and NumPy's file format that they come in.

use promptd_gguf::Bytes;
use promptd_gguf::quant::DType;

use super::files::Files;
use super::{FolderError, Manifest};

#[derive(Debug)]
pub struct PerLayer {
    /// Of one layer's input.
    pub width: usize,
    /// For each token, a row for all layers, in f16 or bf16.
    pub table: (DType, Bytes),
    /// In f32: a row of the hidden size for each value of each layer.
    pub projection: Bytes,
    pub norm: Vec<f32>,
    pub epsilon: f32,
}

const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy has no bf16, so such values are stored as unsigned words.
const HALVES: [(&str, DType); 2] = [("<f2", DType::F16), ("<u2", DType::BF16)];
const FLOATS: [(&str, DType); 1] = [("<f4", DType::F32)];

impl PerLayer {
    pub(super) fn open(files: &Files, manifest: &Manifest) -> Result<Option<Self>, FolderError> {
        let (Some((width, [table, projection, norm])), Some(shape)) = (&manifest.per_layer, manifest.table) else {
            return Ok(None);
        };
        let all = manifest.layer_files.len() * width;
        let array = |name: &str, types: &[(&str, DType)], rows, columns| {
            array(&files.map(name)?, types, rows, columns).map_err(|cause| FolderError::new(name, cause))
        };
        let norm = array(norm, &FLOATS, 1, *width)?.1;
        Ok(Some(Self {
            width: *width,
            table: match files.map(table)?.starts_with(MAGIC) {
                true => array(table, &HALVES, shape.vocabulary, all)?,
                false => (DType::BF16, files.table(table, shape.vocabulary, all)?),
            },
            projection: array(projection, &FLOATS, all, shape.hidden)?.1,
            norm: norm.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect(),
            epsilon: manifest.epsilon,
        }))
    }
}

/// The values of an `.npy` file. Its axes may be split in any way, as long as the last fits the rows.
fn array(file: &Bytes, types: &[(&str, DType)], rows: usize, columns: usize) -> Result<(DType, Bytes), String> {
    let (header, start) = header(file).ok_or("it is not a NumPy array")?;
    let header = header.replace(' ', "");
    let after = |key: &str| header.split_once(key).map_or("", |(_, rest)| rest);
    let known = types.iter().find(|(name, _)| after("'descr':'").starts_with(name));
    let &(_, dtype) = known.filter(|_| after("'fortran_order':").starts_with("False")).ok_or_else(|| {
        format!(
            "it is not an array of {} in C order",
            types.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or ")
        )
    })?;

    let shape = after("'shape':(").split(')').next().unwrap_or_default();
    let last = shape.trim_end_matches(',').rsplit(',').next().and_then(|last| last.parse::<usize>().ok());
    let bytes = (file.len() - start) as u64;
    if last.is_none_or(|last| !columns.is_multiple_of(last)) || bytes != rows as u64 * dtype.bytes(columns) as u64 {
        return Err(format!(
            "it has {bytes} bytes in the shape ({shape:.60}), which is not {rows} rows of {columns} values"
        ));
    }
    Ok((dtype, file.slice(start..file.len())))
}

/// The header's text, and where the values start, which NumPy aligns.
fn header(file: &[u8]) -> Option<(&str, usize)> {
    let (length, at) = match *file.strip_prefix(MAGIC)? {
        [1, _, a, b, ..] => (u32::from_le_bytes([a, b, 0, 0]), 10),
        [2 | 3, _, a, b, c, d, ..] => (u32::from_le_bytes([a, b, c, d]), 12),
        _ => return None,
    };
    let end = at + usize::from(u16::try_from(length).ok()?);
    Some((str::from_utf8(file.get(at..end)?).ok()?, end)).filter(|_| end.is_multiple_of(16))
}
