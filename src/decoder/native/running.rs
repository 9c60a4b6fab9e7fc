//! A model with the state of a conversation: cuts input into batches, and leases the cores for each.

use std::io::{self, Read};
use std::sync::Arc;

use super::pass::{Pass, Workspace};
use super::state::DRAFT;
use super::{KvType, Model};
use crate::api::Control;
use crate::cpu::vector::all_finite;
use crate::cpu::{Cancelled, Pool};
use crate::decoder::{Batch, DecodeError, Decoder, Limits, Snapshot, Usage, Wanted};
use crate::format::gguf::Bytes;
use crate::linear::{Offload, Tally, Target};
use crate::npu::Monitor;

pub struct NativeDecoder {
    model: Model,
    pool: Arc<Pool>,
    context: usize,
    space: Workspace,
    logits: Vec<f32>,
}

impl NativeDecoder {
    pub(super) fn new(model: Model, context: usize, kv_type: KvType, pool: Arc<Pool>) -> Self {
        Self { space: Workspace::new(&model.needs, kv_type), model, pool, context, logits: Vec::new() }
    }

    /// Starts placing weights on the NPU, while the CPU goes on serving. `name` is the model's, for the log.
    pub fn offload(&mut self, name: &str, target: Target) -> Monitor {
        let offload = Offload::start(name, target, self.model.catalogue().clone(), self.pool.clone());
        let monitor = offload.monitor();
        self.space.linear.offload(offload);
        monitor
    }
}

impl Decoder for NativeDecoder {
    fn limits(&self) -> Limits {
        Limits { context: self.context, prompt: self.context, vocabulary: self.model.network.vocabulary() }
    }

    fn feed(&mut self, batch: Batch<'_>, wanted: Wanted<'_>, control: &Control) -> Result<&[f32], DecodeError> {
        let (Batch::Tokens(tokens), Limits { context, vocabulary, .. }) = (batch, self.limits());
        let first = self.space.state.held();
        let end = first + tokens.len();
        if end > context {
            return Err(DecodeError::ContextFull { needed: end, context });
        }
        if let Some(&token) = tokens.iter().find(|token| **token as usize >= vocabulary) {
            return Err(DecodeError::UnknownToken { token, vocabulary });
        }
        let rows = match wanted {
            Wanted::None => 0,
            Wanted::Last | Wanted::Among(_) => tokens.len().min(1),
            Wanted::All => tokens.len(),
        };
        if self.logits.len() < rows * vocabulary {
            self.logits.resize(rows * vocabulary, 0.0);
        }

        let among = if let Wanted::Among(ids) = wanted { Some(ids) } else { None };
        let row_of = |slot: usize| (slot + rows).saturating_sub(end) * vocabulary;
        while self.space.state.held() < end {
            let slots = self.space.state.begin(&(first..end));
            let logits = &mut self.logits[row_of(slots.start)..row_of(slots.end)];
            let (ids, wanted) = (&tokens[slots.start - first..slots.end - first], logits.len() / vocabulary);
            let mut pass = Pass::new(self.pool.lease(control)?, &mut self.space, slots.clone(), ids, wanted);
            self.model.network.forward(&mut pass, logits, among)?;
            if !self.model.files.iter().all(Bytes::is_intact) {
                return Err(DecodeError::FileChanged);
            }
            pass.space.state.commit(slots.end);
        }
        let logits = &self.logits[..rows * vocabulary];
        if all_finite(logits) { Ok(logits) } else { Err(DecodeError::NotFinite) }
    }

    fn rollback(&mut self, keep: usize) -> usize {
        self.space.state.rollback(keep)
    }

    fn max_trial(&self) -> usize {
        (1..=DRAFT).take_while(|&tokens| self.space.linear.stays_on_cpu(tokens)).last().unwrap_or(1)
    }

    fn snapshot(&mut self) -> Option<Snapshot> {
        Some(self.space.state.snapshot())
    }

    fn restore(&mut self, snapshot: &Snapshot) -> bool {
        self.space.state.restore(snapshot, self.context)
    }

    fn read_snapshot(&self, input: &mut dyn Read) -> io::Result<Snapshot> {
        self.space.state.read_snapshot(input, self.context)
    }

    fn take_usage(&mut self) -> Usage {
        let Tally { npu, fallback } = self.space.linear.take_tally();
        Usage { npu: npu.map(String::from), fallback }
    }
}

impl From<Cancelled> for DecodeError {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}
