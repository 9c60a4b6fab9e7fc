//! Encodes the header of a new GGUF file, so that its tensors can be streamed after it.

use super::parse::{DEFAULT_ALIGNMENT, MAGIC};
use super::value::{ARRAY, Kind};
use crate::quant::DType;

const VERSION: u32 = 3;

/// Metadata and a tensor table. The file is [`to_bytes`](Self::to_bytes), then each tensor and its [`padding`].
#[derive(Default)]
pub struct HeaderWriter {
    keys: usize,
    metadata: Vec<u8>,
    tensors: usize,
    table: Vec<u8>,
    data_bytes: usize,
}

impl HeaderWriter {
    pub fn set<T: ToValue>(&mut self, key: &str, value: T) {
        self.key(key, T::TAG);
        value.encode(&mut self.metadata);
    }

    pub fn set_array<T: ToValue>(&mut self, key: &str, items: impl ExactSizeIterator<Item = T>) {
        self.key(key, ARRAY);
        T::TAG.encode(&mut self.metadata);
        encode_size(items.len(), &mut self.metadata);
        items.for_each(|item| item.encode(&mut self.metadata));
    }

    /// Lists the next tensor. `dims` has the row length first.
    pub fn add_tensor(&mut self, name: &str, dims: &[usize], dtype: DType) {
        self.tensors += 1;
        name.encode(&mut self.table);
        (dims.len() as u32).encode(&mut self.table);
        dims.iter().for_each(|dim| encode_size(*dim, &mut self.table));
        (dtype as u32).encode(&mut self.table);
        encode_size(self.data_bytes, &mut self.table);
        self.data_bytes += dtype.bytes(dims.iter().product()).next_multiple_of(DEFAULT_ALIGNMENT);
    }

    /// The size of all that follows the header.
    pub fn data_bytes(&self) -> usize {
        self.data_bytes
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        VERSION.encode(&mut bytes);
        encode_size(self.tensors, &mut bytes);
        encode_size(self.keys, &mut bytes);
        bytes.extend(&self.metadata);
        bytes.extend(&self.table);
        bytes.extend(padding(bytes.len()));
        bytes
    }

    fn key(&mut self, key: &str, tag: u32) {
        self.keys += 1;
        key.encode(&mut self.metadata);
        tag.encode(&mut self.metadata);
    }
}

/// What must follow `len` bytes for the next tensor to be aligned.
pub fn padding(len: usize) -> &'static [u8] {
    &[0; DEFAULT_ALIGNMENT][..len.next_multiple_of(DEFAULT_ALIGNMENT) - len]
}

/// A type that metadata can be written as.
pub trait ToValue {
    const TAG: u32;

    fn encode(self, out: &mut Vec<u8>);
}

macro_rules! to_value {
    ($($type:ty, $kind:ident, $value:ident => $bytes:expr;)*) => {$(
        impl ToValue for $type {
            const TAG: u32 = Kind::$kind as u32;

            fn encode(self, out: &mut Vec<u8>) {
                let $value = self;
                out.extend($bytes);
            }
        }
    )*};
}

to_value! {
    u32, U32, value => value.to_le_bytes();
    i32, I32, value => value.to_le_bytes();
    f32, F32, value => value.to_le_bytes();
    bool, Bool, value => [u8::from(value)];
    &str, String, text => (text.len() as u64).to_le_bytes().into_iter().chain(text.bytes());
}

fn encode_size(size: usize, out: &mut Vec<u8>) {
    out.extend((size as u64).to_le_bytes());
}
