//! A model with the state of a conversation: cuts input into batches, and leases the cores for each.

use std::io::{self, Read};
use std::sync::Arc;

use super::pass::{Pass, Workspace};
use super::state::{DRAFT, Span};
use super::vision::Buffers;
use super::{KvType, Model};
use crate::api::{Control, Image};
use crate::cpu::vector::all_finite;
use crate::cpu::{Cancelled, Pool};
use crate::decoder::{Batch, DecodeError, Decoder, Embedded, Limits, Snapshot, Usage, View, Wanted};
use crate::format::gguf::Bytes;
use crate::format::picture::{self, Family, Framing, Size};
use crate::linear::{Offload, Tally, Target};
use crate::npu::Monitor;

pub struct NativeDecoder {
    model: Model,
    pool: Arc<Pool>,
    context: usize,
    space: Workspace,
    logits: Vec<f32>,
    /// For the projector, if the model has one.
    buffers: Option<Buffers>,
    /// The memory that decoding a picture may take.
    decoding_bytes: u64,
}

impl NativeDecoder {
    pub(super) fn new(model: Model, context: usize, kv_type: KvType, pool: Arc<Pool>) -> Self {
        let buffers = model.projector.as_ref().map(|projector| projector.start());
        let space = Workspace::new(&model.needs, kv_type);
        Self { space, model, pool, context, logits: Vec::new(), buffers, decoding_bytes: picture::MOST_DECODING_BYTES }
    }

    pub fn limit_picture_decoding(&mut self, bytes: u64) {
        self.decoding_bytes = bytes;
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
        let (tokens, Limits { context, vocabulary, .. }) = (batch.ids(), self.limits());
        let first = self.space.state.held();
        let end = first + tokens.len();
        if end > context {
            return Err(DecodeError::ContextFull { needed: end, context });
        }
        let views = batch.views_within(first..end);
        let is_unknown =
            |&(slot, &id): &(usize, &u32)| id as usize >= vocabulary && View::row(views, slot, 0).is_none();
        if let Some((_, &token)) = (first..).zip(tokens).find(is_unknown) {
            return Err(DecodeError::UnknownToken { token, vocabulary });
        }
        self.space.state.expect(views.iter().map(span));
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
            let mut pass = Pass::new(self.pool.lease(control)?, &mut self.space, slots.clone(), (ids, views), wanted);
            self.model.network.forward(&mut pass, logits, among)?;
            if !self.model.files.iter().all(Bytes::is_intact) {
                return Err(DecodeError::FileChanged);
            }
            pass.space.state.commit(slots.end);
        }
        let logits = &self.logits[..rows * vocabulary];
        if all_finite(logits) { Ok(logits) } else { Err(DecodeError::NotFinite) }
    }

    fn framing(&self) -> Option<Framing> {
        self.model.projector.as_ref().map(|projector| projector.framing())
    }

    fn encode(&mut self, image: &Image, control: &Control) -> Result<Vec<Arc<Embedded>>, DecodeError> {
        let (projector, buffers) =
            self.model.projector.as_ref().zip(self.buffers.as_mut()).ok_or(DecodeError::Blind)?;
        let pixels = picture::decode(image, self.decoding_bytes)?;
        let encode = |view| {
            let embedded = projector.encode(&view, self.pool.lease(control)?, &mut self.space.linear, buffers)?;
            if !self.model.files.iter().all(Bytes::is_intact) {
                return Err(DecodeError::FileChanged);
            }
            if all_finite(&embedded.values) { Ok(Arc::new(embedded)) } else { Err(DecodeError::NotFinite) }
        };
        projector.framing().lay_out(Size::of(&pixels)).cut(pixels).into_iter().map(encode).collect()
    }

    fn rollback(&mut self, keep: usize) -> usize {
        self.space.state.rollback(keep)
    }

    fn expect_fork(&mut self, slot: usize) {
        self.space.state.expect_fork(slot);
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

fn span(view: &View) -> Span {
    let Embedded { family, grid, .. } = *view.embedded;
    let columns = (family == Family::Qwen).then_some(grid.width);
    Span { slots: view.slots(), columns, is_mutual: family == Family::Gemma }
}

impl From<Cancelled> for DecodeError {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}
