//! An Axera model that is loaded and has passed its self-test.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use promptd_engine::{ChatModel, EmbeddingModel, Engine, TextPreprocessor};
use promptd_kernels::Pool;
use promptd_model::{DecodeError, Decoder, Limits};
use promptd_util::CancelToken;
use tracing::warn;

use crate::decoder::{AxeraDecoder, Fault, FaultLatch};
use crate::device::{CompiledShapes, Settings, Way};
use crate::embedder::AxeraEmbedder;
use crate::folder::Folder;
use crate::self_test::{self, SelfTestError};
use crate::{ModelSettings, Npus, Site};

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
    pub kind: Absence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// The first attempt has not ended.
    Loading,
    /// The fault is in the model's files, so no other attempt is made.
    Refused,
    /// Any other fault of the NPU.
    Lost,
}

enum Model {
    Chat(Box<ChatModel>),
    Embedding(Box<EmbeddingModel<AxeraEmbedder>>),
}

pub struct VerifiedModel {
    model: Model,
    pub limits: Limits,
    pub fault_latch: FaultLatch,
    /// What it does without, and why. Empty if it runs as configured.
    pub remark: String,
    pub way: Way,
    shapes: CompiledShapes,
}

impl LoadSpec {
    pub fn new(model: &ModelSettings, npus: Npus, site: &Site, pool: &Arc<Pool>) -> Self {
        Self {
            path: model.path.clone(),
            context: model.context,
            settings: Settings { wants_vision: model.wants_vision, ..Settings::new(npus, site) },
            pool: pool.clone(),
        }
    }

