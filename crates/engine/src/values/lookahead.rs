//! Follows the model greedily past a token that a limit forbids, to learn which value it meant.

use std::collections::HashSet;
use std::sync::Arc;

use promptd_tokenizer::Tokenizer;

use super::odds::{Choice, Distribution, Likelihood, likelihood};
use super::words::{Mentions, words};
use crate::answer::StepError;
use crate::grammar::GrammarMatcher;
use crate::tools::spans::{self, Kind, Span, Syntax};

/// A value is the model's own if the model finds it more likely than all others together.
pub const SURE: f32 = 0.5;
/// Text that the user gave is the model's own too, unless one of its tokens was only the best of many guesses.
const DELIBERATE: f32 = 0.1;
/// Enough for any name or number. A longer value is judged by its start.
const MAX_TOKENS: usize = 32;

pub struct Lookahead {
    tokenizer: Arc<Tokenizer>,
    syntax: Syntax,
    temperature: f32,
    /// With no limits on values.
    matcher: GrammarMatcher,
    choices: Vec<Choice>,
    /// Of the value in question, among the spans.
    index: usize,
    /// Tokens that wait for a forward pass.
    pending: Vec<u32>,
    tokens_left: usize,
    has_ended_turn: bool,
    /// Whether several of the user's own words have gone past the limit, so that it is broken whatever follows them.
    has_quoted_user: bool,
}

/// A value that the model meant, and that the limits have kept it from writing its own way.
pub struct Intent {
    /// The text as the model would have it, and the values in that.
    pub text: Vec<u8>,
    pub spans: Vec<Span>,
    pub index: usize,
    pub probability: f32,
}

pub enum Outlook {
    /// These need a forward pass, whose logits go to [`Lookahead::choose`].
    Forward(Vec<u32>),
    /// The model has no opinion, so the mask may choose.
    Indifferent,
    Meant(Intent),
}

impl Lookahead {
    /// `matcher` does not permit the likeliest token of `distribution`. There is nothing to follow if that token
    /// belongs to no value.
    pub(super) fn new(
        tokenizer: Arc<Tokenizer>,
        syntax: Syntax,
        matcher: &mut GrammarMatcher,
        distribution: &Distribution<'_>,
        choices: &[Choice],
    ) -> Option<Self> {
        let Distribution { likeliest, temperature, .. } = *distribution;
        let bytes = if tokenizer.ends_turn(likeliest) { &[] } else { tokenizer.bytes(likeliest) };
        let index = disputed_value(syntax, matcher, bytes)?;
        let mut lookahead = Self {
            tokenizer,
            syntax,
            temperature,
            matcher: matcher.fork_relaxed(),
            choices: [choices, &[distribution.choice(likeliest, matcher.written().len())]].concat(),
            index,
            pending: Vec::new(),
            tokens_left: MAX_TOKENS,
            has_ended_turn: false,
            has_quoted_user: false,
        };
        lookahead.push(likeliest).ok()?;
        Some(lookahead)
    }

    /// `room` is how many more tokens the decoder can take.
    pub fn advance(&mut self, mentions: &Mentions, room: usize) -> Result<Outlook, StepError> {
        loop {
            let mut spans = spans::find(self.syntax, self.matcher.written());
            spans[self.index].is_closed |= self.has_ended_turn;
            let span = &spans[self.index];
            if !self.has_quoted_user && !self.is_opinion(&spans, mentions) {
                return Ok(Outlook::Indifferent);
            }
            let text = span.text(self.matcher.written());
            self.has_quoted_user |= span.is_leaf() && words(&text).len() > 1 && mentions.has_text(&text, true);
            if span.is_closed || self.tokens_left == 0 || self.pending.len() > room {
                let probability = likelihood(span, &self.choices).whole;
                let text = self.matcher.written().to_vec();
                return Ok(Outlook::Meant(Intent { text, spans, index: self.index, probability }));
            }
            match self.matcher.forced() {
                Some(token) => self.push(token)?,
                None => return Ok(Outlook::Forward(std::mem::take(&mut self.pending))),
            }
        }
    }

