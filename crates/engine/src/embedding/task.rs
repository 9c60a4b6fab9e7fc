//! The tasks and the outputs of embedding models and rerankers.

use serde::Serialize;

use crate::FinishReason;

/// Texts to turn into vectors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Embedding {
    pub texts: Vec<String>,
    /// Whether a text that is too long loses its end. If not, it is refused.
    pub truncates: bool,
    /// Keeps only so many of each vector's values, as Matryoshka models allow.
    pub dimensions: Option<usize>,
}

/// Documents to score by how well each answers a query.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Reranking {
    pub query: String,
    pub documents: Vec<String>,
    pub truncates: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Embeddings {
    /// In the order of the texts, each of unit length. A tree of JSON values would take 16 times their memory.
    #[serde(skip)]
    pub vectors: Vec<Vec<f32>>,
    #[serde(flatten)]
    pub reading: Reading,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Scores {
    /// In the order of the documents, each from 0 to 1.
    pub scores: Vec<f64>,
    #[serde(flatten)]
    pub reading: Reading,
}

impl Scores {
    /// Each document's place with its score, the best first.
    pub fn ranked(&self) -> Vec<(usize, f64)> {
        let mut ranked = Vec::from_iter(self.scores.iter().copied().enumerate());
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
    }
}

/// How a task's texts were read.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Reading {
    pub finish_reason: FinishReason,
    pub prompt_tokens: usize,
    /// The places of those that lost their ends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub truncated: Vec<usize>,
}

impl Reading {
    pub(crate) fn into_cancelled(self) -> Self {
        Self { finish_reason: FinishReason::Cancelled, ..self }
    }
}

/// Cuts a vector to at most so many `dimensions`, and gives it unit length.
pub fn normalise(vector: &mut Vec<f32>, dimensions: Option<usize>) {
    vector.truncate(dimensions.unwrap_or(usize::MAX));
    let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    if length > 0.0 {
        vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
    }
}
