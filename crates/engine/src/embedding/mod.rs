//! An [`Engine`] for embedding models and rerankers. Each step encodes one pass of each task, so a long list of texts
//! holds up no short one.

mod preprocessor;
mod task;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use promptd_model::{DecodeError, DeviceUsage, Text, TextEncoder};
use promptd_util::CancelToken;

use self::preprocessor::Encoding;
pub use self::preprocessor::TextPreprocessor;
pub use self::task::{Embedding, Embeddings, Reading, Reranking, Scores, normalise};
use crate::{Chunk, Engine, Error, ErrorKind, Finished, Output, Progress, Sequence, Stage, Task, Timing, Work};

/// Only preemption is meant to pause a pass, since an encoder keeps the work of one alone.
const SLICE: Duration = Duration::from_secs(60 * 60);

pub struct EmbeddingModel<E> {
    preprocessor: TextPreprocessor,
    pub encoder: E,
}

struct Run {
    work: Work,
    texts: Vec<Text>,
    reading: Reading,
    vectors: Vec<Vec<f32>>,
    usage: DeviceUsage,
    error: Option<Error>,
}

impl<E: TextEncoder> EmbeddingModel<E> {
    pub fn new(preprocessor: TextPreprocessor, encoder: E) -> Self {
        Self { preprocessor, encoder }
    }

    /// One short pass, which reads all the weights, so that a broken model fails now and not on a request.
    pub fn warm(&mut self, cancel: &CancelToken) -> Result<(), DecodeError> {
        let text = self.preprocessor.single("Hello", self.encoder.context()).text;
        self.encoder.encode(&[text], &mut DeviceUsage::default(), cancel).map(drop)
    }

    fn preprocess(&self, task: &Task) -> Result<(Vec<Text>, Reading), Error> {
        let context = self.encoder.context();
        match task {
            Task::Embedding(Embedding { texts, truncates, dimensions }) => {
                let most = self.encoder.dimensions();
                if let Some(asked) = dimensions.filter(|&asked| asked > most) {
                    let message =
                        format!("The request asks for {asked} dimensions, but the model's vectors have {most}.");
                    return Err(Error::new(ErrorKind::BadRequest, message));
                }
                gather("Input", texts.iter().map(|text| self.preprocessor.single(text, context)), *truncates, context)
            }
            Task::Reranking(Reranking { query, documents, truncates }) => {
                let ids = self.preprocessor.encode(query);
                if ids.len() > context / 2 {
                    let (len, most) = (ids.len(), context / 2);
                    let message =
                        format!("The query has {len} tokens, and may have {most}, which is half of the context.");
                    return Err(Error::new(ErrorKind::ContextOverflow, message));
                }
                let pairs = documents.iter().map(|document| self.preprocessor.pair(query, &ids, document, context));
                gather("With the query, document", pairs, *truncates, context)
            }
            _ => Err(Error::fault()),
        }
    }

    fn advance(&mut self, run: &mut Run) {
        let cancel = &run.work.cancel;
        cancel.set_slice_end(Some(Instant::now() + SLICE));
        let vectors = self.encoder.encode(&run.texts[run.vectors.len()..], &mut run.usage, cancel);
        cancel.set_slice_end(None);
        match vectors {
            Ok(vectors) => run.vectors.extend(vectors),
            Err(DecodeError::Paused | DecodeError::Cancelled) => {}
            Err(error) => run.error = Some(error.into()),
        }
    }
}

/// `subject` starts the sentence that refuses one of them.
fn gather(
    subject: &str,
    encoding: impl Iterator<Item = Encoding>,
    truncates: bool,
    context: usize,
) -> Result<(Vec<Text>, Reading), Error> {
    let (mut texts, mut reading) = (Vec::new(), Reading::default());
    for (index, Encoding { text, whole_len }) in encoding.enumerate() {
        let number = index + 1;
        if text.ids.is_empty() {
            return Err(Error::new(ErrorKind::BadRequest, format!("{subject} {number} is empty.")));
        } else if whole_len > context && !truncates {
            let advice = "split it, or set \"truncate\" to true";
            let message =
                format!("{subject} {number} has {whole_len} tokens, and the model takes {context}; {advice}.");
            return Err(Error::new(ErrorKind::ContextOverflow, message));
        }
        reading.truncated.extend((whole_len > context).then_some(index));
        reading.prompt_tokens += text.ids.len();
        texts.push(text);
    }
    Ok((texts, reading))
}

impl Sequence for Run {
    fn is_finished(&self) -> bool {
        self.error.is_some() || self.vectors.len() == self.texts.len() || self.work.cancel.is_cancelled()
    }

    fn next_chunk(&mut self) -> Option<Chunk> {
        None
    }

    fn progress(&self) -> Progress {
        let done = self.texts[..self.vectors.len()].iter().map(|text| text.ids.len()).sum();
        Progress { stage: Stage::Embed, done, total: Some(self.reading.prompt_tokens) }
    }
}

impl<E: TextEncoder> Engine for EmbeddingModel<E> {
    fn start(&mut self, work: Work) -> Box<dyn Sequence> {
        let encoding = self.preprocess(&work.task);
        let error = encoding.as_ref().err().cloned();
        let (texts, reading) = encoding.unwrap_or_default();
        Box::new(Run { work, texts, reading, vectors: Vec::new(), usage: DeviceUsage::default(), error })
    }

    fn step(&mut self, sequences: &mut [&mut dyn Sequence]) {
        for run in sequences.iter_mut().map(|sequence| sequence.downcast_mut::<Run>()) {
            if !run.is_finished() && !run.work.cancel.is_preempted() {
                self.advance(run);
            }
        }
    }

    fn finish(&mut self, sequence: Box<dyn Sequence>) -> Result<Finished, Error> {
        let Run { work, reading, mut vectors, usage, error, .. } = sequence.downcast();
        let output = match (&*work.task, error) {
            (_, Some(error)) => return Err(error),
            (task, None) if work.cancel.is_cancelled() => Output::cancelled(task),
            (Task::Embedding(task), None) => {
                vectors.iter_mut().for_each(|vector| normalise(vector, task.dimensions));
                Output::Embeddings(Embeddings { vectors, reading })
            }
            (_, None) => {
                let sigmoid = |logit: &Vec<f32>| (1.0 + f64::from(-logit[0]).exp()).recip();
                Output::Scores(Scores { scores: vectors.iter().map(sigmoid).collect(), reading })
            }
        };
        Ok(Finished { output, usage, timing: Timing { first_token: Some(Instant::now()), tokens_per_second: 0.0 } })
    }

    fn reset(&mut self) {}
}
