//! Constrained decoding of one part of a reply: samples under the grammar's token mask, and checks the values.

use std::sync::Arc;

use promptd_tokenizer::Tokenizer;

use super::StepError;
use super::constraints::{Constraints, Part};
use crate::Error;
use crate::grammar::schema::fits_doubles;
use crate::grammar::{GrammarMatcher, Validator};
use crate::sampler::{Sampler, SamplingMode};
use crate::tools::Opening;
use crate::tools::spans::Syntax;
use crate::values::{Distribution, Intent, Lookahead, Rules, ValueGuard};

pub struct Constrained {
    tokenizer: Arc<Tokenizer>,
    pub part: Part,
    pub matcher: GrammarMatcher,
    pub values: ValueGuard,
    validator: Option<Arc<Validator>>,
}

/// A token to push next, after any lookahead has been run.
pub struct Chosen {
    pub token: u32,
    pub lookahead: Option<Lookahead>,
}

impl From<u32> for Chosen {
    fn from(token: u32) -> Self {
        Self { token, lookahead: None }
    }
}

impl Constrained {
    pub fn new(tokenizer: Arc<Tokenizer>, constraints: &Constraints, part: Part, matcher: GrammarMatcher) -> Self {
        let syntax = match (part, &constraints.tool_set) {
            (Part::Call(Opening::Proper), Some(tool_set)) => Syntax::Call(tool_set.call_format),
            _ => Syntax::Json,
        };
        let validator = constraints.validator.clone().filter(|_| part == Part::Json);
        Self { values: ValueGuard::new(tokenizer.clone(), syntax), tokenizer, part, matcher, validator }
    }

    pub fn choose(&mut self, logits: &[f32], sampler: &mut Sampler) -> Result<Chosen, StepError> {
        let mode = if self.part == Part::Json && !self.values.is_in_doubt() {
            SamplingMode::AsAsked
        } else {
            SamplingMode::Greedy
        };
        let distribution =
            Distribution::new(logits, sampler.temperature(mode), self.matcher.well_formed()?, &self.tokenizer)?;
        let permitted_best = Some(distribution.likeliest).filter(|&token| self.matcher.permits(token));
        let token = match permitted_best {
            Some(token) if sampler.is_greedy(mode) => token,
            _ => sampler.sample_among(logits, self.matcher.allowed()?.iter().chain(permitted_best), mode)?,
        };
        let lookahead =
            if permitted_best.is_none() { self.values.look_ahead(&mut self.matcher, &distribution) } else { None };
        self.values.record(distribution.choice(token, self.matcher.written().len()));
        Ok(Chosen { token, lookahead })
    }

    /// Takes the value that a lookahead has found. Returns a token in place of the chosen one, if one leads to it.
    pub fn expect(&mut self, constraints: &Constraints, intent: Intent) -> Option<u32> {
        let steering = self.values.expect(
            intent,
            self.matcher.written(),
            self.rules(constraints),
            &constraints.mentions,
            constraints.rechecked.as_deref(),
        )?;
        self.matcher.steer(&steering);
        self.matcher.forced()
    }

    pub fn suspect_field(&self, constraints: &Constraints) -> Option<String> {
        self.values.suspect_field(self.matcher.written(), self.rules(constraints), &constraints.mentions)
    }

    fn rules<'c>(&self, constraints: &'c Constraints) -> Rules<'c> {
        match (self.part, &constraints.tool_set) {
            (Part::Call(Opening::Proper), Some(tool_set)) => Rules::Tools(&tool_set.tools),
            (Part::Call(Opening::Bare(index)), Some(tool_set)) => Rules::Schema(&tool_set.tools[index].parameters),
            _ => Rules::Schema(&constraints.schema),
        }
    }

    /// Fails if the mask has turned the model's value into another, or if the finished JSON does not fit its schema.
    pub fn check_values(&mut self, has_ended: bool) -> Result<(), Error> {
        self.values.check(self.matcher.written(), has_ended)?;
        let Some(validator) = self.validator.as_ref().filter(|_| has_ended) else { return Ok(()) };
        // JSON that cannot be read is refused next.
        let json = serde_json::from_slice(self.matcher.written()).ok().filter(fits_doubles);
        json.map_or(Ok(()), |json| validator.check(&json))
    }
}
