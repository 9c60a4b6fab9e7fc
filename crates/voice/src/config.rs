//! The JSON beside a voice: its language, its speakers, and the ids of its phonemes.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use serde::Deserialize;

use crate::Delivery;

const SAMPLE_RATES: RangeInclusive<u32> = 8_000..=48_000;
const LENGTH_SCALES: RangeInclusive<f32> = 0.25..=4.0;
const NOISE_SCALES: RangeInclusive<f32> = 0.0..=2.0;
/// A phoneme has one, in all known voices.
const MAX_IDS_PER_PHONEME: usize = 4;

const PAD: &str = "_";
const START: &str = "^";
const END: &str = "$";

#[derive(Clone, Debug, Deserialize)]
pub struct VoiceConfig {
    audio: Audio,
    espeak: Option<Espeak>,
    language: Option<Language>,
    #[serde(default)]
    inference: Inference,
    phoneme_type: Option<String>,
    phoneme_id_map: HashMap<String, Vec<i32>>,
    #[serde(default)]
    speaker_id_map: BTreeMap<String, i32>,
    #[serde(default)]
    default_speaker_id: i32,
    /// Runs of phonemes that count as one.
    vowel_clusters: Option<Vec<Vec<char>>>,
}

#[derive(Clone, Debug, Deserialize)]
struct Audio {
    sample_rate: u32,
}

#[derive(Clone, Debug, Deserialize)]
struct Espeak {
    voice: String,
}

#[derive(Clone, Debug, Deserialize)]
struct Language {
    code: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
struct Inference {
    noise_scale: f32,
    length_scale: f32,
    noise_w: f32,
}

/// Piper's.
impl Default for Inference {
    fn default() -> Self {
        Self { noise_scale: 0.667, length_scale: 1.0, noise_w: 0.8 }
    }
}

pub(crate) enum PhonemeType<'a> {
    /// With the name of espeak-ng's voice.
    Espeak(&'a str),
    /// The letters themselves.
    Text,
}

impl VoiceConfig {
    /// An error says what is wrong with it.
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let config: Self = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        config.flaw().map_or(Ok(config), Err)
    }

    fn flaw(&self) -> Option<String> {
        let Inference { noise_scale, length_scale, noise_w } = self.inference;
        let unmapped = [PAD, START, END].into_iter().find(|mark| !self.phoneme_id_map.contains_key(*mark));
        let other_type = self.phoneme_type.as_deref().filter(|name| !["espeak", "text"].contains(name));
        // It becomes an argument of espeak-ng, which would take a path too.
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_+/".contains(c))
        };
        Some(match self.phoneme_type() {
            _ if other_type.is_some() => {
                format!("its phoneme_type is {:?}, and not \"espeak\" or \"text\"", other_type?)
            }
            PhonemeType::Espeak(name) if !is_name(name) => format!("{name:?} is not the name of a voice of espeak-ng"),
            _ if !SAMPLE_RATES.contains(&self.audio.sample_rate) => {
                format!("its sample_rate is not from {} to {}", SAMPLE_RATES.start(), SAMPLE_RATES.end())
            }
            _ if !LENGTH_SCALES.contains(&length_scale) => {
                format!("its length_scale is not from {} to {}", LENGTH_SCALES.start(), LENGTH_SCALES.end())
            }
            _ if ![noise_scale, noise_w].iter().all(|scale| NOISE_SCALES.contains(scale)) => {
                format!("its noise_scale or noise_w is not from {} to {}", NOISE_SCALES.start(), NOISE_SCALES.end())
            }
            _ if self.phoneme_id_map.values().any(|ids| ids.len() > MAX_IDS_PER_PHONEME) => {
                format!("a phoneme has more than {MAX_IDS_PER_PHONEME} ids")
            }
            _ => format!("its phoneme_id_map lacks {:?}", unmapped?),
        })
    }

    pub fn sample_rate(&self) -> u32 {
        self.audio.sample_rate
    }

    /// Such as `en_US`. Early voices tell it only to espeak-ng.
    pub fn language(&self) -> Option<&str> {
        let own = self.language.as_ref().map(|language| language.code.as_str());
        own.or_else(|| Some(&self.espeak.as_ref()?.voice))
    }

    /// In the order of their ids. A voice with one speaker has no names.
    pub fn speakers(&self) -> Vec<String> {
        let mut speakers = Vec::from_iter(self.speaker_id_map.keys().cloned());
        speakers.sort_by_key(|name| self.speaker_id_map[name]);
        speakers
    }

    /// The id of a speaker, by name in any letter case or else by number.
    pub fn speaker(&self, wanted: &str) -> Option<i32> {
        let named = self.speaker_id_map.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        let is_known = |id: &i32| *id == self.default_speaker_id || self.speaker_id_map.values().any(|own| own == id);
        named.map(|(_, id)| *id).or_else(|| wanted.parse().ok().filter(is_known))
    }

    pub fn usual_delivery(&self) -> Delivery {
        Delivery { speaker: self.default_speaker_id, speed: 1.0 }
    }

    pub(crate) fn phoneme_type(&self) -> PhonemeType<'_> {
        match self.phoneme_type.as_deref() {
            Some("text") => PhonemeType::Text,
            _ => PhonemeType::Espeak(self.espeak.as_ref().map_or("", |espeak| &espeak.voice)),
        }
    }

    /// In the order that the network takes them.
    pub(crate) fn scales(&self, speed: f32) -> [f32; 3] {
        [self.inference.noise_scale, self.inference.length_scale / speed, self.inference.noise_w]
    }

    pub(crate) fn knows(&self, phoneme: char) -> bool {
        self.phoneme_id_map.contains_key(phoneme.encode_utf8(&mut [0; 4]))
    }

    /// Voices that read letters mostly know only the small ones.
    pub(crate) fn in_known_case(&self, letter: char) -> Vec<char> {
        if self.knows(letter) { vec![letter] } else { letter.to_lowercase().collect() }
    }

    /// With the pad after each. What the voice does not know is left out.
    pub(crate) fn ids(&self, mut phonemes: &[char]) -> Vec<i32> {
        let map = &self.phoneme_id_map;
        let mut ids = [&map[START][..], &map[PAD]].concat();
        while !phonemes.is_empty() {
            let clusters = self.vowel_clusters.iter().flatten().filter(|cluster| phonemes.starts_with(cluster));
            let (first, rest) = phonemes.split_at(clusters.map(Vec::len).fold(1, usize::max));
            let phoneme = String::from_iter(first);
            if let Some(own) = map.get(&phoneme).filter(|_| ![PAD, START, END].contains(&phoneme.as_str())) {
                ids.extend(own.iter().chain(&map[PAD]));
            }
            phonemes = rest;
        }
        ids.extend(&map[END]);
        ids
    }
}
