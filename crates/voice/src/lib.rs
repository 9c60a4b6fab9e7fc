//! Text to speech with Piper voices.
//!
//! Text is cut into [`Sentences`]. Each loses its `markup`, becomes phonemes in `espeak`, and goes as ids through the
//! voice's `network`, a VITS model in an ONNX file. Its `config` is the JSON beside that.

mod config;
mod espeak;
mod file;
mod markup;
mod network;
mod sentences;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::sync::Arc;

use promptd_kernels::{Cancelled, Pool};
use promptd_util::CancelToken;
use unicode_normalization::UnicodeNormalization;

use self::config::PhonemeType;
pub use self::config::VoiceConfig;
pub use self::espeak::EspeakError;
pub use self::file::{CONFIG_SUFFIX, EXTENSION, LoadError, VoiceFile, config_beside, is_voice};
use self::network::Network;
pub use self::sentences::Sentences;

/// How many times as fast as usual a voice can be asked to speak.
pub const SPEEDS: RangeInclusive<f32> = 0.25..=4.0;

/// A digit is a word in every language.
const ANY_WORD: &str = "1";
/// The silence after each sentence.
const PAUSE_MS: usize = 150;
/// Each sentence's loudest sample is brought to this, which leaves room for a resampler's overshoot.
const PEAK: f32 = 0.9;
/// Quieter output than this is no speech, and is not made louder still.
const LEAST_PEAK: f32 = 0.05;

#[derive(Debug, thiserror::Error)]
pub enum SpeakError {
    #[error("the work was cancelled")]
    Cancelled,
    #[error(transparent)]
    Espeak(#[from] EspeakError),
    #[error("its network failed: {0}")]
    Network(String),
}

impl From<Cancelled> for SpeakError {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}

/// Who speaks, and how fast.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    /// From [`VoiceConfig::speaker`].
    pub speaker: i32,
    /// Within [`SPEEDS`].
    pub speed: f32,
}

pub struct Voice {
    config: VoiceConfig,
    network: Network,
    pool: Arc<Pool>,
}

impl Voice {
    /// Reads the weights, and speaks once, so that a voice which cannot fails now.
    pub fn load(file: VoiceFile, pool: &Arc<Pool>, cancel: &CancelToken) -> Result<Self, LoadError> {
        let network = Network::load(file.read_weights()?, pool.cpus())?;
        let voice = Self { config: file.config, network, pool: pool.clone() };
        let ids = voice.config.ids(&voice.config.phonemes(ANY_WORD, cancel)?);
        voice.run(&ids, voice.config.usual_delivery(), cancel)?;
        Ok(voice)
    }

    /// All of [`Self::load`] but the speaking, which takes minutes under an emulator.
    pub fn check(file: &VoiceFile, pool: &Pool) -> Result<(), LoadError> {
        Network::load(file.read_weights()?, pool.cpus())?;
        Ok(file.config.check_phonemizer()?)
    }

    pub fn config(&self) -> &VoiceConfig {
        &self.config
    }

    /// Samples from -1 to 1 at the voice's rate. There are none for text with nothing to pronounce.
    pub fn speak(&self, text: &str, delivery: Delivery, cancel: &CancelToken) -> Result<Vec<f32>, SpeakError> {
        let most = (self.network.max_phonemes() as f32 * delivery.speed.min(1.0)) as usize;
        let mut samples = Vec::new();
        for sentence in Sentences::of(text) {
            let passes = self.config.passes(&sentence, most, cancel)?;
            if passes.is_empty() {
                continue;
            }
            let start = samples.len();
            for ids in passes {
                samples.extend(self.run(&ids, delivery, cancel)?);
            }
            normalize(&mut samples[start..]);
            samples.resize(samples.len() + self.config.sample_rate() as usize * PAUSE_MS / 1000, 0.0);
        }
        Ok(samples)
    }

    fn run(&self, ids: &[i32], delivery: Delivery, cancel: &CancelToken) -> Result<Vec<f32>, SpeakError> {
        let mut lease = self.pool.lease(cancel)?;
        self.network.run(ids, self.config.scales(delivery.speed), delivery.speaker, &mut lease)
    }
}

impl VoiceConfig {
    /// Fails if the voice needs espeak-ng, and that is missing or lacks its language.
    pub fn check_phonemizer(&self) -> Result<(), SpeakError> {
        self.phonemes(ANY_WORD, &CancelToken::default()).map(drop)
    }

    pub fn needs_espeak(&self) -> bool {
        matches!(self.phoneme_type(), PhonemeType::Espeak(_))
    }

    /// The ids for each pass that a sentence takes, of at `most` so many phonemes. None if it has nothing to pronounce.
    pub fn passes(&self, sentence: &str, most: usize, cancel: &CancelToken) -> Result<Vec<Vec<i32>>, SpeakError> {
        let phonemes = self.phonemes(&markup::strip(sentence), cancel)?;
        let is_spoken = phonemes.iter().any(|&phoneme| phoneme.is_alphanumeric() && self.knows(phoneme));
        Ok(phrases(&phonemes, most).filter(|_| is_spoken).map(|phrase| self.ids(phrase)).collect())
    }

    /// In NFD, since an accent is a phoneme of its own.
    fn phonemes(&self, text: &str, cancel: &CancelToken) -> Result<Vec<char>, SpeakError> {
        Ok(match self.phoneme_type() {
            PhonemeType::Espeak(language) => espeak::phonemize(language, text, cancel)?.nfd().collect(),
            PhonemeType::Text => text.nfd().flat_map(|letter| self.in_known_case(letter)).collect(),
        })
    }
}

/// Cuts a sentence that is too long for one pass: after a clause if it can, and else after a word.
fn phrases(mut phonemes: &[char], most: usize) -> impl Iterator<Item = &[char]> {
    std::iter::from_fn(move || {
        let cut = phonemes.get(..=most).map_or(phonemes.len(), |head| {
            let clause = head.windows(2).rposition(|pair| pair[0].is_ascii_punctuation() && pair[1] == ' ');
            let word = head[1..].iter().rposition(|&phoneme| phoneme == ' ');
            clause.filter(|&at| at >= most / 4).or(word).map_or(most, |at| at + 1)
        });
        phonemes.split_off(..cut).filter(|phrase| !phrase.is_empty())
    })
}

fn normalize(samples: &mut [f32]) {
    let gain = PEAK / samples.iter().fold(LEAST_PEAK, |peak, sample| peak.max(sample.abs()));
    for sample in samples {
        *sample *= gain;
    }
}
