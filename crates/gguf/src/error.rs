//! Why a file cannot be read as a model.

use std::io;

use super::Foreign;

/// The messages leave out the path: whoever opens a model puts it in front.
#[derive(Debug, thiserror::Error)]
pub enum GgufError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Foreign(#[from] Foreign),
    #[error("the file is GGUF version {0}, and only versions 2 and 3 can be read; use a file in one of those")]
    Version(u32),
    #[error("the file is a big-endian GGUF; use the ordinary, little-endian one")]
    BigEndian,
    #[error("the file is truncated: it ends inside its header; download or copy it again")]
    TruncatedHeader,
    #[error("the file is truncated: it has {size} of {needed} bytes; download or copy it again")]
    TruncatedData { size: u64, needed: u64 },
    #[error("the file is damaged: {0}")]
    Damaged(String),
    #[error("the file is damaged or too large: it has more than {limit} {what}")]
    Limit { what: &'static str, limit: usize },
    #[error(
        "tensor {tensor:?} of this {architecture:?} model has type {}, which is not supported; \
         use a Q4_0, Q4_K_M or Q8_0 file",
        type_name(*id)
    )]
    TensorType { tensor: String, architecture: String, id: u32 },
    #[error("this is shard {number} of a split model; give the path of the first, which ends in {first}")]
    NotFirstShard { number: usize, first: String },
    #[error("this is the first shard of a split model, and the others cannot be found unless its name ends in {0}")]
    RenamedShard(String),
    #[error("the model is split into {count} shards and {name} is missing; put them all in one folder")]
    MissingShard { name: String, count: usize },
    #[error("shard {name}: {cause}")]
    Shard { name: String, cause: Box<GgufError> },
    #[error("the metadata has no {0}")]
    MissingKey(String),
    #[error("metadata key {key} should be {expected}, but holds {found}")]
    Value { key: String, expected: String, found: String },
}

/// ggml's name for a type that has no [`DType`](crate::quant::DType).
fn type_name(id: u32) -> String {
    let name = match id {
        4 => "Q4_2",
        5 => "Q4_3",
        9 => "Q8_1",
        15 => "Q8_K",
        19 => "IQ1_S",
        24 => "I8",
        25 => "I16",
        26 => "I32",
        27 => "I64",
        28 => "F64",
        29 => "IQ1_M",
        31 => "Q4_0_4_4",
        32 => "Q4_0_4_8",
        33 => "Q4_0_8_8",
        34 => "TQ1_0",
        35 => "TQ2_0",
        40 => "NVFP4",
        41 => "Q1_0",
        _ => return format!("number {id}"),
    };
    name.to_owned()
}
