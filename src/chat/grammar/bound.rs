//! A stretch of a reply that follows a grammar.

use std::collections::VecDeque;
use std::sync::Arc;

use llguidance::Matcher;
use llguidance::toktrie::{SimpleVob, TokenizerEnv};

use super::Vocabulary;
use crate::api::{Error, ErrorKind};

pub struct Bound {
    matcher: Matcher,
    vocabulary: Arc<Vocabulary>,
    forced: VecDeque<u32>,
    /// Kept until the next token, since it is asked for twice.
    allowed: Option<SimpleVob>,
    bytes: Vec<u8>,
    taken: usize,
}

impl Bound {
    pub(super) fn new(matcher: Matcher, vocabulary: Arc<Vocabulary>) -> Self {
        Self { matcher, vocabulary, forced: VecDeque::new(), allowed: None, bytes: Vec::new(), taken: 0 }
    }

    /// Takes as much as fits of what the model wrote before it was bound, and returns the rest.
    pub fn catch_up<'t>(&mut self, text: &'t str) -> &'t str {
        let vocabulary = self.vocabulary.clone();
        let mut markup = vocabulary.tokenizer.find_markup(text).peekable();
        let mut at = 0;
        self.allowed = None;
        while let Some(&byte) = text.as_bytes().get(at) {
            let tag = markup.next_if(|(range, _)| range.start == at).map(|(range, id)| (id, range.len()));
            let plain = vocabulary.tok_trie().token_id(&[byte]).map(|id| (id, 1));
            let fits = |&(id, _): &(u32, usize)| self.matcher.try_consume_tokens(&[id]).is_ok_and(|count| count == 1);
            let Some((_, length)) = tag.into_iter().chain(plain).find(fits) else { break };
            at += length;
        }
        self.bytes.extend_from_slice(&text.as_bytes()[..at]);
        &text[text.floor_char_boundary(at)..]
    }

    /// The next token, if the grammar leaves no choice. It must be pushed next.
    pub fn forced(&mut self) -> Option<u32> {
        if self.forced.is_empty() {
            self.forced = self.matcher.compute_ff_tokens().into();
        }
        self.forced.pop_front()
    }

    /// The tokens that may come next, among which can be ids past the model's last.
    pub fn allowed(&mut self) -> Result<&SimpleVob, Error> {
        let allowed = self.allowed.take().map_or_else(|| self.find_allowed(), Ok)?;
        Ok(self.allowed.insert(allowed))
    }

    fn find_allowed(&mut self) -> Result<SimpleVob, Error> {
        let mut allowed = self.matcher.compute_mask_or_eos().map_err(stuck)?;
        if self.matcher.is_accepting().map_err(stuck)? {
            self.vocabulary.ends.iter().for_each(|&end| allowed.allow_token(end));
        }
        Ok(allowed)
    }

    /// Takes a token that was forced or allowed, other than the end of the turn.
    pub fn push(&mut self, token: u32) -> Result<(), Error> {
        self.allowed = None;
        self.bytes.extend_from_slice(self.vocabulary.tokenizer.bytes(token));
        self.matcher.consume_token(token).map_err(stuck)
    }

    /// Whether the text is whole, and nothing could be added to it.
    pub fn is_complete(&self) -> bool {
        self.matcher.is_stopped() && self.matcher.stop_reason().is_ok()
    }

    pub fn written(&self) -> &[u8] {
        &self.bytes
    }

    /// The whole characters that came since the last call.
    pub fn take_text(&mut self) -> &str {
        let text = self.bytes[self.taken..].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        self.taken += text.len();
        text
    }
}

/// The library's own words can quote the reply, and this message may be logged.
fn stuck(_: impl Sized) -> Error {
    Error::new(ErrorKind::Incomplete, "The answer could not be finished, because its schema is too complex to follow.")
}
