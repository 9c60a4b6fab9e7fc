//! Pooling, and what follows it: the dense layers of sentence-transformers, or a cross-encoder's classifier.

use promptd_kernels::matmul::MAX_COLUMNS;
use promptd_kernels::vector::add;
use promptd_kernels::{Input, Lease};

use super::{LoadError, ModelFile, Purpose};
use crate::linear::{Linear, Shape};
use crate::native::encoder::Dense;

/// The values of `pooling_type`.
const MEAN: i32 = 1;
const FIRST: i32 = 2;
const LAST: i32 = 3;
pub const RANK: i32 = 4;

pub const CLASSIFIER: &str = "cls.output.weight";

#[derive(Clone, Copy)]
enum Pooling {
    Mean,
    First,
    Last,
}

pub struct Head {
    pooling: Pooling,
    width: usize,
    /// BERT's, which ends in tanh.
    pooler: Option<Dense>,
    layers: Vec<Dense>,
    /// Whether the last gives the logits of "yes" and "no", whose difference is the score.
    has_two_answers: bool,
}

impl Head {
    pub fn load(file: &mut ModelFile<'_>, purpose: Purpose, is_causal: bool) -> Result<Self, LoadError> {
        let width = file.needs.width;
        let mut head =
            Self { pooling: Pooling::First, width, pooler: None, layers: Vec::new(), has_two_answers: false };
        match purpose {
            Purpose::Embedding => {
                // Without the key, this is what sentence-transformers takes.
                head.pooling = match file.get("pooling_type")?.unwrap_or(MEAN) {
                    MEAN => Pooling::Mean,
                    FIRST => Pooling::First,
                    LAST => Pooling::Last,
                    other => {
                        return Err(file.bad_value("pooling_type", other, "1, 2 or 3, which give a text one vector"));
                    }
                };
                for name in ["dense_2", "dense_3"] {
                    if file.has(&format!("{name}.weight")) {
                        let n = file.rows_of(&format!("{name}.weight")).min(MAX_COLUMNS);
                        head.layers.push(Dense::load(file, name, Shape { k: head.dimensions(), n })?);
                    }
                }
            }
            Purpose::Reranking if is_causal => {
                (head.pooling, head.has_two_answers) = (Pooling::Last, true);
                head.layers.push(Dense::load(file, "cls.output", Shape { k: width, n: 2 })?);
            }
            Purpose::Reranking if !file.has("cls.weight") => return Err(LoadError::NoPooler),
            Purpose::Reranking => {
                head.pooler = Some(Dense::load(file, "cls", Shape { k: width, n: width })?);
                head.layers.push(Dense::load(file, "cls.output", Shape { k: width, n: 1 })?);
            }
        }
        let weights = Vec::from_iter(head.pooler.iter().chain(&head.layers).map(|dense| &dense.weight));
        file.needs.weights.keep_on_cpu(&weights);
        Ok(head)
    }

    pub fn dimensions(&self) -> usize {
        if self.has_two_answers { 1 } else { self.layers.last().map_or(self.width, |last| last.weight.rows()) }
    }

    /// `rows` has one for each token of a text.
    pub fn forward(&self, lease: &Lease<'_>, linear: &mut Linear, rows: &[f32]) -> Vec<f32> {
        let mut vector = match self.pooling {
            Pooling::First => rows[..self.width].to_vec(),
            Pooling::Last => rows[rows.len() - self.width..].to_vec(),
            Pooling::Mean => {
                let mut sums = vec![0.0; self.width];
                rows.chunks_exact(self.width).for_each(|row| add(&mut sums, row));
                sums.iter().map(|sum| sum / (rows.len() / self.width) as f32).collect()
            }
        };
        let mut through = |dense: &Dense, vector: &[f32]| {
            let mut out = vec![0.0; dense.weight.rows()];
            linear.apply(lease, Input::plain(vector, vector.len()), &mut [(&dense.weight, &mut out)]);
            add(&mut out, &dense.bias);
            out
        };
        if let Some(pooler) = &self.pooler {
            vector = through(pooler, &vector).into_iter().map(f32::tanh).collect();
        }
        vector = self.layers.iter().fold(vector, |vector, dense| through(dense, &vector));
        if self.has_two_answers { vec![vector[0] - vector[1]] } else { vector }
    }
}