    /// Each load will wait this long for the NPU's last owner to let go.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { settings: Settings { patience, ..self.settings }, ..self }
    }

    pub fn npus(&self) -> Npus {
        self.settings.device
    }

    /// Skips the self-test, so that a model which fails it can be examined.
    pub fn unverified_decoder(&self, cancel: &CancelToken) -> Result<Box<dyn Decoder>, String> {
        let decoder = self.folder().and_then(|folder| self.decoder(&folder, self.settings.way(), cancel));
        Ok(Box::new(decoder.map_err(|unavailable| unavailable.reason)?))
    }

    fn refused(&self, cause: impl Display) -> Unavailable {
        Unavailable { reason: format!("{}: {cause}", self.path.display()), kind: Absence::Refused }
    }

    pub(crate) fn absent(&self, kind: Absence, cause: impl Display) -> Unavailable {
        Unavailable { reason: format!("{}: {cause}", self.settings.device), kind }
    }

    /// How it stands until the first attempt has ended.
    pub fn loading(&self) -> Unavailable {
        self.absent(Absence::Loading, "the model is still loading")
    }

    fn folder(&self) -> Result<Folder, Unavailable> {
        Folder::open(&self.path).map_err(|error| self.refused(error))
    }

    fn decoder(&self, folder: &Folder, way: Way, cancel: &CancelToken) -> Result<AxeraDecoder, Unavailable> {
        AxeraDecoder::load(&self.settings, folder, way, self.context, &self.pool, cancel).map_err(|error| {
            if error.is_in_the_build() { self.refused(error) } else { self.absent(Absence::Lost, error) }
        })
    }

    /// Loads the model and runs its self-test. `waker` gets a message if a helper ends.
    ///
    /// `setback` is what has gone wrong with shortcuts, if anything has. The plain way is used while there is one. It is
    /// forgotten if that fails the test too, since the shortcuts were then not to blame.
    pub(crate) fn verify(
        &self,
        setback: &mut Option<String>,
        waker: &Sender<()>,
        cancel: &CancelToken,
    ) -> Result<VerifiedModel, Unavailable> {
        if self.settings.way() == Way::Shortcuts && setback.is_none() {
            let mut model = self.load(Way::Shortcuts, waker, cancel)?;
            match model.test_at_load(cancel) {
                Ok(()) => return Ok(model),
                Err(failure) if failure.is_cancelled() => return Err(self.absent(Absence::Lost, failure)),
                Err(failure) => {
                    warn!("{}: {failure}; loading the model again, without shortcuts", self.settings.device);
                    *setback = Some(failure.to_string());
                }
            }
        }
        let mut model = self.load(Way::Plain, waker, cancel)?;
        if let Err(failure) = model.test_at_load(cancel) {
            let also = if setback.take().is_some() { ", also in the vendor's plain way" } else { "" };
            return Err(self.absent(Absence::Lost, format_args!("{failure}{also}")));
        }
        if let Some(setback) = setback {
            model.add_remark(
                self.npus(),
                format_args!("it runs in the vendor's plain way, since with shortcuts {setback}"),
            );
        }
        Ok(model)
    }

    fn load(&self, way: Way, waker: &Sender<()>, cancel: &CancelToken) -> Result<VerifiedModel, Unavailable> {
        let folder = self.folder()?;
        // This takes a moment, and the graphs a minute.
        let (tokenizer, template) = folder.tokenizer().map_err(|error| self.refused(error))?;
        let decoder = self.decoder(&folder, way, cancel)?;
        folder.check_vocabulary(&tokenizer, decoder.limits().vocabulary).map_err(|error| self.refused(error))?;

        let fault_latch = decoder.fault_latch();
        let shapes = decoder.compiled_shapes().clone();
        let no_vision = decoder.why_no_vision();
        let (latch, waker) = (fault_latch.clone(), waker.clone());
        decoder.on_exit(move |error| {
            latch.get_or_init(|| Fault { cause: error.to_string(), is_corrupt: false });
            // Nobody listens once the model is being unloaded.
            let _ = waker.send(());
        });
        let limits = decoder.limits();
        let model = if folder.embeds() {
            let preprocessor = TextPreprocessor::Decoder { tokenizer: tokenizer.into(), pair_template: None };
            Model::Embedding(EmbeddingModel::new(preprocessor, AxeraEmbedder::new(decoder)).into())
        } else {
            let chat = ChatModel::new(tokenizer, Some(&template), Box::new(decoder));
            Model::Chat(chat.map_err(|error| self.refused(error))?.into())
        };
        let mut model = VerifiedModel { model, limits, fault_latch, remark: String::new(), way, shapes };
        if let Some(cause) = no_vision {
            model.add_remark(self.npus(), format_args!("it takes no pictures: {cause}"));
        }
        Ok(model)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the load test failed, as {0}")]
pub struct TestFailure(#[from] SelfTestError);

impl TestFailure {
    pub fn is_cancelled(&self) -> bool {
        self.0 == SelfTestError::Decode(DecodeError::Cancelled)
    }
}

impl VerifiedModel {
    pub fn engine(&mut self) -> &mut dyn Engine {
        match &mut self.model {
            Model::Chat(chat) => &mut **chat,
            Model::Embedding(embedding) => &mut **embedding,
        }
    }

    fn add_remark(&mut self, npus: Npus, remark: impl Display) {
        self.remark = match self.remark.as_str() {
            "" => format!("{npus}: {remark}"),
            earlier => format!("{earlier}; {remark}"),
        };
    }

    fn test_at_load(&mut self, cancel: &CancelToken) -> Result<(), TestFailure> {
        self.test(cancel)?;
        let Model::Chat(chat) = &mut self.model else { return Ok(()) };
        Ok(self_test::every_group(chat, &self.shapes, cancel)?)
    }

    pub fn test(&mut self, cancel: &CancelToken) -> Result<(), TestFailure> {
        Ok(match &mut self.model {
            Model::Chat(chat) => self_test::known_answer(chat, &self.shapes, cancel),
            Model::Embedding(embedding) => self_test::embeddings(&mut embedding.encoder, &self.shapes, cancel),
        }?)
    }

    /// Spares the test, which takes seconds and the cached prompts, if a quick look finds nothing wrong.
    pub fn test_if_suspect(&mut self, cancel: &CancelToken) -> Result<(), TestFailure> {
        let Model::Chat(chat) = &mut self.model else { return Ok(()) };
        match self_test::last_step_agrees(chat, &self.shapes, cancel) {
            Ok(true) => Ok(()),
            // The look would have to go back into an image, whose ids are no tokens.
            Ok(false) | Err(DecodeError::UnknownToken { .. }) => self.test(cancel),
            Err(error) => Err(TestFailure(error.into())),
        }
    }
}
