//! An Axera model that is loaded and has passed its self-test.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use promptd_engine::ChatModel;
use promptd_kernels::Pool;
use promptd_model::{DecodeError, Decoder, Limits};
use promptd_util::CancelToken;

use crate::decoder::{AxeraDecoder, Fault, FaultLatch};
use crate::device::Settings;
use crate::folder::Folder;
use crate::self_test::{self, SelfTestError};
use crate::{ModelSettings, Npu, Site};

/// All that it takes to load one model, as often as need be.
pub struct LoadSpec {
    pub(crate) path: PathBuf,
    context: Option<usize>,
    settings: Settings,
    pool: Arc<Pool>,
}

/// Why a model is not on its NPU.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Unavailable {
    pub reason: String,
    /// The fault is in the model's files, so no other attempt is made.
    pub is_final: bool,
}

pub struct VerifiedModel {
    pub chat: ChatModel,
    pub fault_latch: FaultLatch,
    compiled: Limits,
    chunk: usize,
}

impl LoadSpec {
    pub fn new(model: &ModelSettings, npu: Npu, site: &Site, pool: &Arc<Pool>) -> Self {
        Self {
            path: model.path.clone(),
            context: model.context,
            settings: Settings::new(npu, site),
            pool: pool.clone(),
        }
    }

    /// Each load will wait this long for the NPU's last owner to let go.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { settings: Settings { patience, ..self.settings }, ..self }
    }

    pub fn npu(&self) -> Npu {
        self.settings.device
    }

    /// Skips the self-test, so that a model which fails it can be examined.
    pub fn unverified_decoder(&self, cancel: &CancelToken) -> Result<Box<dyn Decoder>, String> {
        let decoder = self.folder().and_then(|folder| self.decoder(&folder, cancel));
        Ok(Box::new(decoder.map_err(|unavailable| unavailable.reason)?))
    }

    fn refused(&self, cause: impl std::fmt::Display) -> Unavailable {
        Unavailable { reason: format!("{}: {cause}", self.path.display()), is_final: true }
    }

    pub(crate) fn lost(&self, cause: impl std::fmt::Display) -> Unavailable {
        Unavailable { reason: format!("{}: {cause}", self.settings.device), is_final: false }
    }

    fn folder(&self) -> Result<Folder, Unavailable> {
        Folder::open(&self.path).map_err(|error| self.refused(error))
    }

    fn decoder(&self, folder: &Folder, cancel: &CancelToken) -> Result<AxeraDecoder, Unavailable> {
        AxeraDecoder::load(&self.settings, folder, self.context, &self.pool, cancel)
            .map_err(|error| if error.is_in_the_build() { self.refused(error) } else { self.lost(error) })
    }

    /// Loads the model and runs its self-test. `waker` gets a message if the helper ends.
    pub(crate) fn verify(&self, waker: Sender<()>, cancel: &CancelToken) -> Result<VerifiedModel, Unavailable> {
        let folder = self.folder()?;
        // This takes a moment, and the graphs a minute.
        let (tokenizer, template) = folder.tokenizer().map_err(|error| self.refused(error))?;
        let decoder = self.decoder(&folder, cancel)?;

        let fault_latch = decoder.fault_latch();
        let compiled_shapes = decoder.compiled_shapes().clone();
        let compiled =
            Limits { context: compiled_shapes.context(), prompt: compiled_shapes.prompt(), ..decoder.limits() };
        let latch = fault_latch.clone();
        decoder.on_exit(move |error| {
            latch.get_or_init(|| Fault { cause: error.to_string(), is_corrupt: false });
            // Nobody listens once the model is being unloaded.
            let _ = waker.send(());
        });
        let chat =
            ChatModel::new(tokenizer, Some(&template), Box::new(decoder)).map_err(|error| self.refused(error))?;
        let mut verified = VerifiedModel { chat, fault_latch, compiled, chunk: compiled_shapes.chunk };
        verified.test(cancel).map_err(|failure| self.lost(failure))?;
        Ok(verified)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the load test failed, as {0}")]
pub struct TestFailure(SelfTestError);

impl TestFailure {
    pub fn is_cancelled(&self) -> bool {
        self.0 == SelfTestError::Decode(DecodeError::Cancelled)
    }
}

impl VerifiedModel {
    pub fn test(&mut self, cancel: &CancelToken) -> Result<(), TestFailure> {
        self_test::run(&mut self.chat, self.compiled, self.chunk, cancel).map_err(TestFailure)
    }

    /// Spares the test, which takes seconds and the cached prompt, if a quick look finds nothing wrong.
    pub fn test_if_suspect(&mut self, cancel: &CancelToken) -> Result<(), TestFailure> {
        let agrees = self_test::last_step_agrees(&mut self.chat, self.compiled, cancel)
            .map_err(|error| TestFailure(error.into()))?;
        if agrees { Ok(()) } else { self.test(cancel) }
    }
}
