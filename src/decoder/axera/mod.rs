//! The decoder for Axera's compiled graphs. The host looks up embeddings, and the helper does the rest.

mod inputs;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

use half::bf16;
use half::slice::HalfFloatSliceExt;

use super::{Batch, DecodeError, Decoder, Limits, Usage, Wanted};
use crate::api::Control;
use crate::cpu::Pool;
use crate::cpu::vector::all_finite;
use crate::format::axera::Folder;
use crate::npu::axera::{Error, Ladder, Resident, Session, Settings};
use inputs::Inputs;

/// Why a decoder is of no more use. Its caches may be in any state, so the model has to be loaded again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub cause: String,
    /// The NPU computed wrongly and did not say so. What it gave before may have been wrong too.
    pub is_corrupt: bool,
}

/// Tells a decoder's first fault to whoever is behind the layers that only see its errors.
pub type Witness = Arc<OnceLock<Fault>>;

pub struct AxeraDecoder {
    resident: Resident,
    inputs: Inputs,
    device: String,
    /// The configured context, which can only shorten the compiled one.
    cap: usize,
    held: usize,
    logits: Vec<f32>,
    witness: Witness,
    was_used: bool,
}

impl AxeraDecoder {
    pub fn load(
        settings: &Settings,
        folder: &Folder,
        context: Option<usize>,
        pool: &Arc<Pool>,
        control: &Control,
    ) -> Result<Self, Error> {
        Ok(Self {
            resident: Resident::load(settings, folder, control)?,
            inputs: Inputs::new(folder, pool),
            device: settings.device.to_string(),
            cap: context.unwrap_or(usize::MAX),
            held: 0,
            logits: Vec::new(),
            witness: Witness::default(),
            was_used: false,
        })
    }

    pub fn ladder(&self) -> &Ladder {
        &self.resident.ladder
    }

    pub fn session(&mut self) -> &mut Session {
        &mut self.resident.session
    }

    pub fn witness(&self) -> Witness {
        self.witness.clone()
    }

    fn fail(&mut self, cause: impl ToString, is_corrupt: bool) -> DecodeError {
        self.held = 0;
        DecodeError::Device(self.witness.get_or_init(|| Fault { cause: cause.to_string(), is_corrupt }).cause.clone())
    }

    /// Feeds one chunk, and appends the logits of its last `rows` tokens.
    fn feed_chunk(&mut self, tokens: &[u32], rows: usize, control: &Control) -> Result<(), DecodeError> {
        self.inputs.write(tokens, &mut self.resident, control)?;
        if !self.inputs.is_intact() {
            return Err(self.fail(DecodeError::FileChanged, false));
        }
        self.was_used = true;
        match self.resident.feed(tokens.len(), rows, control) {
            Ok(()) => self.held += tokens.len(),
            Err(Error::Cancelled) => return Err(DecodeError::Cancelled),
            Err(error) => return Err(self.fail(error, false)),
        }
        let (layout, start) = (self.resident.layout, self.logits.len());
        let computed: &[bf16] =
            bytemuck::cast_slice(self.resident.area(layout.logits(0).start..layout.logits(rows).start));
        self.logits.resize(start + computed.len(), 0.0);
        computed.convert_to_f32_slice(&mut self.logits[start..]);
        match all_finite(&self.logits[start..]) {
            true => Ok(()),
            false => Err(self.fail("the NPU computed a value that is not a number", true)),
        }
    }
}

impl Decoder for AxeraDecoder {
    fn limits(&self) -> Limits {
        Limits {
            context: self.ladder().context().min(self.cap),
            prompt: self.ladder().prompt().min(self.cap),
            vocabulary: self.resident.layout.sizes.vocabulary,
        }
    }

    /// Past the longest prompt it goes on a token at a time, up to the compiled context, which the load test may need.
    fn feed(&mut self, batch: Batch<'_>, wanted: Wanted<'_>, control: &Control) -> Result<&[f32], DecodeError> {
        let (mut tokens, vocabulary) = (batch.ids(), self.limits().vocabulary);
        let (needed, context) = (self.held + tokens.len(), self.ladder().context());
        if let Some(fault) = self.witness.get() {
            return Err(DecodeError::Device(fault.cause.clone()));
        } else if needed > context {
            return Err(DecodeError::ContextFull { needed, context });
        } else if let Some(&token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(DecodeError::UnknownToken { token, vocabulary });
        }
        self.logits.clear();
        while !tokens.is_empty() {
            let chunk;
            (chunk, tokens) = tokens.split_at(self.ladder().next_chunk(self.held, tokens.len()));
            let rows = match wanted {
                Wanted::None => 0,
                Wanted::Last | Wanted::Among(_) => usize::from(tokens.is_empty()),
                Wanted::All => chunk.len(),
            };
            self.feed_chunk(chunk, rows, control)?;
        }
        Ok(&self.logits)
    }

    fn rollback(&mut self, keep: usize) -> usize {
        if keep < self.held {
            match self.resident.rollback(keep) {
                Ok(held) => self.held = held,
                Err(error) => drop(self.fail(error, false)),
            }
        }
        self.held
    }

    fn take_usage(&mut self) -> Usage {
        Usage { npu: std::mem::take(&mut self.was_used).then(|| self.device.clone()), fallback: false }
    }
}
