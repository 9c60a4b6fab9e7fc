//! Whisper's special tokens. They are found by name, since their ids differ from one release to the next.

use std::ops::Range;

use promptd_tokenizer::Tokenizer;

use crate::language::MAX_LANGUAGES;
use crate::{Languages, LoadError};

pub struct Markers {
    /// All the text tokens come before it.
    pub end: u32,
    pub start: u32,
    pub previous: u32,
    pub no_speech: u32,
    /// Empty in a model that knows only English.
    pub languages: Range<usize>,
    transcribe: u32,
    no_timestamps: u32,
}

impl Markers {
    pub fn find(tokenizer: &Tokenizer, is_multilingual: bool) -> Result<(Self, Languages), LoadError> {
        let id = |name| tokenizer.find_markup(name).next().map(|(_, id)| id).ok_or(LoadError::MissingToken(name));
        let start = id("<|startoftranscript|>")?;
        let after = if is_multilingual { id("<|translate|>")? } else { 0 };
        let code = |id| str::from_utf8(tokenizer.bytes(id)).ok()?.strip_prefix("<|")?.strip_suffix("|>");
        let codes = Vec::from_iter((start + 1..after).take(MAX_LANGUAGES).map_while(code));
        let markers = Self {
            end: id("<|endoftext|>")?,
            start,
            previous: id("<|startofprev|>")?,
            no_speech: id("<|nocaptions|>").or_else(|_| id("<|nospeech|>"))?,
            languages: start as usize + 1..start as usize + 1 + codes.len(),
            transcribe: id("<|transcribe|>")?,
            no_timestamps: id("<|notimestamps|>")?,
        };
        Ok((markers, Languages::new(codes)))
    }

    /// The tokens that ask for a plain transcript in the language at this place.
    pub fn opening(&self, language: usize) -> Vec<u32> {
        match self.languages.clone().nth(language) {
            Some(language) => vec![self.start, language as u32, self.transcribe, self.no_timestamps],
            None => vec![self.start, self.no_timestamps],
        }
    }
}
