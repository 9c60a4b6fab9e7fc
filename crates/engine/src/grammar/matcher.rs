//! The grammar matcher: gives the token mask for each step, and the forced tokens for jump-forward decoding.

use std::collections::VecDeque;
use std::sync::Arc;

use llguidance::Matcher;
use llguidance::toktrie::{SimpleVob, TokenizerEnv};

use super::Vocabulary;
use crate::{Error, ErrorKind};

pub struct GrammarMatcher {
    relaxed: Matcher,
    /// Takes the same tokens, if the grammar has limits on values.
    strict: Option<Matcher>,
    vocabulary: Arc<Vocabulary>,
    forced: VecDeque<u32>,
    /// Kept until the next token, since it is asked for twice.
    well_formed: Option<SimpleVob>,
    bytes: Vec<u8>,
    taken: usize,
}

impl GrammarMatcher {
    pub(super) fn new(relaxed: Matcher, strict: Option<Matcher>, vocabulary: Arc<Vocabulary>) -> Self {
        Self { relaxed, strict, vocabulary, forced: VecDeque::new(), well_formed: None, bytes: Vec::new(), taken: 0 }
    }

    pub fn has_limits(&self) -> bool {
        self.strict.is_some()
    }

    /// A copy that goes on from here with no limits on values.
    pub fn fork_relaxed(&self) -> Self {
        Self { bytes: self.bytes.clone(), ..Self::new(self.relaxed.clone(), None, self.vocabulary.clone()) }
    }

    /// Takes as much as fits of what the model wrote before the grammar applied, and returns the rest.
    pub fn catch_up<'t>(&mut self, text: &'t str) -> &'t str {
        let vocabulary = self.vocabulary.clone();
        let mut markup = vocabulary.tokenizer.find_markup(text).peekable();
        let mut at = 0;
        while let Some(&byte) = text.as_bytes().get(at) {
            let tag = markup.next_if(|(range, _)| range.start == at).map(|(range, id)| (id, range.len()));
            let plain = vocabulary.tok_trie().token_id(&[byte]).map(|id| (id, 1));
            let fits = |&(id, _): &(u32, usize)| self.permits(id) && self.consume(id).is_ok();
            let Some((_, length)) = tag.into_iter().chain(plain).find(fits) else { break };
            at += length;
        }
        self.bytes.extend_from_slice(&text.as_bytes()[..at]);
        &text[text.floor_char_boundary(at)..]
    }

    /// The next token, if the syntax leaves no choice. It must be pushed next.
    ///
    /// A limit on a value forces nothing, since only the logits can tell that the model meant another value.
    pub fn forced(&mut self) -> Option<u32> {
        if self.forced.is_empty() {
            self.forced = self.relaxed.compute_ff_tokens().into();
        }
        self.forced.pop_front()
    }

    /// Forces `bytes` next, if the limits allow them.
    pub fn steer(&mut self, bytes: &[u8]) {
        if self.permitted_len(bytes) == bytes.len() {
            self.forced = self.vocabulary.tokenize_bytes(bytes).into();
        }
    }

    /// Forces `text` next, which the grammar must allow, with each tag in it as its own token.
    pub fn steer_with_markup(&mut self, text: &str) {
        let mut at = 0;
        for (range, id) in self.vocabulary.tokenizer.find_markup(text) {
            self.forced.extend(self.vocabulary.tokenize_bytes(&text.as_bytes()[at..range.start]));
            self.forced.push_back(id);
            at = range.end;
        }
        self.forced.extend(self.vocabulary.tokenize_bytes(&text.as_bytes()[at..]));
    }

    /// The tokens that the limits leave no way around, such as the rest of an enum's member.
    pub fn inevitable(&mut self) -> Vec<u32> {
        self.strict.as_mut().map(Matcher::compute_ff_tokens).unwrap_or_default()
    }

    /// The mask of the tokens that the syntax allows next, among which can be ids past the model's last.
    pub fn well_formed(&mut self) -> Result<&SimpleVob, Error> {
        let mask = self.well_formed.take().map_or_else(|| mask(&mut self.relaxed, &self.vocabulary), Ok)?;
        Ok(self.well_formed.insert(mask))
    }

    /// Those of them that the limits allow too. Where text is inevitable, it has only the usual way to spell that.
    pub fn allowed(&mut self) -> Result<SimpleVob, Error> {
        match &mut self.strict {
            Some(strict) => mask(strict, &self.vocabulary),
            None => self.well_formed().cloned(),
        }
    }

    /// Whether the limits allow this token next. It costs far less than a mask.
    pub fn permits(&mut self, token: u32) -> bool {
        let ends_turn = self.vocabulary.tokenizer.ends_turn(token);
        let matcher = self.strict.as_mut().unwrap_or(&mut self.relaxed);
        let verdict =
            if ends_turn { matcher.is_accepting() } else { matcher.validate_tokens(&[token]).map(|n| n == 1) };
        verdict.unwrap_or(false)
    }

    /// How many of `bytes` the limits allow next.
    pub fn permitted_len(&mut self, bytes: &[u8]) -> usize {
        let tokens = Vec::from_iter(bytes.iter().map_while(|&byte| self.vocabulary.tok_trie().token_id(&[byte])));
        self.strict.as_mut().unwrap_or(&mut self.relaxed).validate_tokens(&tokens).unwrap_or(0)
    }

    /// Takes a token that was forced or permitted, other than the end of the turn.
    pub fn push(&mut self, token: u32) -> Result<(), Error> {
        self.bytes.extend_from_slice(self.vocabulary.tokenizer.bytes(token));
        self.consume(token)
    }

    fn consume(&mut self, token: u32) -> Result<(), Error> {
        self.well_formed = None;
        if let Some(strict) = &mut self.strict {
            strict.consume_token(token).map_err(stuck)?;
        }
        self.relaxed.consume_token(token).map_err(stuck)
    }

    /// Whether the text is whole, and the syntax lets nothing be added to it.
    pub fn is_complete(&self) -> bool {
        self.relaxed.is_stopped() && self.relaxed.stop_reason().is_ok()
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

fn mask(matcher: &mut Matcher, vocabulary: &Vocabulary) -> Result<SimpleVob, Error> {
    let mut mask = matcher.compute_mask_or_eos().map_err(stuck)?;
    if matcher.is_accepting().map_err(stuck)? {
        for &end in &vocabulary.ends {
            mask.allow_token(end);
        }
    }
    Ok(mask)
}

/// The library's own words can quote the reply, and this message may be logged.
fn stuck(_: impl Sized) -> Error {
    Error::new(ErrorKind::Incomplete, "The answer could not be finished, because its schema is too complex to follow.")
}
