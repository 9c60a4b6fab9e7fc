//! Reads an architecture's keys and tensors, and checks each, so that the forward pass never has to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use promptd_gguf::quant::{DType, dequantize};
use promptd_gguf::{FromValue, Gguf, GgufError, Tensor};
use promptd_kernels::Matrix;
use promptd_kernels::matmul::MAX_COLUMNS;
use promptd_kernels::vector::{LayerNorm, RmsNorm};

use super::LoadError;
use super::pass::Needs;
use crate::linear::{Shape, Weight};

pub const MAX_LAYERS: usize = 1024;
pub const MAX_CONTEXT: usize = 1 << 24;
pub const MAX_VOCABULARY: usize = 1 << 20;
pub const MAX_TAPS: usize = 16;

/// Some rows of a tensor. Newer files fuse the weights that share an input.
pub struct Part {
    pub tensor: String,
    pub rows: Range<usize>,
    /// The rows of the whole tensor.
    pub of: usize,
}

impl Part {
    pub fn whole(tensor: String, rows: usize) -> Self {
        Self { tensor, rows: 0..rows, of: rows }
    }

    /// A tensor that is `N` weights of as many `rows` each.
    pub fn equal<const N: usize>(tensor: &str, rows: usize) -> [Self; N] {
        std::array::from_fn(|at| Self { tensor: tensor.to_owned(), rows: at * rows..(at + 1) * rows, of: N * rows })
    }
}

pub struct ModelFile<'a> {
    gguf: &'a Gguf,
    architecture: &'static str,
    /// How long a per-layer array is.
    blocks: usize,
    layers: usize,
    unread: BTreeSet<&'a str>,
    /// The sizes of the tensors that need not stay in RAM.
    cold: BTreeMap<String, usize>,
    /// The size of the weights that are copies, in place of cold tensors.
    copied: usize,
    /// What the parts loaded so far need in order to run.
    pub needs: Needs,
}

impl<'a> ModelFile<'a> {
    /// For a network that has no layers.
    pub fn shallow(gguf: &'a Gguf, architecture: &'static str) -> Result<Self, LoadError> {
        let unread = gguf.tensor_names().collect();
        let cold = BTreeMap::new();
        let needs = Needs::default();
        let mut file = Self { gguf, architecture, blocks: 0, layers: 0, unread, cold, copied: 0, needs };
        file.needs.width = file.size("embedding_length", MAX_COLUMNS)?;
        Ok(file)
    }

    pub fn new(gguf: &'a Gguf, architecture: &'static str) -> Result<Self, LoadError> {
        let mut file = Self::shallow(gguf, architecture)?;
        file.blocks = file.size("block_count", MAX_LAYERS)?;
        // The last blocks may be for multi-token prediction (MTP), which is loaded apart.
        let mtp_layers = file.get::<usize>("nextn_predict_layers")?.unwrap_or(0);
        if mtp_layers >= file.blocks {
            return Err(file.bad_value("nextn_predict_layers", mtp_layers, "less than the count of blocks"));
        }
        file.layers = file.blocks - mtp_layers;
        (file.layers..file.blocks).for_each(|block| file.ignore(&format!("blk.{block}.")));
        Ok(file)
    }

    /// A tensor that nothing read is a part of the model that would be left out, and the answers would be wrong.
    ///
    /// Returns the needs, and the bytes of weights that decoding reads over and over.
    pub fn finish(self) -> Result<(Needs, u64), LoadError> {
        let mapped = self.gguf.size().saturating_sub(self.cold.values().sum::<usize>() as u64);
        match self.unread.first() {
            Some(name) => Err(LoadError::UnknownTensor { name: (*name).to_owned(), architecture: self.architecture }),
            None => Ok((self.needs, mapped + self.copied as u64)),
        }
    }

    /// The same for a prediction layer, which shares all but its own block with the model.
    pub fn finish_predictor(self) -> (Needs, u64) {
        (self.needs, self.cold.values().sum::<usize>() as u64)
    }

    pub fn has_predictor(&self) -> bool {
        self.layers < self.blocks
    }

