//! An Axera model that is loaded and has passed its load test.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use crate::api::Control;
use crate::chat::{Chat, Disproof};
use crate::config;
use crate::cpu::Pool;
use crate::decoder::axera::{AxeraDecoder, Fault, Witness};
use crate::decoder::{DecodeError, Decoder, Limits};
use crate::format::axera::Folder;
use crate::npu::axera::Settings;

/// All that it takes to load one model, as often as need be.
pub struct Recipe {
    pub path: PathBuf,
    pub context: Option<usize>,
    pub settings: Settings,
    pub pool: Arc<Pool>,
}

/// Why a model is not on its NPU.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Absence {
    pub reason: String,
    /// The fault is in the model's files, so no other attempt is made.
    pub is_final: bool,
}

pub struct Proven {
    pub chat: Chat,
    pub witness: Witness,
    compiled: Limits,
    chunk: usize,
}

impl Recipe {
    pub fn new(model: &config::Model, settings: Settings, pool: &Arc<Pool>) -> Self {
        Self { path: model.path.clone(), context: model.context, settings, pool: pool.clone() }
    }

    fn refused(&self, cause: impl std::fmt::Display) -> Absence {
        Absence { reason: format!("{}: {cause}", self.path.display()), is_final: true }
    }

    pub fn lost(&self, cause: impl std::fmt::Display) -> Absence {
        Absence { reason: format!("{}: {cause}", self.settings.device), is_final: false }
    }

    pub fn folder(&self) -> Result<Folder, Absence> {
        Folder::open(&self.path).map_err(|error| self.refused(error))
    }

    /// The decoder alone, which has proved nothing yet.
    pub fn decoder(&self, folder: &Folder, control: &Control) -> Result<AxeraDecoder, Absence> {
        AxeraDecoder::load(&self.settings, folder, self.context, &self.pool, control)
            .map_err(|error| if error.is_in_the_build() { self.refused(error) } else { self.lost(error) })
    }

    /// `bell` is rung if the helper ends.
    pub fn prove(&self, bell: Sender<()>, control: &Control) -> Result<Proven, Absence> {
        let folder = self.folder()?;
        // This takes a moment, and the graphs a minute.
        let (tokenizer, template) = folder.tokenizer().map_err(|error| self.refused(error))?;
        let mut decoder = self.decoder(&folder, control)?;

        let (witness, ladder) = (decoder.witness(), decoder.ladder().clone());
        let compiled = Limits { context: ladder.context(), prompt: ladder.prompt(), ..decoder.limits() };
        let told = witness.clone();
        decoder.session().on_exit(move |error| {
            told.get_or_init(|| Fault { cause: error.to_string(), is_corrupt: false });
            // Nobody listens once the model is being unloaded.
            let _ = bell.send(());
        });
        let chat = Chat::new(tokenizer, Some(&template), Box::new(decoder)).map_err(|error| self.refused(error))?;
        let mut proven = Proven { chat, witness, compiled, chunk: ladder.chunk };
        proven.test(control).map_err(|failure| self.lost(failure))?;
        Ok(proven)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the load test failed, as {0}")]
pub struct TestFailure(Disproof);

impl TestFailure {
    pub fn is_cancelled(&self) -> bool {
        self.0 == Disproof::Decode(DecodeError::Cancelled)
    }
}

impl Proven {
    pub fn test(&mut self, control: &Control) -> Result<(), TestFailure> {
        self.chat.prove(self.compiled, self.chunk, control).map_err(TestFailure)
    }

    /// Spares the test, which takes seconds and the cached prompt, if a quick look finds nothing wrong.
    pub fn test_if_suspect(&mut self, control: &Control) -> Result<(), TestFailure> {
        let agrees = self.chat.last_step_agrees(self.compiled, control).map_err(|error| TestFailure(error.into()))?;
        if agrees { Ok(()) } else { self.test(control) }
    }
}
