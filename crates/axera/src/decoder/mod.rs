//! The decoder for Axera's compiled graphs. The host looks up embeddings, and the helper does the rest, with chunked
//! prefill.

mod inputs;
mod kv;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, OnceLock};

use half::bf16;
use half::slice::HalfFloatSliceExt;
use promptd_kernels::Pool;
use promptd_kernels::vector::all_finite;
use promptd_model::{DecodeError, Decoder, KvState, Limits, LogitsRequest, SequenceInput};
use promptd_npu::HelperError;
use promptd_util::{CancelToken, lock};

use self::inputs::Inputs;
use self::kv::{DeviceState, KvHandle};
use crate::device::{CompiledShapes, Error, Resident, Settings};
use crate::folder::Folder;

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
    name: Arc<str>,
    /// The configured context, which can only shorten the compiled one.
    cap: usize,
    fault_latch: FaultLatch,
}

impl AxeraDecoder {
    pub fn load(
        settings: &Settings,
        folder: &Folder,
        context: Option<usize>,
        pool: &Arc<Pool>,
        cancel: &CancelToken,
    ) -> Result<Self, Error> {
        let resident = Resident::load(settings, folder, cancel)?;
        let fault_latch = FaultLatch::default();
        Ok(Self {
            inputs: Inputs::new(folder, pool),
            compiled_shapes: resident.compiled_shapes.clone(),
            vocabulary: resident.layout.sizes.vocabulary,
            name: settings.device.to_string().into(),
            cap: context.unwrap_or(usize::MAX),
            device: Arc::new(Mutex::new(DeviceState::new(resident, fault_latch.clone()))),
            fault_latch,
        })
    }

    pub fn compiled_shapes(&self) -> &CompiledShapes {
        &self.compiled_shapes
    }

    /// Calls `listener` if the helper ends.
    pub fn on_exit(&self, listener: impl FnOnce(HelperError) + Send + 'static) {
        lock(&self.device).resident.session.on_exit(listener);
    }

    pub fn fault_latch(&self) -> FaultLatch {
        self.fault_latch.clone()
    }
}

/// Runs one chunk, and appends the logits of its last `rows` tokens.
fn forward_chunk(
    device: &mut DeviceState,
    tokens: usize,
    rows: usize,
    logits: &mut Vec<f32>,
    cancel: &CancelToken,
) -> Result<(), DecodeError> {
    match device.resident.forward(tokens, rows, cancel) {
        Ok(()) => device.n_past += tokens,
        Err(Error::Cancelled) => return Err(DecodeError::Cancelled),
        Err(error) => return Err(device.fail(error, false)),
    }
    let layout = device.resident.layout;
    let start = logits.len();
    let computed: &[bf16] =
        bytemuck::cast_slice(device.resident.area(layout.logits(0).start..layout.logits(rows).start));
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
        device.claim(input.state.kv.downcast());
        let mut tokens = input.batch.ids();
        let vocabulary = self.vocabulary;
        let needed = device.n_past + tokens.len();
        let context = self.compiled_shapes.context();
        if let Some(fault) = self.fault_latch.get() {
            return Err(DecodeError::Device(fault.cause.clone()));
        } else if needed > context {
            return Err(DecodeError::ContextFull { needed, context });
        } else if let Some(&token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(DecodeError::UnknownToken { token, vocabulary });
        }
        input.state.logits.clear();
        while !tokens.is_empty() {
            let chunk;
            (chunk, tokens) = tokens.split_at(self.compiled_shapes.next_chunk(device.n_past, tokens.len()));
            let rows = match input.logits {
                LogitsRequest::None => 0,
                LogitsRequest::Last | LogitsRequest::Among(_) => usize::from(tokens.is_empty()),
                LogitsRequest::All => chunk.len(),
            };
            self.inputs.write(chunk, &mut device.resident, input.cancel)?;
            if !self.inputs.is_intact() {
                return Err(device.fail(DecodeError::FileChanged, false));
            }
            input.state.usage.npu = Some(self.name.clone());
            forward_chunk(device, chunk.len(), rows, &mut input.state.logits, input.cancel)?;
        }
        Ok(())
    }

    fn forward(&mut self, inputs: &mut [SequenceInput<'_>]) -> Vec<Result<(), DecodeError>> {
        assert!(inputs.len() <= 1, "a second sequence would lose the slots that its batch counts on");
        inputs.iter_mut().map(|input| self.forward_one(input)).collect()
    }
}
