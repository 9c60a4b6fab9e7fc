//! The decoder for Axera's compiled graphs. The host looks up embeddings, and the helper does the rest, with chunked
//! prefill.

mod inputs;
mod kv;
mod positions;
#[cfg(test)]
mod tests;
mod vision;

use std::sync::{Arc, Mutex, OnceLock};

use half::bf16;
use half::slice::HalfFloatSliceExt;
use promptd_image::{Image, ImagePreprocessor};
use promptd_kernels::Pool;
use promptd_kernels::vector::all_finite;
use promptd_model::{
    Batch, DecodeError, Decoder, DeviceUsage, KvState, Limits, LogitsRequest, SequenceInput, Tile, TileEmbeddings,
};
use promptd_npu::HelperError;
use promptd_util::{CancelToken, lock};

use self::inputs::{Inputs, Rows};
use self::kv::{Cache, DeviceState, KvHandle};
use crate::device::{Chunk, CompiledShapes, Error, Resident, Settings, Way};
use crate::folder::{Folder, Geometry};

/// Why a decoder is of no more use. Its caches may be in any state, so the model has to be loaded again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub cause: String,
    /// The NPU computed wrongly and did not say so. What it gave before may have been wrong too.
    pub is_corrupt: bool,
}

/// Tells a decoder's first fault to whoever is behind the layers that only see its errors.
pub type FaultLatch = Arc<OnceLock<Fault>>;

pub struct AxeraDecoder {
    device: Arc<Mutex<DeviceState>>,
    inputs: Inputs,
    compiled_shapes: CompiledShapes,
    vocabulary: usize,
    geometry: Option<Geometry>,
    name: Arc<str>,
    /// The configured context, which can only shorten the compiled one.
    cap: usize,
    fault_latch: FaultLatch,
}

impl AxeraDecoder {
    pub fn load(
        settings: &Settings,
        folder: &Folder,
        way: Way,
        context: Option<usize>,
        pool: &Arc<Pool>,
        cancel: &CancelToken,
    ) -> Result<Self, Error> {
        let resident = Resident::load(settings, folder, way, cancel)?;
        let fault_latch = FaultLatch::default();
        Ok(Self {
            inputs: Inputs::new(folder, resident.layout.sizes.hidden, pool),
            compiled_shapes: resident.compiled_shapes.clone(),
            vocabulary: resident.layout.sizes.vocabulary,
            geometry: resident.vision.clone().and_then(Result::ok),
            name: settings.device.to_string().into(),
            cap: context.unwrap_or(usize::MAX),
            device: Arc::new(Mutex::new(DeviceState::new(resident, fault_latch.clone()))),
            fault_latch,
        })
    }

    pub fn compiled_shapes(&self) -> &CompiledShapes {
        &self.compiled_shapes
    }

    pub fn hidden(&self) -> usize {
        lock(&self.device).resident.layout.sizes.hidden
    }

    /// Why it does without the folder's encoder, if it does.
    pub fn why_no_vision(&self) -> Option<String> {
        lock(&self.device).resident.vision.clone()?.err()
    }

    /// Calls `listener` for each helper that ends.
    pub fn on_exit(&self, listener: impl FnOnce(HelperError) + Clone + Send + 'static) {
        lock(&self.device).resident.stages.iter().for_each(|stage| stage.on_exit(listener.clone()));
    }

    pub fn fault_latch(&self) -> FaultLatch {
        self.fault_latch.clone()
    }

    fn check_health(&self) -> Result<(), DecodeError> {
        self.fault_latch.get().map_or(Ok(()), |fault| Err(DecodeError::Device(fault.cause.clone())))
    }

    /// Whether `tokens` can follow `n_past` others.
    fn check_batch(&self, n_past: usize, tokens: &[u32], tiles: &[Tile]) -> Result<(), DecodeError> {
        let needed = n_past + tokens.len();
        let context = self.compiled_shapes.context();
        let vocabulary = self.vocabulary;
        let is_unknown =
            |&(slot, &token): &(usize, &u32)| token as usize >= vocabulary && Tile::row(tiles, slot, 0).is_none();
        if needed > context {
            Err(DecodeError::ContextFull { needed, context })
        } else if let Some((_, &token)) = (n_past..).zip(tokens).find(is_unknown) {
            Err(DecodeError::UnknownToken { token, vocabulary })
        } else if !tiles.is_empty() && self.geometry.is_none() {
            Err(DecodeError::NoVision)
        } else {
            Ok(())
        }
    }
}

