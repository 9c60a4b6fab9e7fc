//! An embedding model with its scratch memory: packs short texts into one pass, and leases the cores for it.

use std::ops::Range;
use std::sync::Arc;

use promptd_gguf::Bytes;
use promptd_kernels::vector::all_finite;
use promptd_kernels::{Cancelled, MAX_BATCH, Pool};
use promptd_util::CancelToken;

use super::Model;
use crate::linear::{Linear, MatmulBackend};
use crate::native::encoder::{Buffers, EncoderPass, span};
use crate::{DecodeError, DeviceUsage, Text, TextEncoder};

pub struct NativeEncoder {
    model: Model,
    pool: Arc<Pool>,
    context: usize,
    buffers: Buffers,
    linear: Linear,
    /// The texts that the buffers were paused on, and how many batches they have been through.
    paused: Option<(Vec<Text>, usize)>,
}

impl NativeEncoder {
    pub(super) fn new(context: usize, model: Model, pool: Arc<Pool>) -> Self {
        let buffers = Buffers::new(&model.buffer_sizes(context));
        Self { linear: Linear::new(model.needs.widest_input), model, pool, context, buffers, paused: None }
    }

    /// Registers the model's weights with `backend`, which from now on gets the matmuls that it is ready for.
    pub fn use_backend(&mut self, mut backend: Box<dyn MatmulBackend>) {
        backend.register(self.model.catalogue());
        self.linear.use_backend(backend);
    }

    fn run_pass(
        &mut self,
        texts: &[Text],
        rows: &[Range<usize>],
        batches_done: &mut usize,
        cancel: &CancelToken,
    ) -> Result<Vec<Vec<f32>>, Cancelled> {
        let Self { model, pool, buffers, linear, .. } = self;
        let cancels = [cancel];
        let position = |row: usize, _| place(rows, row).1;
        let mut pass =
            EncoderPass::new(pool.lease_shared(&cancels)?, cancel, linear, buffers, rows, position, batches_done);
        model.network.forward(&mut pass, texts)?;
        let EncoderPass { lease, linear, buffers, .. } = pass;
        let pooled = |rows| model.head.forward(&lease, linear, &buffers.residual[span(rows, model.needs.width)]);
        Ok(rows.iter().map(pooled).collect())
    }
}

impl TextEncoder for NativeEncoder {
    fn context(&self) -> usize {
        self.context
    }

    fn dimensions(&self) -> usize {
        self.model.head.dimensions()
    }

    fn encode(
        &mut self,
        texts: &[Text],
        usage: &mut DeviceUsage,
        cancel: &CancelToken,
    ) -> Result<Vec<Vec<f32>>, DecodeError> {
        let rows = pack(texts);
        let texts = &texts[..rows.len()];
        let vocabulary = self.model.vocabulary();
        if let Some(&token) = texts.iter().flat_map(|text| &text.ids).find(|&&id| id as usize >= vocabulary) {
            return Err(DecodeError::UnknownToken { token, vocabulary });
        }
        let mut batches_done = self.paused.take().filter(|(paused, _)| paused == texts).map_or(0, |(_, done)| done);
        let vectors = self.run_pass(texts, &rows, &mut batches_done, cancel);
        usage.merge(self.linear.take_usage());
        match vectors {
            Err(Cancelled) if cancel.is_cancelled() => Err(DecodeError::Cancelled),
            _ if !self.model.files.iter().all(Bytes::is_intact) => Err(DecodeError::FileChanged),
            Ok(vectors) if vectors.iter().all(|vector| all_finite(vector)) => Ok(vectors),
            Ok(_) => Err(DecodeError::NotFinite),
            Err(Cancelled) => {
                self.paused = Some((texts.to_vec(), batches_done));
                Err(DecodeError::Paused)
            }
        }
    }
}

/// The rows of the first text, and of as many more as fit in a batch with it.
fn pack(texts: &[Text]) -> Vec<Range<usize>> {
    let rows = texts.iter().scan(0, |end, text| {
        *end += text.ids.len();
        Some(*end - text.ids.len()..*end)
    });
    rows.take_while(|rows| rows.start == 0 || rows.end <= MAX_BATCH).collect()
}

/// Which of the `inputs` has `row`, and at what position.
pub(super) fn place(inputs: &[Range<usize>], row: usize) -> (usize, usize) {
    let input = inputs.partition_point(|rows| rows.end <= row);
    (input, row - inputs[input].start)
}
