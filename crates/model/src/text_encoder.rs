//! Text encoders turn a whole text into one vector: an embedding, or a reranker's score.

use promptd_util::CancelToken;

use crate::{DecodeError, DeviceUsage};

/// With all the special tokens that its model expects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Text {
    pub ids: Vec<u32>,
    /// Where the second of a pair begins, for a model that has token types.
    pub second: Option<usize>,
}

pub trait TextEncoder: Send {
    /// The most tokens of a text.
    fn context(&self) -> usize;

    /// The length of a vector.
    fn dimensions(&self) -> usize;

    /// Encodes the first of `texts`, and any of the next that can share its pass. A reranker's vector is one logit.
    ///
    /// No text is empty, or longer than the context. A call that is [`Paused`](DecodeError::Paused) goes on where it
    /// stopped, unless other texts come first.
    fn encode(
        &mut self,
        texts: &[Text],
        usage: &mut DeviceUsage,
        cancel: &CancelToken,
    ) -> Result<Vec<Vec<f32>>, DecodeError>;
}
