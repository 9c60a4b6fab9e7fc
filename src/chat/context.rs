//! The decoder and the tokens that it holds, so that a prompt pays only for what differs from the last one.

use crate::api::Control;
use crate::decoder::{Batch, DecodeError, Decoder, Limits, Usage, Wanted};

pub struct Context {
    decoder: Box<dyn Decoder>,
    /// All that was offered to the decoder. After a cancelled batch it holds only a prefix of this.
    fed: Vec<u32>,
}

impl Context {
    pub fn new(decoder: Box<dyn Decoder>) -> Self {
        Self { decoder, fed: Vec::new() }
    }

    /// Keeps as much of the start of `prompt` as the decoder can, and returns how much that is. The last token is
    /// never kept, since its logits are needed.
    pub fn resume(&mut self, prompt: &[u32]) -> usize {
        let reusable = &prompt[..prompt.len().saturating_sub(1)];
        let shared = self.fed.iter().zip(reusable).take_while(|(fed, wanted)| fed == wanted).count();
        self.fed.truncate(self.decoder.rollback(shared));
        self.fed.len()
    }

    /// Appends `tokens`, and returns the logits for what follows. After an error, resume or clear before feeding.
    pub fn feed(&mut self, tokens: &[u32], control: &Control) -> Result<&[f32], DecodeError> {
        if control.is_cancelled() {
            return Err(DecodeError::Cancelled);
        }
        self.fed.extend_from_slice(tokens);
        self.decoder.feed(Batch::Tokens(tokens), Wanted::Last, control)
    }

    pub fn clear(&mut self) {
        self.resume(&[]);
    }

    pub fn limits(&self) -> Limits {
        self.decoder.limits()
    }

    pub fn take_usage(&mut self) -> Usage {
        self.decoder.take_usage()
    }
}
