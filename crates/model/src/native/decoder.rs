//! A model with its scratch memory: gathers the batches of several sequences into passes, and leases the cores for
//! each.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use promptd_gguf::Bytes;
use promptd_image::{Image, ImagePreprocessor, MOST_DECODING_BYTES, Pixels, Size};
use promptd_kernels::vector::all_finite;
use promptd_kernels::{Cancelled, MAX_BATCH, Pool};
use promptd_util::CancelToken;
use smallvec::SmallVec;

use super::encoder::Buffers;
use super::member::Progress;
use super::pass::{Members, Pass, Workspace};
use super::state::{KvLayout, MAX_DRAFT, State};
use super::vision::TileProgress;
use super::{KvType, Model};
use crate::linear::MatmulBackend;
use crate::{DecodeError, Decoder, DeviceUsage, KvState, Limits, SequenceInput, Snapshot, TileEmbeddings};

pub struct NativeDecoder {
    model: Model,
    pool: Arc<Pool>,
    context: usize,
    kv_type: KvType,
    kv_layout: KvLayout,
    space: Workspace,
    /// For the projector, if the model has one.
    buffers: Option<Buffers>,
    /// The memory that decoding an image may take.
    decoding_bytes: u64,
    /// The image that the encoder's buffers were paused on.
    paused_image: Option<Encoding>,
}

/// An image on its way through the encoder.
struct Encoding {
    hash: u128,
    tiles: Vec<Pixels>,
    done: Vec<Arc<TileEmbeddings>>,
    /// Of the next tile.
    progress: TileProgress,
}

impl NativeDecoder {
    pub(super) fn new(mut model: Model, context: usize, kv_type: KvType, pool: Arc<Pool>) -> Self {
        model.needs.fit_to(context);
        Self {
            kv_type,
            kv_layout: model.needs.layout.with_type(kv_type),
            space: Workspace::new(&model.needs),
            buffers: model.projector.as_ref().map(|projector| projector.start()),
            decoding_bytes: MOST_DECODING_BYTES,
            paused_image: None,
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
        backend.register(&self.model.catalogue().with_kv_type(self.kv_type));
        self.space.linear.use_backend(backend);
    }

    /// Runs passes until every input has its outcome.
    fn run_passes(&mut self, inputs: &mut [Progress<'_>]) {
        loop {
            let mut chosen = self.choose_batches(inputs);
            if chosen.is_empty() {
                return;
            }
            let cancels: SmallVec<[_; 1]> = chosen.iter().map(|(input, _)| input.cancel).collect();
            // Without the cores, each of them finds in the next round that it was cancelled or must pause.
            let Ok(lease) = self.pool.lease_shared(&cancels) else { continue };
            let members: Members<'_> = chosen.iter_mut().map(|(input, batch)| input.begin(batch.clone())).collect();
            let mut pass = Pass::new(lease, &mut self.space, members);
            self.model.network.forward(&mut pass);
            let usage = pass.space.linear.take_usage();
            let is_intact = self.model.files.iter().all(Bytes::is_intact);
            for member in pass.members {
                member.end(&usage, (!is_intact).then_some(DecodeError::FileChanged));
            }
        }
    }

    /// The next batches that can share a pass, the first inputs' first. Company never moves a batch onto an NPU, which
    /// rounds differently, so drafts stay exact.
    fn choose_batches<'i, 'a>(
        &self,
        inputs: &'i mut [Progress<'a>],
    ) -> SmallVec<[(&'i mut Progress<'a>, Range<usize>); 1]> {
        let on_cpu = |rows| self.space.linear.stays_on_cpu(rows);
        let mut chosen = SmallVec::new();
        let mut rows = 0;
        for input in inputs {
            let Some(batch) = input.next_batch() else { continue };
            let together = rows + batch.len();
            let is_alike = |alone| on_cpu(alone) == on_cpu(together);
            if rows == 0 || (together <= MAX_BATCH && is_alike(rows) && is_alike(batch.len())) {
                rows = together;
                chosen.push((input, batch));
            }
        }
        chosen
    }

    fn encode_tiles(&mut self, image: &Image, cancel: &CancelToken) -> Result<Vec<Arc<TileEmbeddings>>, DecodeError> {
        let (Some(projector), Some(buffers)) = (&self.model.projector, &mut self.buffers) else {
            return Err(DecodeError::NoVision);
        };
        let mut encoding = match self.paused_image.take().filter(|paused| paused.hash == image.hash()) {
            Some(paused) => paused,
            None => {
                let pixels = promptd_image::decode(image, self.decoding_bytes)?;
                let tiles = projector.preprocessor().lay_out(Size::of(&pixels)).cut(pixels);
                Encoding { hash: image.hash(), tiles, done: Vec::new(), progress: TileProgress::default() }
            }
        };
        let cancels = [cancel];
        while let Some(tile) = encoding.tiles.get(encoding.done.len()) {
            let linear = &mut self.space.linear;
            let embedded = (self.pool.lease_shared(&cancels))
                .and_then(|lease| projector.encode(tile, lease, cancel, linear, buffers, &mut encoding.progress));
            match embedded {
                Err(Cancelled) if cancel.is_cancelled() => return Err(DecodeError::Cancelled),
                _ if !self.model.files.iter().all(Bytes::is_intact) => return Err(DecodeError::FileChanged),
                Ok(embedded) if all_finite(&embedded.values) => encoding.done.push(Arc::new(embedded)),
                Ok(_) => return Err(DecodeError::NotFinite),
                Err(Cancelled) => {
                    self.paused_image = Some(encoding);
                    return Err(DecodeError::Paused);
                }
            }
        }
        Ok(encoding.done)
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
        let mut inputs = [Progress::new(input, self.limits())];
        self.run_passes(&mut inputs);
        let [input] = inputs;
        input.into_outcome()
    }

    fn forward(&mut self, inputs: &mut [SequenceInput<'_>]) -> Vec<Result<(), DecodeError>> {
        let mut inputs = Vec::from_iter(inputs.iter_mut().map(|input| Progress::new(input, self.limits())));
        self.run_passes(&mut inputs);
        inputs.into_iter().map(Progress::into_outcome).collect()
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

impl From<Cancelled> for DecodeError {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}
