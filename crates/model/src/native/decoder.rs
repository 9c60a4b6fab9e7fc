//! A model with its scratch memory: cuts input into batches, and leases the cores for each.

use std::io::{self, Read};
use std::sync::Arc;

use promptd_gguf::Bytes;
use promptd_image::{Family, Image, ImagePreprocessor, MOST_DECODING_BYTES, Size};
use promptd_kernels::vector::all_finite;
use promptd_kernels::{Cancelled, Pool};
use promptd_util::CancelToken;

use super::pass::{Pass, Workspace};
use super::state::{KvLayout, MAX_DRAFT, Span, State};
use super::vision::Buffers;
use super::{KvType, Model};
use crate::linear::MatmulBackend;
use crate::{
    DecodeError, Decoder, DeviceUsage, KvState, Limits, LogitsRequest, SequenceInput, SequenceState, Snapshot, Tile,
    TileEmbeddings,
};

pub struct NativeDecoder {
    model: Model,
    pool: Arc<Pool>,
    context: usize,
    kv_layout: KvLayout,
    space: Workspace,
    /// For the projector, if the model has one.
    buffers: Option<Buffers>,
    /// The memory that decoding an image may take.
    decoding_bytes: u64,
}

impl NativeDecoder {
    pub(super) fn new(model: Model, context: usize, kv_type: KvType, pool: Arc<Pool>) -> Self {
        Self {
            kv_layout: model.needs.layout.with_type(kv_type),
            space: Workspace::new(&model.needs),
            buffers: model.projector.as_ref().map(|projector| projector.start()),
            decoding_bytes: MOST_DECODING_BYTES,
            model,
            pool,
            context,
        }
    }

    pub fn limit_image_decoding(&mut self, bytes: u64) {
        self.decoding_bytes = bytes;
    }

    /// Registers the model's weights with `backend`, which from now on gets the matmuls that it is ready for.
    pub fn use_backend(&mut self, mut backend: Box<dyn MatmulBackend>) {
        backend.register(self.model.catalogue());
        self.space.linear.use_backend(backend);
    }

    fn run_batches(&mut self, input: &mut SequenceInput<'_>) -> Result<(), DecodeError> {
        let SequenceState { kv, logits, .. } = input.state;
        let state: &mut State = kv.downcast();
        let Limits { context, vocabulary, .. } = self.limits();
        let tokens = input.batch.ids();
        let first = state.n_past();
        let end = first + tokens.len();
        if end > context {
            return Err(DecodeError::ContextFull { needed: end, context });
        }
        let tiles = input.batch.tiles_within(first..end);
        let is_unknown =
            |&(slot, &id): &(usize, &u32)| id as usize >= vocabulary && Tile::row(tiles, slot, 0).is_none();
        if let Some((_, &token)) = (first..).zip(tokens).find(is_unknown) {
            return Err(DecodeError::UnknownToken { token, vocabulary });
        }
        state.expect(tiles.iter().map(span));
        let rows = match input.logits {
            LogitsRequest::None => 0,
            LogitsRequest::Last | LogitsRequest::Among(_) => tokens.len().min(1),
            LogitsRequest::All => tokens.len(),
        };
        logits.resize(rows * vocabulary, 0.0);

        let among = if let LogitsRequest::Among(ids) = input.logits { Some(ids) } else { None };
        let row_of = |slot: usize| (slot + rows).saturating_sub(end) * vocabulary;
        while state.n_past() < end {
            let slots = state.begin(&(first..end));
            let logits = &mut logits[row_of(slots.start)..row_of(slots.end)];
            let ids = &tokens[slots.start - first..slots.end - first];
            let lease = self.pool.lease(input.cancel)?;
            let mut pass =
                Pass::new(lease, &mut self.space, state, slots.clone(), ids, tiles, logits.len() / vocabulary);
            self.model.network.forward(&mut pass, logits, among)?;
            if !self.model.files.iter().all(Bytes::is_intact) {
                return Err(DecodeError::FileChanged);
            }
            pass.state.commit(slots.end);
        }
        if all_finite(logits) { Ok(()) } else { Err(DecodeError::NotFinite) }
    }

    fn encode_tiles(&mut self, image: &Image, cancel: &CancelToken) -> Result<Vec<Arc<TileEmbeddings>>, DecodeError> {
        let (Some(projector), Some(buffers)) = (&self.model.projector, &mut self.buffers) else {
            return Err(DecodeError::NoVision);
        };
        let pixels = promptd_image::decode(image, self.decoding_bytes)?;
        let encode = |tile| {
            let embedded = projector.encode(&tile, self.pool.lease(cancel)?, &mut self.space.linear, buffers)?;
            if !self.model.files.iter().all(Bytes::is_intact) {
                return Err(DecodeError::FileChanged);
            }
            if all_finite(&embedded.values) { Ok(Arc::new(embedded)) } else { Err(DecodeError::NotFinite) }
        };
        projector.preprocessor().lay_out(Size::of(&pixels)).cut(pixels).into_iter().map(encode).collect()
    }
}

impl Decoder for NativeDecoder {
    fn limits(&self) -> Limits {
        Limits { context: self.context, prompt: self.context, vocabulary: self.model.network.vocabulary() }
    }

    fn new_kv_state(&self) -> Box<dyn KvState> {
        Box::new(State::new(self.kv_layout.clone(), self.context))
    }

    fn forward_one(&mut self, input: &mut SequenceInput<'_>) -> Result<(), DecodeError> {
        let result = self.run_batches(input);
        input.state.usage.merge(self.space.linear.take_usage());
        result
    }

    fn preprocessor(&self) -> Option<ImagePreprocessor> {
        self.model.projector.as_ref().map(|projector| projector.preprocessor())
    }

    fn encode(
        &mut self,
        image: &Image,
        usage: &mut DeviceUsage,
        cancel: &CancelToken,
    ) -> Result<Vec<Arc<TileEmbeddings>>, DecodeError> {
        let result = self.encode_tiles(image, cancel);
        usage.merge(self.space.linear.take_usage());
        result
    }

    fn max_draft(&self) -> usize {
        (1..=MAX_DRAFT).take_while(|&tokens| self.space.linear.stays_on_cpu(tokens)).last().unwrap_or(1)
    }

    fn read_snapshot(&self, input: &mut dyn Read) -> io::Result<Snapshot> {
        Snapshot::read_from(input, &self.kv_layout, self.context)
    }
}

fn span(tile: &Tile) -> Span {
    let TileEmbeddings { family, grid, .. } = *tile.embedded;
    let columns = (family == Family::Qwen).then_some(grid.width);
    Span { slots: tile.slots(), columns, is_bidirectional: family == Family::Gemma }
}

impl From<Cancelled> for DecodeError {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}