    pub fn choose(&mut self, logits: &[f32]) -> Result<(), StepError> {
        let distribution = Distribution::new(logits, self.temperature, self.matcher.well_formed()?, &self.tokenizer)?;
        self.choices.push(distribution.choice(distribution.likeliest, self.matcher.written().len()));
        self.push(distribution.likeliest)
    }

    fn push(&mut self, token: u32) -> Result<(), StepError> {
        self.tokens_left -= 1;
        self.has_ended_turn = self.tokenizer.ends_turn(token);
        if !self.has_ended_turn {
            self.pending.push(token);
            self.matcher.push(token)?;
        }
        Ok(())
    }

    /// Whether the value, as far as it goes, is more than a guess. Once false, that cannot turn true again.
    fn is_opinion(&self, spans: &[Span], mentions: &Mentions) -> bool {
        let span = &spans[self.index];
        if likelihood(span, &self.choices).unaided >= SURE {
            return true;
        }
        let is_mentioned = |leaf: &Span| {
            let text = leaf.text(self.matcher.written());
            let Likelihood { weakest, .. } = likelihood(leaf, &self.choices);
            // Raw text stays open until its closing tag is whole.
            let text = if leaf.is_closed { &text } else { text.split("\n<").next().unwrap_or_default() };
            // A temperature above 1 asks for invention, and any prompt has some word that a guess could pick up.
            let is_deliberate = weakest >= DELIBERATE && self.temperature <= 1.0;
            mentions.has_number(text, leaf.is_closed) || is_deliberate && mentions.has_text(text, leaf.is_closed)
        };
        match span.kind {
            Kind::ToolName | Kind::Object => false,
            Kind::Quoted | Kind::SingleQuoted | Kind::Raw | Kind::Scalar => is_mentioned(span),
            Kind::List => {
                let inside = spans[self.index + 1..].iter().take_while(|inner| inner.content.start <= span.content.end);
                // An item that comes again was not given again.
                let mut seen = HashSet::new();
                let mut is_new = |item: &Span| !item.is_closed || seen.insert(item.text(self.matcher.written()));
                let mut items = inside.filter(|inner| inner.is_leaf()).peekable();
                items.peek().is_some() && items.all(|item| is_new(item) && is_mentioned(item))
            }
        }
    }
}

/// The index of the value whose limit stops `bytes`. With no bytes, it is the end of the turn that is stopped.
fn disputed_value(syntax: Syntax, matcher: &mut GrammarMatcher, bytes: &[u8]) -> Option<usize> {
    let permitted = matcher.permitted_len(bytes);
    let at = matcher.written().len() + permitted;
    let spans = spans::find(syntax, &[matcher.written(), bytes].concat());
    let innermost =
        |is_wanted: fn(&Span) -> bool| spans.iter().rposition(|span| is_wanted(span) && span.extent().contains(&at));
    // After a number, either the number or the list can be too short. It is the list if the other mark may follow.
    let is_about_length = match bytes.get(permitted) {
        Some(b',') => matcher.permitted_len(&[&bytes[..permitted], b"]"].concat()) > permitted,
        Some(b']') => matcher.permitted_len(&[&bytes[..permitted], b","].concat()) > permitted,
        _ => false,
    };
    let leaf = spans.iter().position(|span| span.is_leaf() && span.extent().contains(&at));
    let ends_leaf = leaf.is_none_or(|leaf| at == spans[leaf].content.end || at < spans[leaf].content.start);
    match bytes.get(permitted) {
        Some(b',' | b']') if leaf.is_none() || is_about_length && ends_leaf => {
            innermost(|span| !span.is_leaf()).filter(|&index| spans[index].kind == Kind::List)
        }
        _ => leaf,
    }
}