/// Runs one chunk, and appends the logits that it asks for.
fn forward_chunk(
    device: &mut DeviceState,
    chunk: Chunk,
    logits: &mut Vec<f32>,
    cancel: &CancelToken,
) -> Result<(), DecodeError> {
    match device.resident.forward(chunk, cancel) {
        Ok(()) => device.caches[chunk.cache].n_past += chunk.tokens,
        Err(Error::Cancelled) => return Err(DecodeError::Cancelled),
        Err(error) => return Err(device.fail(error, false)),
    }
    let layout = device.resident.layout;
    let start = logits.len();
    let computed: &[bf16] =
        bytemuck::cast_slice(device.resident.area(layout.logits(0).start..layout.logits(chunk.logits).start));
    logits.resize(start + computed.len(), 0.0);
    computed.convert_to_f32_slice(&mut logits[start..]);
    match all_finite(&logits[start..]) {
        true => Ok(()),
        false => Err(device.fail("the NPU computed a value that is not a number", true)),
    }
}

impl Decoder for AxeraDecoder {
    fn limits(&self) -> Limits {
        Limits {
            context: self.compiled_shapes.context().min(self.cap),
            prompt: self.compiled_shapes.prompt().min(self.cap),
            vocabulary: self.vocabulary,
        }
    }

    fn new_kv_state(&self) -> Box<dyn KvState> {
        Box::new(KvHandle::new(&self.device))
    }

    /// Past the longest prompt it goes on a token at a time, up to the compiled context, which the self-test may need.
    fn forward_one(&mut self, input: &mut SequenceInput<'_>) -> Result<(), DecodeError> {
        let device = &mut *lock(&self.device);
        let cache = device.claim(input.state.kv.downcast());
        let (mut tokens, tiles) = match input.batch {
            Batch::Tokens(tokens) => (tokens, &[][..]),
            Batch::Mixed(tokens, tiles) => (tokens, tiles),
        };
        self.check_health()?;
        let Cache { n_past, positions, .. } = &mut device.caches[cache];
        self.check_batch(*n_past, tokens, tiles)?;
        let grid = self.geometry.map(|geometry| geometry.grid).filter(|_| self.compiled_shapes.has_mrope);
        positions.extend(*n_past, tiles.iter().filter_map(|tile| Some((tile.slot, grid?))));

        input.state.logits.clear();
        let first = device.caches[cache].n_past;
        while !tokens.is_empty() {
            let n_past = device.caches[cache].n_past;
            let divides_tile = tiles.iter().any(|tile| tile.slot < n_past && n_past < tile.slots().end);
            if !divides_tile && input.cancel.should_pause(n_past > first) {
                return Err(DecodeError::Paused);
            }
            let ids;
            (ids, tokens) = tokens.split_at(self.compiled_shapes.next_chunk(n_past, tokens.len()));
            let logits = match input.logits {
                LogitsRequest::None => 0,
                LogitsRequest::Last | LogitsRequest::Among(_) => usize::from(tokens.is_empty()),
                LogitsRequest::All => ids.len(),
            };
            // A decode group takes one position, and an image's token has three.
            let has_image = (n_past..n_past + ids.len()).any(|slot| Tile::row(tiles, slot, 0).is_some());
            if has_image && !self.compiled_shapes.can_prefill(n_past) {
                return Err(DecodeError::ContextFull { needed: n_past + ids.len() + tokens.len(), context: n_past });
            }
            let rows = Rows { n_past, ids, tiles, positions: &device.caches[cache].positions };
            self.inputs.write(&rows, &mut device.resident, input.cancel)?;
            if !self.inputs.is_intact() {
                return Err(device.fail(DecodeError::FileChanged, false));
            }
            input.state.usage.npu = Some(self.name.clone());
            let chunk = Chunk { cache, tokens: ids.len(), logits, is_prefill: has_image || ids.len() > 1, has_image };
            forward_chunk(device, chunk, &mut input.state.logits, input.cancel)?;
        }
        Ok(())
    }

    /// Sequences that have a cache go first. Another might take theirs, with the slots that their batches count on.
    fn forward(&mut self, inputs: &mut [SequenceInput<'_>]) -> Vec<Result<(), DecodeError>> {
        let mut order = Vec::from_iter(0..inputs.len());
        order.sort_by_cached_key(|&index| inputs[index].state.kv.n_past() == 0);
        let mut results = Vec::from_iter(inputs.iter().map(|_| Ok(())));
        for index in order {
            results[index] = self.forward_one(&mut inputs[index]);
        }
        results
    }

    fn preprocessor(&self) -> Option<ImagePreprocessor> {
        self.geometry.map(vision::preprocessor)
    }

    fn encode(
        &mut self,
        image: &Image,
        usage: &mut DeviceUsage,
        cancel: &CancelToken,
    ) -> Result<Vec<Arc<TileEmbeddings>>, DecodeError> {
        let geometry = self.geometry.ok_or(DecodeError::NoVision)?;
        self.check_health()?;
        usage.npu = Some(self.name.clone());
        Ok(vec![vision::encode(&mut lock(&self.device), geometry, image, cancel)?])
    }
}
