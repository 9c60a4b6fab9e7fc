//! BERT's tokenizer: normalises a text, cuts it into words, and takes the longest piece of each again and again.

use foldhash::HashMap;
use promptd_gguf::Gguf;
use regex_automata::meta::Regex;
use unicode_normalization::UnicodeNormalization;

use super::gguf::required;
use super::spelling::SPACE_MARK;
use super::vocabulary::MAX_TOKENS;
use super::{TokenizerError, at_most};

/// A longer word is unknown.
const MAX_WORD_CHARS: usize = 100;
/// The value of `tokenizer.ggml.token_type` for ordinary pieces.
const NORMAL: i32 = 1;

/// Each of these is a word: punctuation, ASCII's symbols, and the ideographs of Chinese.
const ALONE: &str = concat!(
    r"\p{P}[:punct:]\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}",
    r"\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}\x{2F800}-\x{2FA1F}",
);
const INVISIBLE: &str = r"[\p{Cc}\p{Cf}\p{Co}\x{FFFD}--\t\n\r]";

pub struct WordPiece {
    /// The pieces that start a word, and those that go on with one. No special token is among them.
    pieces: [HashMap<Box<str>, u32>; 2],
    size: usize,
    words: Regex,
    dropped: Regex,
    strips_accents: bool,
    is_lower_case: bool,
    unknown: u32,
    /// What starts a text, and what ends it or parts two.
    pub cls: u32,
    pub sep: u32,
}

impl WordPiece {
    pub fn is_in(gguf: &Gguf) -> bool {
        gguf.get("tokenizer.ggml.model").is_ok_and(|model| model == Some("bert"))
    }

    pub fn from_gguf(gguf: &Gguf) -> Result<Self, TokenizerError> {
        let tokens = required::<&str>(gguf, "tokenizer.ggml.tokens")?;
        let size = tokens.len();
        at_most(size, MAX_TOKENS, "tokens")?;
        let mut types = gguf.array::<i32>("tokenizer.ggml.token_type")?;
        let mut pieces: [HashMap<Box<str>, u32>; 2] = Default::default();
        let mut special = [("[UNK]", None), ("[CLS]", None), ("[SEP]", None)];
        for (id, token) in (0..).zip(tokens) {
            let is_normal = types.as_mut().and_then(Iterator::next).is_none_or(|kind| kind == NORMAL);
            if let Some((_, place)) = special.iter_mut().find(|(name, _)| *name == token) {
                *place = Some(id);
            } else if is_normal {
                let (kind, text) = token.strip_prefix(SPACE_MARK).map_or((1, token), |text| (0, text));
                pieces[kind].insert(text.into(), id);
            }
        }
        let [unknown, cls, sep] =
            special.map(|(name, id)| id.ok_or_else(|| TokenizerError::Damaged(format!("it lacks the token {name}"))));

        let is_lower_case = gguf.get("tokenizer.ggml.normalizer.lowercase")?.unwrap_or(true);
        let strips_accents = gguf.get("tokenizer.ggml.normalizer.strip_accents")?.unwrap_or(is_lower_case);
        let accents = if strips_accents { r"|\p{Mn}" } else { "" };
        let regex = |pattern: String| Regex::new(&pattern).expect("the patterns are valid");
        Ok(Self {
            pieces,
            size,
            words: regex(format!(r"[{ALONE}]|[^\s{ALONE}]+")),
            dropped: regex(format!("{INVISIBLE}{accents}")),
            strips_accents,
            is_lower_case,
            unknown: unknown?,
            cls: cls?,
            sep: sep?,
        })
    }

    /// The number of tokens.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The ids of `text`, with no special token around it. The text of one stays text.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        let text = self.normalise(text);
        let mut ids = Vec::new();
        for word in self.words.find_iter(&text) {
            let before = ids.len();
            if self.cut(&text[word.range()], &mut ids).is_none() {
                ids.truncate(before);
                ids.push(self.unknown);
            }
        }
        ids
    }

    fn normalise(&self, text: &str) -> String {
        let text: String = if self.strips_accents { text.nfd().collect() } else { text.into() };
        let kept = self.dropped.split(&text).flat_map(|span| text[span.range()].chars());
        // By characters, so that a final sigma gets no form of its own.
        if self.is_lower_case { kept.flat_map(char::to_lowercase).collect() } else { kept.collect() }
    }

    /// Greedy longest match. Fails if any part of the word has no piece.
    fn cut(&self, mut word: &str, ids: &mut Vec<u32>) -> Option<()> {
        if word.chars().nth(MAX_WORD_CHARS).is_some() {
            return None;
        }
        let mut pieces = &self.pieces[0];
        while !word.is_empty() {
            let mut ends = word.char_indices().rev().map(|(at, character)| at + character.len_utf8());
            let (end, id) = ends.find_map(|end| Some((end, *pieces.get(&word[..end])?)))?;
            ids.push(id);
            (word, pieces) = (&word[end..], &self.pieces[1]);
        }
        Some(())
    }
}
