//! Feeds guessed tokens behind the real ones, since a short batch reads the weights only once.
//!
//! The sampler never learns of it. It gets the logits that it would have had anyway, and where it then draws the token
//! that was guessed, the next ones are there already. So the answer is the same at any temperature.

mod lookup;

use self::lookup::Lookup;
use super::cache::shared;
use super::context::Context;
use crate::api::Control;
use crate::decoder::{DecodeError, Wanted};

pub struct Speculation {
    is_on: bool,
    lookup: Lookup,
    /// The prompt and the reply, as far as logits were asked for. The context holds this, and then any guesses.
    text: Vec<u32>,
    /// Where in the text the last guesses began, while they are still in the context.
    guessed_from: Option<usize>,
    /// Whether they came from the lookup, and not from a grammar.
    were_looked_up: bool,
    /// A row of logits for after each of them.
    rows: Vec<f32>,
}

impl Speculation {
    pub fn new(is_on: bool) -> Self {
        Self {
            is_on,
            lookup: Lookup::new(),
            text: Vec::new(),
            guessed_from: None,
            were_looked_up: false,
            rows: Vec::new(),
        }
    }

    /// Begins a reply, after what the context holds.
    pub fn start(&mut self, context: &Context) {
        context.fed().clone_into(&mut self.text);
        (self.lookup, self.guessed_from) = (Lookup::new(), None);
    }

    /// Adds `tokens`, which must be some, and returns the logits for what follows. `among` are the only ones needed, if
    /// they are few. `inevitable` tokens make better guesses than any lookup. No more than `room` tokens will be fed
    /// after these.
    pub fn logits<'a>(
        &'a mut self,
        context: &'a mut Context,
        tokens: &[u32],
        among: Option<&[u32]>,
        inevitable: &[u32],
        room: usize,
        control: &Control,
    ) -> Result<&'a [f32], DecodeError> {
        let vocabulary = context.limits().vocabulary;
        self.text.extend_from_slice(tokens);
        if let Some(from) = self.guessed_from
            && context.fed()[from..].starts_with(&self.text[from..])
        {
            return Ok(&self.rows[(self.text.len() - from - 1) * vocabulary..][..vocabulary]);
        }
        self.settle(context);

        let unfed = &self.text[context.fed().len()..];
        let most = if self.is_on { context.max_trial().saturating_sub(unfed.len()).min(room) } else { 0 };
        self.were_looked_up = most > 0 && inevitable.is_empty();
        let guesses = if self.were_looked_up {
            self.lookup.guess(&self.text, most)
        } else {
            &inevitable[..most.min(inevitable.len())]
        };
        // The text can hold ids that stand for something other than a token.
        let guesses = &guesses[..guesses.iter().take_while(|&&id| (id as usize) < vocabulary).count()];
        if guesses.is_empty() {
            return context.feed(unfed, among.map_or(Wanted::Last, Wanted::Among), control);
        }
        self.guessed_from = Some(self.text.len());
        let logits = context.feed(&[unfed, guesses].concat(), Wanted::All, control)?;
        let (own, later) = logits[(unfed.len() - 1) * vocabulary..].split_at(vocabulary);
        later.clone_into(&mut self.rows);
        Ok(own)
    }

    /// Takes the guesses that were not borne out back from the context.
    pub fn settle(&mut self, context: &mut Context) {
        if let Some(from) = self.guessed_from.take() {
            let right = shared(context.fed().get(from..).unwrap_or_default(), &self.text[from..]);
            if self.were_looked_up {
                self.lookup.learn(right);
            }
            context.truncate(from + right);
        }
    }
}
