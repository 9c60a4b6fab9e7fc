//! A Piper voice as a model of the daemon.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use promptd_audio::{resample, to_pcm};
use promptd_board::Demand;
use promptd_engine::{Engine, Stateless, StatelessEngine};
use promptd_kernels::Pool;
use promptd_model::DeviceUsage;
use promptd_util::CancelToken;
use promptd_util::suggest::quoted;
use promptd_voice::{Delivery, LoadError, SpeakError, Voice, VoiceFile};

use super::allotment::Started;
use super::opened::FixedModel;
use super::rknpu::Seat;
use super::{Abilities, Files, ModelInfo};
use crate::api::{Error, ErrorKind, FinishReason, Output, Sound, Speech, Style, Task, Utterance};
use crate::config;

/// A refusal names no more.
const LISTED_SPEAKERS: usize = 16;

pub struct VoiceModel {
    config: config::Model,
    file: VoiceFile,
}

impl VoiceModel {
    pub fn open(config: &config::Model, path: &Path) -> Result<Self, LoadError> {
        Ok(Self { config: config.clone(), file: VoiceFile::open(path)? })
    }
}

impl FixedModel for VoiceModel {
    fn config(&self) -> &config::Model {
        &self.config
    }

    fn demand(&self) -> Demand<'_> {
        // Its weights are a copy, which no other model of the same file shares.
        let own = PathBuf::from(&self.config.name);
        Demand::fixed(own, self.file.weight_bytes(), self.file.working_bytes())
    }

    fn info(&self) -> ModelInfo {
        let abilities = Abilities::of_voice(&self.file.config);
        ModelInfo { format: "onnx", architecture: "vits".into(), abilities, ..ModelInfo::default() }
    }

    fn files(&self) -> Files {
        Files { paths: vec![self.config.path.clone()], maps: Vec::new() }
    }

    fn lack(&self) -> Option<(String, &'static str)> {
        Some((self.file.config.check_phonemizer().err()?.to_string(), "sudo apt install espeak-ng"))
    }

    fn load(
        self: Box<Self>,
        pool: &Arc<Pool>,
        _: Option<Seat>,
        cancel: &CancelToken,
    ) -> Result<Started<Box<dyn Engine>>, String> {
        let voice = Voice::load(self.file, pool, cancel).map_err(|error| error.to_string())?;
        Ok((Box::new(StatelessEngine(Speaking { name: self.config.name, voice })), None))
    }

    fn dry_run(self: Box<Self>, pool: &Arc<Pool>) -> Result<(), String> {
        Voice::check(&self.file, pool).map_err(|error| error.to_string())
    }
}

struct Speaking {
    name: String,
    voice: Voice,
}

impl Speaking {
    fn delivery(&self, style: &Style) -> Result<Delivery, Error> {
        let usual = self.voice.config().usual_delivery();
        let speaker = match &style.speaker {
            Some(name) => self.voice.config().speaker(name).ok_or_else(|| self.unknown_speaker(name))?,
            None => usual.speaker,
        };
        Ok(Delivery { speaker, speed: style.speed.unwrap_or(usual.speed) })
    }

    fn unknown_speaker(&self, wanted: &str) -> Error {
        let speakers = self.voice.config().speakers();
        let advice = match speakers.len() {
            0 => "it has only one, with no name".to_owned(),
            count => format!("use one such as: {}", speakers[..count.min(LISTED_SPEAKERS)].join(", ")),
        };
        Error::new(
            ErrorKind::BadRequest,
            format!("The voice {} has no speaker {}; {advice}.", self.name, quoted(wanted)),
        )
    }
}

impl Stateless for Speaking {
    fn perform(&mut self, task: &Task, cancel: &CancelToken) -> Result<(Output, DeviceUsage), Error> {
        let Task::Speech(Utterance { text, style }) = task else { return Err(Error::fault()) };
        let samples = self.voice.speak(text, self.delivery(style)?, cancel).map_err(|error| {
            let kind =
                if matches!(error, SpeakError::Espeak(_)) { ErrorKind::Unavailable } else { ErrorKind::Internal };
            Error::new(kind, format!("The voice {} could not speak, because {error}.", self.name))
        })?;
        let own_rate = self.voice.config().sample_rate();
        let rate = style.rate.unwrap_or(own_rate);
        let sound = Sound { pcm: to_pcm(&resample(&samples, own_rate, rate)), rate };
        let speech = Speech { text: text.clone(), finish_reason: FinishReason::Stop, sound };
        Ok((Output::Speech(speech), DeviceUsage::default()))
    }
}
