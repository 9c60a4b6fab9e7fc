//! An embedding model on an NPU: a decoder whose head gives the normed hidden state of a text's last token.

use promptd_model::{
    Batch, DecodeError, Decoder, DeviceUsage, Limits, LogitsRequest, SingleSequence, Text, TextEncoder,
};
use promptd_util::CancelToken;

use crate::decoder::AxeraDecoder;

pub struct AxeraEmbedder {
    pub sequence: SingleSequence<AxeraDecoder>,
}

impl AxeraEmbedder {
    pub fn new(decoder: AxeraDecoder) -> Self {
        Self { sequence: SingleSequence::new(Box::new(decoder)) }
    }

    /// The vector of `ids`, of which the last `decoded` go through a decode group.
    pub fn vector(&mut self, ids: &[u32], decoded: usize, cancel: &CancelToken) -> Result<Vec<f32>, DecodeError> {
        self.sequence.rollback(0);
        let (prefilled, rest) = ids.split_at(ids.len() - decoded);
        for batch in [prefilled].into_iter().chain(rest.chunks(1)) {
            self.sequence.forward(Batch::Tokens(batch), LogitsRequest::Last, cancel)?;
        }
        Ok(self.sequence.state.logits.clone())
    }
}

impl TextEncoder for AxeraEmbedder {
    fn context(&self) -> usize {
        let Limits { prompt, .. } = self.sequence.decoder.limits();
        prompt
    }

    fn dimensions(&self) -> usize {
        self.sequence.decoder.hidden()
    }

    /// A text that was paused starts again.
    fn encode(
        &mut self,
        texts: &[Text],
        usage: &mut DeviceUsage,
        cancel: &CancelToken,
    ) -> Result<Vec<Vec<f32>>, DecodeError> {
        let vector = self.vector(&texts[0].ids, 0, cancel);
        usage.merge(std::mem::take(&mut self.sequence.state.usage));
        Ok(vec![vector?])
    }
}
