//! What a model is for, read from its file's header before it loads, so that requests can find it meanwhile.

use std::path::Path;

use promptd_axera::folder::{Folder, is_folder};
use promptd_gguf::Gguf;
use promptd_model::native::embedder::Purpose;
use promptd_store as store;
use promptd_voice::{VoiceConfig, VoiceFile, is_voice};

use crate::api::ModelKind;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Abilities {
    pub kind: ModelKind,
    /// Those that it hears or speaks, such as `fr` or `en_US`.
    pub languages: Vec<String>,
    /// Of a voice that has several.
    pub speakers: Vec<String>,
}

impl From<ModelKind> for Abilities {
    fn from(kind: ModelKind) -> Self {
        Self { kind, ..Self::default() }
    }
}

impl Abilities {
    /// What cannot be read counts as a chat model, whose load then says what is wrong with it.
    pub fn at(path: &Path) -> Self {
        let path = store::follow(path);
        if is_voice(&path) {
            return VoiceFile::open(&path).map_or(ModelKind::Voice.into(), |file| Self::of_voice(&file.config));
        } else if is_folder(&path) {
            return Folder::open(&path).map(|folder| Self::of_folder(&folder)).unwrap_or_default();
        }
        Gguf::open(&path).map(|gguf| Self::of_gguf(&gguf)).unwrap_or_default()
    }

    pub(super) fn of_gguf(gguf: &Gguf) -> Self {
        match (super::recognizer::languages(gguf), Purpose::of(gguf)) {
            (Some(languages), _) => Self { languages, ..ModelKind::Transcription.into() },
            (None, Some(Purpose::Embedding)) => ModelKind::Embedding.into(),
            (None, Some(Purpose::Reranking)) => ModelKind::Reranking.into(),
            (None, None) => Self::default(),
        }
    }

    pub(super) fn of_folder(folder: &Folder) -> Self {
        if folder.embeds() { ModelKind::Embedding } else { ModelKind::Chat }.into()
    }

    pub(super) fn of_voice(config: &VoiceConfig) -> Self {
        let languages = Vec::from_iter(config.language().map(str::to_owned));
        Self { kind: ModelKind::Voice, languages, speakers: config.speakers() }
    }

    /// How far it is from having a language such as `en-GB`: 0 for that very one, and 1 for another region's.
    pub fn distance_to(&self, language: &str) -> Option<u8> {
        let subtags = |tag: &str| Vec::from_iter(tag.trim().split(['-', '_']).map(str::to_lowercase));
        let wanted = subtags(language);
        let distance = |own: Vec<String>| {
            (own[0] == wanted[0]).then(|| own.iter().zip(&wanted).any(|(own, wanted)| own != wanted).into())
        };
        self.languages.iter().filter_map(|own| distance(subtags(own))).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_language_matches_however_it_is_spelled_and_its_own_region_best() {
        let abilities = Abilities { languages: vec!["en_US".into(), "fr".into()], ..Abilities::default() };
        let distances = ["en-us", "EN", "fr-CA", "en_GB", "de", ""].map(|language| abilities.distance_to(language));
        assert_eq!(distances, [Some(0), Some(0), Some(0), Some(1), None, None]);
    }
}
