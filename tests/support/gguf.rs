//! Builds GGUF files for tests. It shares no code with the product, so that the two check each other.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// ggml's numbers for the tensor types that fixtures use by name.
pub const F32: u32 = 0;
pub const F16: u32 = 1;
pub const Q8_0: u32 = 8;

const ALIGNMENT: usize = 32;

/// Something that metadata can hold: a number, a flag, a string, or a `Vec` of those.
pub trait Value {
    const TAG: u32;

    fn encode(&self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($type:ty = $tag:literal),*) => {$(
        impl Value for $type {
            const TAG: u32 = $tag;

            fn encode(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )*};
}

numbers!(u8 = 0, i8 = 1, u16 = 2, i16 = 3, u32 = 4, i32 = 5, f32 = 6, u64 = 10, i64 = 11, f64 = 12);

impl Value for bool {
    const TAG: u32 = 7;

    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

impl Value for &str {
    const TAG: u32 = 8;

    fn encode(&self, out: &mut Vec<u8>) {
        (self.len() as u64).encode(out);
        out.extend(self.as_bytes());
    }
}

impl Value for String {
    const TAG: u32 = 8;

    fn encode(&self, out: &mut Vec<u8>) {
        self.as_str().encode(out);
    }
}

impl<T: Value> Value for Vec<T> {
    const TAG: u32 = 9;

    fn encode(&self, out: &mut Vec<u8>) {
        T::TAG.encode(out);
        (self.len() as u64).encode(out);
        self.iter().for_each(|item| item.encode(out));
    }
}

/// A GGUF file in the making. Setting a key or a tensor again replaces it.
#[derive(Clone, Default)]
pub struct GgufBuilder {
    metadata: Vec<(String, Vec<u8>)>,
    tensors: Vec<Tensor>,
}

#[derive(Clone)]
struct Tensor {
    name: String,
    dims: Vec<usize>,
    dtype: u32,
    /// Followed by zeros up to `size`.
    data: Vec<u8>,
    size: usize,
}

impl GgufBuilder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn set<T: Value>(self, key: &str, value: T) -> Self {
        let mut encoded = T::TAG.to_le_bytes().to_vec();
        value.encode(&mut encoded);
        let mut builder = self.without(key);
        builder.metadata.push((key.to_owned(), encoded));
        builder
    }

    /// Drops the key or the tensor of this name.
    pub fn without(mut self, name: &str) -> Self {
        self.metadata.retain(|(key, _)| key != name);
        self.tensors.retain(|tensor| tensor.name != name);
        self
    }

    /// A tensor of any ggml type, from its encoded bytes. `dims` has the row length first.
    pub fn tensor(self, name: &str, dims: &[usize], dtype: u32, data: Vec<u8>) -> Self {
        self.push(Tensor { name: name.to_owned(), dims: dims.to_vec(), dtype, size: data.len(), data })
    }

    pub fn floats(self, name: &str, dims: &[usize], values: &[f32]) -> Self {
        assert_eq!(values.len(), dims.iter().product::<usize>(), "size of {name}");
        self.tensor(name, dims, F32, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    /// A Q8_0 tensor of zeros, which [`write`](Self::write) leaves as a hole in the file.
    pub fn zeros(self, name: &str, dims: &[usize]) -> Self {
        self.hole(name, dims, Q8_0, dims.iter().product::<usize>() / 32 * 34)
    }

    /// The same for any type, of `size` bytes.
    pub fn hole(self, name: &str, dims: &[usize], dtype: u32, size: usize) -> Self {
        self.push(Tensor { name: name.to_owned(), dims: dims.to_vec(), dtype, data: Vec::new(), size })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (mut file, offsets, size) = self.layout();
        for (tensor, offset) in self.tensors.iter().zip(offsets) {
            file.resize(offset, 0);
            file.extend(&tensor.data);
        }
        file.resize(size, 0);
        file
    }

    pub fn write(&self, path: impl AsRef<Path>) {
        let (header, offsets, size) = self.layout();
        let file = File::create(path).expect("create the model");
        file.set_len(size as u64).expect("size the model");
        file.write_all_at(&header, 0).expect("write the header");
        for (tensor, offset) in self.tensors.iter().zip(offsets) {
            file.write_all_at(&tensor.data, offset as u64).expect("write a tensor");
        }
    }

    fn push(self, tensor: Tensor) -> Self {
        let mut builder = self.without(&tensor.name);
        builder.tensors.push(tensor);
        builder
    }

    /// The header, each tensor's offset in the file, and the file's size.
    fn layout(&self) -> (Vec<u8>, Vec<usize>, usize) {
        let mut header = b"GGUF".to_vec();
        3u32.encode(&mut header);
        (self.tensors.len() as u64).encode(&mut header);
        (self.metadata.len() as u64).encode(&mut header);
        for (key, value) in &self.metadata {
            key.encode(&mut header);
            header.extend(value);
        }
        let (mut offsets, mut end) = (Vec::new(), 0);
        for tensor in &self.tensors {
            tensor.name.encode(&mut header);
            (tensor.dims.len() as u32).encode(&mut header);
            tensor.dims.iter().for_each(|dim| (*dim as u64).encode(&mut header));
            tensor.dtype.encode(&mut header);
            (end as u64).encode(&mut header);
            offsets.push(end);
            end += tensor.size.next_multiple_of(ALIGNMENT);
        }
        let data = header.len().next_multiple_of(ALIGNMENT);
        (header, offsets.into_iter().map(|offset| data + offset).collect(), data + end)
    }
}
