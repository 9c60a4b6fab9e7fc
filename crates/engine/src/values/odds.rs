//! How likely the model found each token of a value: a softmax over the tokens that the syntax allows.

use std::ops::Range;

use llguidance::toktrie::SimpleVob;
use promptd_model::DecodeError;
use promptd_tokenizer::Tokenizer;

use crate::tools::spans::Span;

/// A token whose logit is this far below the best adds less than a ten-millionth.
const NEGLIGIBLE: f32 = 16.0;

/// The probabilities of the next token.
pub struct Distribution<'a> {
    tokenizer: &'a Tokenizer,
    pub temperature: f32,
    pub likeliest: u32,
    /// The tokens that are not negligible.
    probabilities: Vec<(u32, f32)>,
    /// The probability that the model would have kept to the syntax by itself. It needs every logit to be true.
    compliance: f32,
}

/// A token that the model chose, or that was chosen for it.
#[derive(Clone)]
pub struct Choice {
    /// Where its bytes start and end in the text. The end of a turn counts as one.
    start: usize,
    end: usize,
    probability: f32,
    /// That of all the tokens that would end a value here. Whether `,` or `}` follows says nothing about the value.
    probability_of_ending: f32,
    compliance: f32,
}

/// How likely the model found a value.
#[derive(Clone, Copy, Debug)]
pub struct Likelihood {
    /// Among the values that the syntax allows.
    pub whole: f32,
    /// Among all that it could have written there. A model that wants no number at all is not sure of its best one.
    pub unaided: f32,
    /// That of its least likely token, which does not fall with the value's length.
    pub weakest: f32,
}

impl<'a> Distribution<'a> {
    /// A `temperature` below 1 counts as 1, since it makes the model no surer.
    pub fn new(
        logits: &[f32],
        temperature: f32,
        well_formed: &SimpleVob,
        tokenizer: &'a Tokenizer,
    ) -> Result<Self, DecodeError> {
        let logits = &logits[..logits.len().min(tokenizer.size())];
        let candidates = || well_formed.iter().filter_map(|id| Some((id, *logits.get(id as usize)?)));
        let best = candidates().reduce(|best, next| if next.1 > best.1 { next } else { best });
        let (likeliest, max) = best.filter(|(_, max)| max.is_finite()).ok_or(DecodeError::NotFinite)?;

        let temperature = temperature.max(1.0);
        let scaled = candidates().map(|(id, logit)| (id, (logit - max) / temperature));
        let plausible = scaled.filter(|&(_, exponent)| exponent > -NEGLIGIBLE);
        let mut probabilities = Vec::from_iter(plausible.map(|(id, exponent)| (id, exponent.exp())));
        let total: f32 = probabilities.iter().map(|(_, weight)| weight).sum();
        for (_, weight) in &mut probabilities {
            *weight /= total;
        }

        let exponents = logits.iter().map(|logit| (logit - max) / temperature);
        let compliance = total / exponents.filter(|&exponent| exponent > -NEGLIGIBLE).map(f32::exp).sum::<f32>();
        Ok(Self { tokenizer, temperature, likeliest, probabilities, compliance })
    }

    /// `at` is the length of the text before `token`.
    pub fn choice(&self, token: u32, at: usize) -> Choice {
        let mass = |counts: &dyn Fn(u32) -> bool| -> f32 {
            let counted = self.probabilities.iter().filter(|(id, _)| counts(*id));
            counted.fold(0.0, |mass, (_, probability)| mass + probability)
        };
        let ending = self.ending(token);
        Choice {
            start: at,
            end: at + self.tokenizer.bytes(token).len().max(1),
            probability: mass(&|id| id == token),
            probability_of_ending: mass(&|id| id == token || ending.is_some() && self.ending(id) == ending),
            compliance: self.compliance,
        }
    }

    /// The kind of value that a token would end: a string, a scalar, or a line of raw text.
    fn ending(&self, token: u32) -> Option<u8> {
        match self.tokenizer.bytes(token).first() {
            _ if self.tokenizer.ends_turn(token) => Some(b','),
            Some(b',' | b']' | b'}' | b')') => Some(b','),
            Some(&byte @ (b'"' | b'\'' | b'\n')) => Some(byte),
            _ => None,
        }
    }
}

/// `choices` are in the order of the text. A token that the syntax forced is not among them, and counts as certain.
pub fn likelihood(span: &Span, choices: &[Choice]) -> Likelihood {
    let extent = span.extent();
    let from_first = &choices[choices.partition_point(|choice| choice.end <= extent.start)..];
    let mut likelihood = Likelihood { whole: 1.0, unaided: 1.0, weakest: 1.0 };
    for choice in from_first.iter().take_while(|choice| choice.start < extent.end) {
        let ends_leaf = span.is_leaf() && choice.start >= span.content.end;
        let probability = if ends_leaf { choice.probability_of_ending.min(1.0) } else { choice.probability };
        // Whether a number has quotes, or what follows it, is only syntax.
        let is_content = choice.end > span.content.start && (!ends_leaf || span.content.is_empty());
        likelihood.whole *= probability;
        likelihood.unaided *= probability * if is_content { choice.compliance } else { 1.0 };
        likelihood.weakest = likelihood.weakest.min(probability);
    }
    likelihood
}

/// Gives `span`, the latest value, one `probability` in place of those of its tokens.
pub fn overwrite(choices: &mut Vec<Choice>, span: &Span, probability: f32) {
    let Range { start, end } = span.extent();
    choices.retain(|choice| choice.end <= start || choice.start >= end);
    let choice = Choice { start, end, probability, probability_of_ending: probability, compliance: 1.0 };
    choices.insert(choices.partition_point(|earlier| earlier.end <= start), choice);
}
