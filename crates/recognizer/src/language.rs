//! The languages of a model, and the ways in which callers name one.

use std::sync::Arc;

use crate::TranscribeError;

/// More than any model has.
pub const MAX_LANGUAGES: usize = 1024;

/// Codes that callers use, with Whisper's for the same language.
const ALIASES: [(&str, &str); 4] = [("nb", "no"), ("jv", "jw"), ("iw", "he"), ("fil", "tl")];

/// At least one. Clones are cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Languages(Arc<[String]>);

impl Languages {
    /// A model that names none knows English.
    pub(crate) fn new<'a>(codes: impl IntoIterator<Item = &'a str>) -> Self {
        let codes = Vec::from_iter(codes.into_iter().take(MAX_LANGUAGES).map(String::from));
        Self(if codes.is_empty() { ["en".to_owned()].into() } else { codes.into() })
    }

    /// In ISO 639, such as `en`.
    pub fn codes(&self) -> &[String] {
        &self.0
    }

    /// Checks a caller's language as [`transcribe`](crate::Recognizer::transcribe) will, and returns its place among the
    /// [`codes`](Self::codes). Case and region do not count, so `en-GB` and `pt_BR` will do. An empty one or `auto` names
    /// none.
    pub fn find(&self, wanted: &str) -> Result<Option<usize>, TranscribeError> {
        let code = wanted.trim().split(['-', '_', '.']).next().unwrap_or_default();
        if wanted.trim().is_empty() || code.eq_ignore_ascii_case("auto") {
            return Ok(None);
        }
        let place = |code: &str| self.0.iter().position(|known| known.eq_ignore_ascii_case(code));
        let alias = || ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(code));
        place(code).or_else(|| place(alias()?.1)).map(Some).ok_or_else(|| {
            let mut known = self.0.to_vec();
            known.sort();
            TranscribeError::UnknownLanguage { wanted: wanted.chars().take(40).collect(), known: known.join(", ") }
        })
    }
}
