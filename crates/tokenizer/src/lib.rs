//! Text to token ids and back: byte-level BPE, SentencePiece, and BPE over characters.
//!
//! All three cut text into words and merge each word's symbols pair by pair. They differ in the [`Scheme`], which
//! says where words end and what a symbol is, and in how [`Merges`] are ranked. BERT's [`WordPiece`] merges nothing, and
//! stands apart.

#[cfg(any(test, feature = "fixture"))]
pub mod fixture;
mod gguf;
pub mod merge;
pub mod roles;
pub mod spelling;
mod split;
#[cfg(test)]
mod tests;
pub mod vocabulary;
mod word_piece;

use std::borrow::Cow;
use std::ops::Range;

use promptd_gguf::GgufError;

use self::merge::Merger;
pub use self::merge::Merges;
pub use self::roles::Kind;
use self::spelling::SPACE_MARK;
pub use self::split::Pattern;
use self::split::Splitter;
pub use self::vocabulary::Vocabulary;
pub use self::word_piece::WordPiece;

pub struct Tokenizer {
    vocabulary: Vocabulary,
    merges: Merges,
    scheme: Scheme,
    splitter: Option<Splitter>,
    /// Whether a tag swallows the white space after it, as Phi-3's do.
    trims_after_tags: bool,
}

/// The rules of a tokenizer that its tokens and merges do not tell.
#[derive(Clone, Copy, Debug)]
pub struct Scheme {
    pub alphabet: Alphabet,
    /// Where words end. With none, a merge may span any part of the text.
    pub split: Option<Pattern>,
    /// Whether a space goes before the text, and after each added token.
    pub space_prefix: bool,
    /// Whether the model expects its BOS token at the start.
    pub add_bos: bool,
}

/// What merging starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alphabet {
    Bytes,
    /// A character that has no token is spelled in bytes.
    Characters,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenizerError {
    #[error(transparent)]
    Gguf(#[from] GgufError),
    #[error(
        "its tokenizer is of the kind {0:?}, and only gpt2, llama, gemma4 and, for embeddings, bert are supported; use another model"
    )]
    UnknownKind(String),
    #[error("its tokenizer has the split pattern {name:?}, which is not supported; use a model with one of {known}")]
    UnknownPattern { name: String, known: String },
    #[error("its tokenizer names no split pattern, so text would be cut wrongly; use a newer conversion of the model")]
    NoPattern,
    #[error("its tokenizer has more than {limit} {what}")]
    Limit { what: &'static str, limit: usize },
    #[error("its tokenizer is damaged: {0}")]
    Damaged(String),
}

impl Tokenizer {
    pub fn new(vocabulary: Vocabulary, merges: Merges, scheme: Scheme) -> Self {
        Self { vocabulary, merges, scheme, splitter: scheme.split.map(Splitter::new), trims_after_tags: false }
    }

    /// The ids of `text`, with no BOS. The text of a control or markup token stays text.
    pub fn encode(&self, text: &str) -> Vec<u32> {
        let mut ids = Vec::new();
        self.encode_into(text, &mut ids);
        ids
    }

    /// Appends what [`Self::encode`] returns.
    pub fn encode_into(&self, text: &str, ids: &mut Vec<u32>) {
        let is_tag =
            |&id: &u32| matches!(self.kind(id), Kind::Markup | Kind::Control) && Some(id) != self.vocabulary.bos;
        let text = if self.trims_after_tags && ids.last().is_some_and(is_tag) { text.trim_start() } else { text };
        let mut merger = Merger::new(&self.vocabulary, &self.merges, self.scheme.alphabet);
        let mut done = 0;
        for (range, id) in self.vocabulary.added.find_all(text) {
            self.encode_plain(&text[done..range.start], &mut merger, ids);
            ids.push(id);
            done = range.end;
        }
        self.encode_plain(&text[done..], &mut merger, ids);
    }

    /// Where `text` spells a control or markup token. Only the caller can know whether it is meant as one.
    pub fn find_markup<'a>(&'a self, text: &'a str) -> impl Iterator<Item = (Range<usize>, u32)> + 'a {
        self.vocabulary.markup.find_all(text)
    }

    /// What a token stands for, which can be a part of a character. Empty for an id that is not in the vocabulary.
    pub fn bytes(&self, id: u32) -> &[u8] {
        self.vocabulary.bytes(id)
    }

    pub fn kind(&self, id: u32) -> Kind {
        self.vocabulary.kind(id)
    }

    /// The number of tokens.
    pub fn size(&self) -> usize {
        self.vocabulary.size()
    }

    /// The token to put first, if the model expects one.
    pub fn bos(&self) -> Option<u32> {
        self.vocabulary.bos.filter(|_| self.scheme.add_bos)
    }

    /// The token that ends a text.
    pub fn eos(&self) -> Option<u32> {
        self.vocabulary.eos
    }

    /// The control or markup token that is spelled just so.
    pub fn tag(&self, text: &str) -> Option<u32> {
        self.find_markup(text).find(|(range, _)| range.len() == text.len()).map(|(_, id)| id)
    }

    /// The texts that chat templates know as `bos_token` and `eos_token`.
    pub fn bos_and_eos_text(&self) -> [Option<Cow<'_, str>>; 2] {
        [self.vocabulary.bos, self.vocabulary.eos].map(|id| Some(String::from_utf8_lossy(self.bytes(id?))))
    }

    pub fn ends_turn(&self, id: u32) -> bool {
        self.vocabulary.ends.binary_search(&id).is_ok()
    }

    /// Whether the model learnt to see a space before every text, and so starts its own with one.
    pub fn has_space_prefix(&self) -> bool {
        self.scheme.space_prefix
    }

    fn encode_plain(&self, text: &str, merger: &mut Merger<'_>, ids: &mut Vec<u32>) {
        if text.is_empty() {
            return;
        }
        let mut text = Cow::Borrowed(text);
        if self.scheme.alphabet == Alphabet::Characters && text.contains(SPACE_MARK) {
            text = text.replace(SPACE_MARK, " ").into();
        }
        if self.scheme.space_prefix {
            text = format!(" {text}").into();
        }
        let Some(splitter) = &self.splitter else { return merger.encode(&text, ids) };
        for word in splitter.words(&text) {
            match splitter.takes_whole(word).then(|| self.vocabulary.id(word.as_bytes())).flatten() {
                Some(id) => ids.push(id),
                None => merger.encode(word, ids),
            }
        }
    }
}

pub fn at_most(count: usize, limit: usize, what: &'static str) -> Result<(), TokenizerError> {
    if count > limit { Err(TokenizerError::Limit { what, limit }) } else { Ok(()) }
}
