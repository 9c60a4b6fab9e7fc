//! A stretch of a reply that is bound to a grammar: how its tokens are chosen, and its values checked.

use super::plan::{Part, Plan};
use crate::api::Error;
use crate::chat::generate::StepError;
use crate::chat::grammar::Bound;
use crate::chat::sampler::{Manner, Sampler};
use crate::chat::tools::Opening;
use crate::chat::values::{Distribution, Intent, Lookahead, Rules, Syntax, ValueGuard};
use crate::format::tokenizer::Tokenizer;

pub struct Constrained<'a> {
    tokenizer: &'a Tokenizer,
    pub part: Part,
    pub bound: Bound,
    pub values: ValueGuard<'a>,
}

/// A token to push next, after any lookahead has been run.
pub struct Chosen<'a> {
    pub token: u32,
    pub lookahead: Option<Lookahead<'a>>,
}

impl From<u32> for Chosen<'_> {
    fn from(token: u32) -> Self {
        Self { token, lookahead: None }
    }
}

impl<'a> Constrained<'a> {
    pub fn new(tokenizer: &'a Tokenizer, plan: &Plan<'_>, part: Part, bound: Bound) -> Self {
        let syntax = match (part, &plan.offer) {
            (Part::Call(Opening::Proper), Some(offer)) => Syntax::Call(offer.dialect),
            _ => Syntax::Json,
        };
        Self { tokenizer, part, bound, values: ValueGuard::new(tokenizer, syntax) }
    }

    pub fn choose(&mut self, plan: &Plan<'_>, logits: &[f32], sampler: &mut Sampler) -> Result<Chosen<'a>, StepError> {
        let manner =
            if self.part == Part::Json && !self.values.is_in_doubt() { Manner::AsAsked } else { Manner::Greedy };
        let distribution =
            Distribution::new(logits, sampler.temperature(manner), self.bound.well_formed()?, self.tokenizer)?;
        let wished = Some(distribution.likeliest).filter(|&token| self.bound.permits(token));
        let mut token = match wished {
            Some(token) if sampler.is_greedy(manner) => token,
            _ => sampler.draw_among(logits, self.bound.allowed()?.iter().chain(wished), manner)?,
        };
        if let (Part::Call(_), Some(offer)) = (self.part, &plan.offer)
            && offer.obscure.begins(self.bound.written(), token, self.tokenizer)
        {
            token = offer.obscure.rival(token, logits, self.bound.allowed()?.iter(), self.tokenizer).unwrap_or(token);
        }
        let lookahead = if wished.is_none() { self.values.look_ahead(&mut self.bound, &distribution) } else { None };
        self.values.record(distribution.choice(token, self.bound.written().len()));
        Ok(Chosen { token, lookahead })
    }

    /// Takes the value that a lookahead has found. Returns a token in place of the chosen one, if one leads to it.
    pub fn expect(&mut self, plan: &Plan<'_>, intent: Intent) -> Option<u32> {
        let steering =
            self.values.expect(intent, self.bound.written(), self.rules(plan), &plan.mentions, plan.rechecked)?;
        self.bound.steer(&steering);
        self.bound.forced()
    }

    pub fn suspect_field(&self, plan: &Plan<'_>) -> Option<String> {
        self.values.suspect_field(self.bound.written(), self.rules(plan), &plan.mentions)
    }

    fn rules<'p>(&self, plan: &'p Plan<'_>) -> Rules<'p> {
        match (self.part, &plan.offer) {
            (Part::Call(Opening::Proper), Some(offer)) => Rules::Tools(&offer.tools),
            (Part::Call(Opening::Bare(index)), Some(offer)) => Rules::Schema(&offer.tools[index].parameters),
            _ => Rules::Schema(&plan.schema),
        }
    }

    /// Fails if the mask has turned the model's value into another.
    pub fn check_values(&mut self, has_ended: bool) -> Result<(), Error> {
        self.values.check(self.bound.written(), has_ended)
    }
}