    pub fn architecture(&self) -> &'static str {
        self.architecture
    }

    pub fn layers(&self) -> usize {
        self.layers
    }

    /// The value of a key under the architecture's name.
    pub fn get<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>, LoadError> {
        Ok(self.gguf.get(&self.full_key(key))?)
    }

    /// Up to `most` items of an array, and none if the key is missing.
    pub fn list<T: FromValue<'a>>(&self, key: &str, most: usize) -> Result<Vec<T>, LoadError> {
        Ok(self.gguf.array(&self.full_key(key))?.into_iter().flatten().take(most).collect())
    }

    /// From a key that holds a value for each layer, or one for all.
    pub fn layer_value<T: FromValue<'a> + Copy>(&self, key: &str, layer: usize) -> Result<Option<T>, LoadError> {
        Ok(self.gguf.per_layer(&self.full_key(key), self.blocks)?.map(|values| values[layer]))
    }

    /// Some writers store flags as numbers.
    pub fn layer_flag(&self, key: &str, layer: usize) -> Result<Option<bool>, LoadError> {
        let as_number = |error| Ok(self.layer_value::<usize>(key, layer).map_err(|_| error)?.map(|flag| flag != 0));
        self.layer_value(key, layer).or_else(as_number)
    }

    pub fn layer_size(&self, key: &str, layer: usize, default: Option<usize>, most: usize) -> Result<usize, LoadError> {
        let value = self.layer_value(key, layer)?.or(default);
        self.within(key, value.ok_or_else(|| GgufError::MissingKey(self.full_key(key)))?, most)
    }

    pub fn size(&self, key: &str, most: usize) -> Result<usize, LoadError> {
        self.within(key, self.gguf.require(&self.full_key(key))?, most)
    }

    pub fn size_or(&self, key: &str, default: usize, most: usize) -> Result<usize, LoadError> {
        self.within(key, self.get(key)?.unwrap_or(default), most)
    }

    pub fn positive(&self, key: &str) -> Result<f32, LoadError> {
        self.above_zero(key, self.gguf.require(&self.full_key(key))?)
    }

    pub fn positive_or(&self, key: &str, default: f32) -> Result<f32, LoadError> {
        self.above_zero(key, self.get(key)?.unwrap_or(default))
    }

    pub fn bad_value(&self, key: &str, value: impl ToString, expected: impl Into<String>) -> LoadError {
        LoadError::BadValue { key: self.full_key(key), value: value.to_string(), expected: expected.into() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.gguf.tensor(name).is_some()
    }

    pub fn dtype_of(&self, name: &str) -> Option<DType> {
        self.gguf.tensor(name).map(|tensor| tensor.dtype)
    }

    /// For a size that no key holds. Reading the tensor then finds whatever is wrong with it.
    pub fn rows_of(&self, name: &str) -> usize {
        self.gguf.tensor(name).map_or(1, |tensor| tensor.dims[1].min(MAX_VOCABULARY))
    }

    /// Passes over the tensors whose names start so, which are known to have no part in the answers.
    pub fn ignore(&mut self, prefix: &str) {
        for name in self.unread.extract_if(.., |name| name.starts_with(prefix)) {
            self.cold.extend(self.gguf.tensor(name).map(|tensor| (tensor.name, tensor.data.len())));
        }
    }

    /// A table with a row of `columns` for each token.
    pub fn embeddings(&mut self, name: &str, columns: usize) -> Result<Matrix, LoadError> {
        let rows = self.rows_of(name);
        self.matrix(name, &[columns, rows], 0..rows)
    }

    /// A table of which so little is read that it can stay on disk.
    pub fn cold_table(&mut self, name: &str, columns: usize) -> Result<Tensor, LoadError> {
        let tensor = self.tensor(name, &[columns, self.rows_of(name)])?;
        if self.cold.insert(name.to_owned(), tensor.data.len()).is_none() {
            tensor.data.forgo_readahead();
        }
        Ok(tensor)
    }

    /// A weight that takes `columns` values to `rows`.
    pub fn weight(&mut self, name: &str, rows: usize, columns: usize) -> Result<Weight, LoadError> {
        self.part(&Part::whole(name.to_owned(), rows), columns)
    }

    /// Where some weights are, given the name and rows that each has on its own, and the name that they have `fused`.
    pub fn parts<const N: usize>(&self, fused: &str, separate: [(String, usize); N]) -> [Part; N] {
        let of = separate.iter().map(|(_, rows)| rows).sum();
        let mut end = 0;
        separate.map(|(tensor, rows)| {
            end += rows;
            if self.has(fused) {
                Part { tensor: fused.to_owned(), rows: end - rows..end, of }
            } else {
                Part::whole(tensor, rows)
            }
        })
    }

    pub fn part(&mut self, part: &Part, columns: usize) -> Result<Weight, LoadError> {
        self.stacked_part(part, columns, 0, 1)
    }

    /// The part of the matrix of that `number`, in a tensor that holds `count` of them.
    pub fn stacked_part(
        &mut self,
        Part { tensor, rows, of }: &Part,
        columns: usize,
        number: usize,
        count: usize,
    ) -> Result<Weight, LoadError> {
        self.needs.widest_input = self.needs.widest_input.max(columns);
        let matrix = self.matrix(tensor, &[columns, *of, count], number * of + rows.start..number * of + rows.end)?;
        let weight = Weight::new(&if count > 1 { format!("{tensor}[{number}]") } else { tensor.clone() }, matrix);
        self.needs.weights.add(&weight);
        Ok(weight)
    }

    /// A weight that stands in for a tensor which has been read. `fill` writes its rows. No NPU is offered it yet.
    pub fn remade(
        &mut self,
        name: &str,
        dtype: DType,
        shape: Shape,
        fill: impl FnOnce(&mut Vec<u8>) + Send + 'static,
    ) -> Weight {
        let len = shape.n * dtype.bytes(shape.k);
        self.needs.widest_input = self.needs.widest_input.max(shape.k);
        self.cold.extend(self.gguf.tensor(name).map(|tensor| (tensor.name, tensor.data.len())));
        self.copied += len;
        Weight::deferred(name, shape, move || {
            let mut bytes = Vec::with_capacity(len);
            fill(&mut bytes);
            Matrix::new(dtype, shape.n, shape.k, bytes.into())
        })
    }

    /// The part of a vector, if the file has it.
    pub fn optional_part(&mut self, part: &Part) -> Result<Option<Vec<f32>>, LoadError> {
        Ok(self.optional_vector(&part.tensor, part.of)?.map(|values| values[part.rows.clone()].to_vec()))
    }

    /// A copy of a small tensor.
    pub fn values(&mut self, name: &str, dims: &[usize]) -> Result<Vec<f32>, LoadError> {
        let tensor = self.tensor(name, dims)?;
        let mut values = vec![0.0; dims.iter().product()];
        dequantize(tensor.dtype, &tensor.data, &mut values);
        Ok(values)
    }

    pub fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>, LoadError> {
        self.values(name, &[len])
    }

    pub fn optional_vector(&mut self, name: &str, len: usize) -> Result<Option<Vec<f32>>, LoadError> {
        self.has(name).then(|| self.vector(name, len)).transpose()
    }

    pub fn norm(&mut self, name: &str, len: usize) -> Result<RmsNorm, LoadError> {
        self.vector(name, len).and_then(|weight| self.norm_with(weight))
    }

    /// The RMSNorm `blk.{layer}.{name}`, over the whole width.
    pub fn block_norm(&mut self, layer: usize, name: &str) -> Result<RmsNorm, LoadError> {
        self.norm(&format!("blk.{layer}.{name}.weight"), self.needs.width)
    }

    pub fn optional_block_norm(&mut self, layer: usize, name: &str) -> Result<Option<RmsNorm>, LoadError> {
        self.has(&format!("blk.{layer}.{name}.weight")).then(|| self.block_norm(layer, name)).transpose()
    }

    /// The LayerNorm `{name}.weight` and `{name}.bias`.
    pub fn layer_norm(&mut self, name: &str, len: usize, epsilon: f32) -> Result<LayerNorm, LoadError> {
        let weight = self.vector(&format!("{name}.weight"), len)?;
        Ok(LayerNorm { weight, bias: self.vector(&format!("{name}.bias"), len)?, epsilon })
    }

    /// The weights of a depthwise convolution, as a row of all channels for each tap.
    pub fn taps(&mut self, name: &str, taps: usize, channels: usize) -> Result<Vec<f32>, LoadError> {
        let by_channel = self.values(name, &[taps, channels])?;
        Ok((0..taps).flat_map(|tap| by_channel[tap..].iter().step_by(taps).copied()).collect())
    }

    pub fn norm_with(&self, weight: Vec<f32>) -> Result<RmsNorm, LoadError> {
        Ok(RmsNorm { weight, epsilon: self.positive("attention.layer_norm_rms_epsilon")? })
    }

    /// Some `rows` of a tensor.
    pub fn matrix(&mut self, name: &str, dims: &[usize], rows: Range<usize>) -> Result<Matrix, LoadError> {
        let tensor = self.tensor(name, dims)?;
        let columns = dims[0];
        if columns > MAX_COLUMNS {
            return Err(wrong_shape(&tensor, format!("at most {MAX_COLUMNS} wide")));
        }
        let row_bytes = tensor.dtype.bytes(columns);
        let data = tensor.data.slice(rows.start * row_bytes..rows.end * row_bytes);
        Ok(Matrix::new(tensor.dtype, rows.len(), columns, data))
    }

    fn tensor(&mut self, name: &str, dims: &[usize]) -> Result<Tensor, LoadError> {
        let tensor = self.gguf.tensor(name).ok_or_else(|| LoadError::MissingTensor(name.to_owned()))?;
        self.unread.remove(name);
        let (found, padding) = tensor.dims.split_at(dims.len());
        if found != dims || padding.iter().any(|dim| *dim != 1) {
            return Err(wrong_shape(&tensor, format!("{:?}", without_padding(dims))));
        }
        Ok(tensor)
    }

    fn full_key(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture)
    }

    fn within(&self, key: &str, value: usize, most: usize) -> Result<usize, LoadError> {
        if (1..=most).contains(&value) {
            Ok(value)
        } else {
            Err(self.bad_value(key, value, format!("from 1 to {most}")))
        }
    }

    fn above_zero(&self, key: &str, value: f32) -> Result<f32, LoadError> {
        if value > 0.0 && value.is_finite() { Ok(value) } else { Err(self.bad_value(key, value, "above 0")) }
    }
}

fn wrong_shape(tensor: &Tensor, expected: String) -> LoadError {
    LoadError::WrongShape { name: tensor.name.clone(), found: without_padding(&tensor.dims).to_vec(), expected }
}

fn without_padding(dims: &[usize]) -> &[usize] {
    &dims[..dims.iter().rposition(|dim| *dim != 1).map_or(1, |last| last + 1)]
}
