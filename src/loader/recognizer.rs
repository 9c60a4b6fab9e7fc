//! A speech recogniser as a model of the daemon.

use std::sync::Arc;

use promptd_audio::decoding_bytes;
use promptd_board::Demand;
use promptd_engine::{Engine, Stateless, StatelessEngine};
use promptd_gguf::Gguf;
use promptd_kernels::Pool;
use promptd_model::DeviceUsage;
use promptd_model::linear::Catalogue;
use promptd_recognizer::{Hints, LoadError, Model, Recognizer, SAMPLE_RATE, TranscribeError, is_recognizer};
use promptd_util::CancelToken;

use super::allotment::Started;
use super::opened::FixedModel;
use super::rknpu::Seat;
use super::{Files, ModelInfo};
use crate::api::{Error, ErrorKind, FinishReason, Output, Segment, Task, Transcript, Transcription};
use crate::config;

pub struct RecognizerModel {
    config: config::Model,
    gguf: Gguf,
    model: Model,
}

/// `None` if it is no recogniser. One that is damaged has none.
pub fn languages(gguf: &Gguf) -> Option<Vec<String>> {
    is_recognizer(gguf).then(|| Model::load(gguf).map(|model| model.languages().codes().to_vec()).unwrap_or_default())
}

impl RecognizerModel {
    pub fn open(config: &config::Model, gguf: Gguf) -> Result<Self, LoadError> {
        Ok(Self { config: config.clone(), model: Model::load(&gguf)?, gguf })
    }
}

impl FixedModel for RecognizerModel {
    fn config(&self) -> &config::Model {
        &self.config
    }

    fn demand(&self) -> Demand<'_> {
        let file = self.gguf.path().canonicalize().unwrap_or_else(|_| self.config.path.clone());
        Demand::fixed(file, self.model.weight_bytes(), self.model.working_bytes() + decoding_bytes(SAMPLE_RATE))
    }

    fn info(&self) -> ModelInfo {
        ModelInfo::of_gguf(&self.gguf)
    }

    fn files(&self) -> Files {
        Files { paths: vec![self.config.path.clone()], maps: self.gguf.files().to_vec() }
    }

    fn catalogue(&self) -> Option<&Catalogue> {
        Some(self.model.catalogue())
    }

    fn load(
        self: Box<Self>,
        pool: &Arc<Pool>,
        rknpu: Option<Seat>,
        cancel: &CancelToken,
    ) -> Result<Started<Box<dyn Engine>>, String> {
        let mut recognizer = self.model.start(pool.clone());
        let monitor = rknpu.map(|seat| seat.take(pool, |backend| recognizer.use_backend(backend)));
        recognizer.warm(cancel).map_err(|error| error.to_string())?;
        Ok((Box::new(StatelessEngine(Listening(recognizer))), monitor))
    }

    /// Opening has checked every tensor, and Whisper's warm-up encodes a whole window of 30 s.
    fn dry_run(self: Box<Self>, _: &Arc<Pool>) -> Result<(), String> {
        Ok(())
    }
}

struct Listening(Recognizer);

impl Stateless for Listening {
    fn perform(&mut self, task: &Task, cancel: &CancelToken) -> Result<(Output, DeviceUsage), Error> {
        let Task::Transcription(Transcription { recording, language, prompt }) = task else {
            return Err(Error::fault());
        };
        let samples = recording.decode(SAMPLE_RATE, cancel)?;
        let hints = Hints { language: language.as_deref(), prompt: prompt.as_deref() };
        let heard = self.0.transcribe(&samples, hints, cancel).map_err(|error| {
            let kind = match error {
                TranscribeError::UnknownLanguage { .. } => ErrorKind::Unsupported,
                TranscribeError::FileChanged => ErrorKind::Unavailable,
                TranscribeError::Cancelled | TranscribeError::NotFinite => ErrorKind::Internal,
            };
            Error::new(kind, format!("The audio was not transcribed, because {error}."))
        })?;
        let segments = heard.segments.into_iter().map(|it| Segment { start: it.start, end: it.end, text: it.text });
        let transcript = Transcript {
            text: heard.text,
            finish_reason: FinishReason::Stop,
            audio_ms: samples.len() as u64 * 1000 / u64::from(SAMPLE_RATE),
            language: heard.language,
            segments: segments.collect(),
        };
        Ok((Output::Transcript(transcript), heard.usage))
    }
}
