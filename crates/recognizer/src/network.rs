//! What the recogniser asks of an architecture.

use promptd_kernels::Cancelled;

use crate::TranscribeError;
use crate::pass::Pass;

pub trait Network: Send + Sync {
    /// The most samples that it takes at once.
    fn window(&self) -> usize;

    /// The most that its tables and one window's buffers take.
    fn working_bytes(&self) -> usize;

    /// The encoder's output, with a row for each frame.
    fn encode(&mut self, pass: &mut Pass<'_>, samples: &[f32]) -> Result<Vec<f32>, Cancelled>;

    /// `samples` counts those that were `encoded`.
    fn decode(
        &self,
        pass: &mut Pass<'_>,
        encoded: &[f32],
        samples: usize,
        context: &mut Context<'_>,
    ) -> Result<Decoded, TranscribeError>;

    /// What a token stands for, which can be nothing or a part of a character.
    fn spelling(&self, token: u32) -> &[u8];
}

/// What the windows of one recording share.
pub struct Context<'a> {
    /// Its place among the model's. A network that detects it fills it in.
    pub language: Option<usize>,
    pub prompt: &'a str,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Decoded {
    pub tokens: Vec<u32>,
    /// Whether the decoder's context ended before the speech did.
    pub is_cut_short: bool,
}

/// The place of the first of the largest.
pub fn argmax(values: &[f32]) -> usize {
    let top = values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    values.iter().position(|value| *value == top).unwrap_or(0)
}
