//! Keeps constrained decoding from changing a value.
//!
//! A token mask alone turns 150 into 15 where the maximum is 100. So each token is first picked with only the syntax
//! held. If a limit forbids that token, a [`lookahead`] finds the value that the model meant, and whether it meant one
//! at all. The mask then goes ahead, and the reply fails unless what it gives is that value in other [`words`].

mod explain;
mod field;
mod lookahead;
mod odds;
mod relayed;
mod words;

use std::sync::Arc;

use promptd_tokenizer::Tokenizer;

use self::explain::out_of_range;
pub use self::explain::{is_about_tool, unknown_tool};
use self::field::Field;
pub use self::field::Rules;
use self::lookahead::SURE;
pub use self::lookahead::{Intent, Lookahead, Outlook};
pub use self::odds::Distribution;
use self::odds::{Choice, likelihood};
pub use self::relayed::{Respeller, TokenOdds, repeats_a_key};
pub use self::words::{Mentions, has_numbers_of, with_numbers_in_digits, words};
use self::words::{contains_value, is_same_value, is_value_with_article};
use super::grammar::GrammarMatcher;
use crate::Error;
use crate::tools::spans::{self, Kind, Span, Syntax};

/// A value that is this many bytes longer than the one that was meant is not another spelling of it.
const MAX_RESPELLING: usize = 32;
/// Of the values in one call. More are data, and no command.
const MAX_SUSPECTED: usize = 64;
/// A model is this sure of a member of an enum that the user gave in other words, and less so of its nearest match.
const SYNONYM: f32 = 0.9;

/// Watches the values of one piece of JSON, or of one call.
pub struct ValueGuard {
    tokenizer: Arc<Tokenizer>,
    syntax: Syntax,
    choices: Vec<Choice>,
    doubt: Option<Doubt>,
}

/// A value that the mask is writing in the model's place.
struct Doubt {
    intent: Intent,
    /// What it must come to, in any spelling. No spelling saves a list, or a value whose end was not seen.
    wanted: Option<String>,
    /// For if it does not.
    error: Error,
}

impl ValueGuard {
    pub fn new(tokenizer: Arc<Tokenizer>, syntax: Syntax) -> Self {
        Self { tokenizer, syntax, choices: Vec::new(), doubt: None }
    }

    /// For when a limit of `matcher` forbids the likeliest token.
    pub fn look_ahead(&self, matcher: &mut GrammarMatcher, distribution: &Distribution<'_>) -> Option<Lookahead> {
        if self.is_in_doubt() {
            return None;
        }
        Lookahead::new(self.tokenizer.clone(), self.syntax, matcher, distribution, &self.choices)
    }

    pub fn record(&mut self, choice: Choice) {
        self.choices.push(choice);
    }

    /// Puts the value that the model meant in doubt. If it stands for one member of an enum, returns the text that
    /// leads from what is `written` to the end of that member.
    ///
    /// If a field is being `rechecked`, only a value that the user gave for that field counts.
    pub fn expect(
        &mut self,
        intent: Intent,
        written: &[u8],
        rules: Rules<'_>,
        mentions: &Mentions,
        rechecked: Option<&str>,
    ) -> Option<Vec<u8>> {
        let Intent { text, spans, index, .. } = &intent;
        let span = &spans[*index];
        let field = Field::of(rules, text, spans, *index);
        let meant = (span.is_leaf() && span.is_closed).then(|| span.text(text));
        if rechecked.is_some_and(|name| name != field.name || !meant.as_ref().is_some_and(|meant| mentions.has(meant)))
        {
            return None;
        }
        let member = meant.as_ref().and_then(|meant| member_for(meant, &field, mentions));
        let steering = member.and_then(|member| {
            [&text[..span.content.start], span.spell(member).as_bytes()]
                .concat()
                .strip_prefix(written)
                .map(<[u8]>::to_vec)
        });
        let wanted = member.map(str::to_owned).or(meant);
        let error = out_of_range(&field, text, span);
        self.doubt = Some(Doubt { intent, wanted, error });
        steering
    }

    /// Whether the text so far ends in a value that may yet be refused, and so must not be sent.
    pub fn is_in_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    /// Fails as soon as it is clear that the value in doubt is not the one that was meant.
    pub fn check(&mut self, text: &[u8], has_ended: bool) -> Result<(), Error> {
        let Some(Doubt { intent, wanted, error }) = &self.doubt else { return Ok(()) };
        let Some(wanted) = wanted else { return Err(error.clone()) };
        match spans::find(self.syntax, text).get(intent.index).filter(|span| span.is_closed || has_ended) {
            Some(written) if is_same_value(&written.text(text), wanted) => {
                odds::overwrite(&mut self.choices, written, intent.probability);
                self.doubt = None;
                Ok(())
            }
            None if !has_ended && text.len() <= intent.text.len() + MAX_RESPELLING => Ok(()),
            _ => Err(error.clone()),
        }
    }

    /// The first argument of a whole call that the model may have bent to fit the limits that it saw.
    pub fn suspect_field(&self, text: &[u8], rules: Rules<'_>, mentions: &Mentions) -> Option<String> {
        let spans = spans::find(self.syntax, text);
        let arguments = spans.iter().enumerate().filter(|(_, span)| span.is_leaf() && span.kind != Kind::ToolName);
        arguments.take(MAX_SUSPECTED).find_map(|(index, span)| {
            let field = Field::of(rules, text, &spans, index);
            let value = span.text(text);
            let is_limited = field.is_required && field.has_limits();
            if mentions.has(&value) {
                return (is_limited && mentions.qualifies(&value)).then_some(field.name);
            }
            let enough = if mentions.has_text(&value, false) { SURE } else { SYNONYM };
            let is_guess = is_limited && likelihood(span, &self.choices).whole < enough;
            let is_other_number = field.has_range() && mentions.has_any_number();
            (is_guess || is_other_number).then_some(field.name)
        })
    }

    /// How likely the model found the least certain value in the whole `text`.
    pub fn confidence(&self, text: &[u8]) -> f32 {
        let leaves = spans::find(self.syntax, text).into_iter().filter(Span::is_leaf);
        leaves.map(|leaf| likelihood(&leaf, &self.choices).whole).fold(1.0, f32::min)
    }
}

/// The one member of an enum that is `meant` in another spelling, or that it names if it is a whole sentence.
fn member_for<'f>(meant: &str, field: &'f Field, mentions: &Mentions) -> Option<&'f str> {
    let only = |matches: fn(&str, &str) -> bool| {
        let mut found = field.members().into_iter().filter(|member| matches(meant, member));
        found.next().filter(|_| found.next().is_none())
    };
    only(is_same_value)
        .or_else(|| only(is_value_with_article))
        .or_else(|| only(contains_value).filter(|_| mentions.is_sentence(meant)))
}
