//! Reads an architecture's keys and tensors, and checks each, so that the forward pass never has to.

use std::collections::BTreeSet;

use super::LoadError;
use super::pass::Needs;
use crate::cpu::Matrix;
use crate::cpu::matmul::MAX_COLUMNS;
use crate::cpu::vector::Norm;
use crate::format::gguf::{FromValue, Gguf, Tensor};
use crate::format::quant::dequantize;
use crate::linear::Weight;

pub const MAX_LAYERS: usize = 1024;
pub const MAX_CONTEXT: usize = 1 << 24;
pub const MAX_VOCABULARY: usize = 1 << 20;

pub struct ModelFile<'a> {
    gguf: &'a Gguf,
    architecture: &'static str,
    unread: BTreeSet<&'a str>,
    /// What the parts loaded so far need in order to run.
    pub needs: Needs,
}

impl<'a> ModelFile<'a> {
    pub fn new(gguf: &'a Gguf, architecture: &'static str) -> Self {
        Self { gguf, architecture, unread: gguf.tensor_names().collect(), needs: Needs::default() }
    }

    /// A tensor that nothing read is a part of the model that would be left out, and the answers would be wrong.
    pub fn finish(self) -> Result<Needs, LoadError> {
        match self.unread.first() {
            Some(name) => Err(LoadError::UnknownTensor { name: (*name).to_owned(), architecture: self.architecture }),
            None => Ok(self.needs),
        }
    }

    /// The value of a key under the architecture's name.
    pub fn get<T: FromValue<'a>>(&self, key: &str) -> Result<Option<T>, LoadError> {
        Ok(self.gguf.get(&self.full_key(key))?)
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

    /// A table with a row of `columns` for each token.
    pub fn embeddings(&mut self, name: &str, columns: usize) -> Result<Matrix, LoadError> {
        let rows = self.gguf.tensor(name).map_or(1, |tensor| tensor.dims[1].min(MAX_VOCABULARY));
        self.matrix(name, rows, columns)
    }

    /// A weight that takes `columns` values to `rows`.
    pub fn weight(&mut self, name: &str, rows: usize, columns: usize) -> Result<Weight, LoadError> {
        self.needs.widest_input = self.needs.widest_input.max(columns);
        self.matrix(name, rows, columns).map(Weight::new)
    }

    pub fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>, LoadError> {
        let tensor = self.tensor(name, &[len])?;
        let mut values = vec![0.0; len];
        dequantize(tensor.dtype, &tensor.data, &mut values);
        Ok(values)
    }

    pub fn optional_vector(&mut self, name: &str, len: usize) -> Result<Option<Vec<f32>>, LoadError> {
        self.has(name).then(|| self.vector(name, len)).transpose()
    }

    pub fn norm(&mut self, name: &str, len: usize) -> Result<Norm, LoadError> {
        Ok(Norm { weight: self.vector(name, len)?, epsilon: self.positive("attention.layer_norm_rms_epsilon")? })
    }

    fn matrix(&mut self, name: &str, rows: usize, columns: usize) -> Result<Matrix, LoadError> {
        let tensor = self.tensor(name, &[columns, rows])?;
        if columns > MAX_COLUMNS {
            return Err(wrong_shape(&tensor, format!("at most {MAX_COLUMNS} wide")));
        }
        Ok(Matrix::new(tensor.dtype, rows, columns, tensor.data))
    }

    fn tensor(&mut self, name: &str, dims: &[usize]) -> Result<Tensor, LoadError> {
        let tensor = self.gguf.tensor(name).ok_or_else(|| LoadError::MissingTensor(name.to_owned()))?;
        self.unread.remove(name);
        let (found, padding) = tensor.dims.split_at(dims.len());
        if found != dims || padding.iter().any(|dim| *dim != 1) {
            return Err(wrong_shape(&tensor, format!("{dims:?}")));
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
    let rank = tensor.dims.iter().rposition(|dim| *dim != 1).map_or(1, |last| last + 1);
    LoadError::WrongShape { name: tensor.name.clone(), found: tensor.dims[..rank].to_vec(), expected }
}
