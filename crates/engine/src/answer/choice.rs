//! Which token comes next.

use promptd_model::DecodeError;
use promptd_tokenizer::Kind;

use super::{Answer, Chosen, Mode, StepError};
use crate::Error;
use crate::reply::reasoning_tags;
use crate::sampler::{Sampler, SamplingMode};

/// The least byte that starts a character outside ASCII.
const UTF8_LEAD: u8 = 0xc2;

impl Answer {
    /// The next token, if the model has no say in it. It must be pushed next.
    pub fn forced(&mut self) -> Option<u32> {
        if let Some(header) = &self.header {
            return header.forced();
        }
        self.closing.pop_front().or_else(|| self.mode.constrained()?.matcher.forced())
    }

    /// The only tokens among which the next will be chosen, in rising order, if there are no more than `most`. Under
    /// limits on values every logit is needed, to tell how sure the model is.
    pub fn allowed_if_at_most(&mut self, most: usize) -> Result<Option<Vec<u32>>, Error> {
        let allowed = self
            .mode
            .constrained()
            .filter(|it| !it.matcher.has_limits())
            .map(|it| it.matcher.well_formed())
            .transpose()?;
        Ok(allowed.filter(|allowed| allowed.num_set() <= most).map(|allowed| allowed.iter().collect()))
    }

    /// The tokens that will follow unless the reply fails, although the model must still be asked about them.
    pub fn inevitable(&mut self) -> Vec<u32> {
        self.mode.constrained().map(|it| it.matcher.inevitable()).unwrap_or_default()
    }

    /// Whether the next token can be no part of JSON or of a call. Those copy values from the prompt and repeat their
    /// own syntax, which a penalty would bend.
    pub fn is_prose(&self) -> bool {
        let call_tag = self.constraints.tool_set.as_ref().map(|tool_set| tool_set.call_format.open);
        if let Some(block) = self.reply.open_reasoning() {
            return call_tag.is_none_or(|tag| !block.contains(tag));
        }
        let may_call = self.suspects_call() || !self.calls.is_empty() || call_tag.is_some() && !self.reply.has_text();
        matches!(self.mode, Mode::Free) && !may_call && self.header.is_none()
    }

    /// The next token, when none is forced.
    pub fn choose(&mut self, logits: &[f32], sampler: &mut Sampler) -> Result<Chosen, StepError> {
        if let Some(header) = &self.header {
            return Ok(sampler.sample_among(logits, header.allowed().into_iter(), SamplingMode::AsAsked)?.into());
        }
        if let Mode::Constrained(constrained) = &mut self.mode {
            return constrained.choose(logits, sampler);
        }
        if self.constraints.starts_with_word && matches!(self.mode, Mode::Free) && self.reply.closing_tag().is_none() {
            return Ok(self.first_word(logits, sampler)?.into());
        }
        let token = match self.constraints.banned {
            Some(banned) => sampler.sample_except(logits, banned),
            None if self.suspects_call() || !self.calls.is_empty() => sampler.sample_in(logits, SamplingMode::Greedy),
            None => sampler.sample(logits),
        }?;
        let Mode::Pending(pending) = &self.mode else { return Ok(token.into()) };
        match self.reply.closing_tag() {
            // The model would stop without having answered.
            Some(tag) if self.tokenizer.ends_turn(token) => {
                let markup = self.tokenizer.find_markup(tag).next().map(|(_, id)| vec![id]);
                self.closing = markup.unwrap_or_else(|| self.tokenizer.encode(tag)).into();
            }
            Some(_) => return Ok(token.into()),
            None if pending.preface.admits(self.tokenizer.bytes(token)) => return Ok(token.into()),
            None => self.begin_required(&pending.preface.text()),
        }
        self.forced().map_or_else(|| self.choose(logits, sampler), |token| Ok(token.into()))
    }

    /// A token that starts a word, or else the reasoning that was asked for.
    fn first_word(&mut self, logits: &[f32], sampler: &mut Sampler) -> Result<u32, DecodeError> {
        let may_reason = std::mem::take(&mut self.constraints.think);
        let opens_reasoning = |id: u32| reasoning_tags().any(|tag| tag.as_bytes() == self.tokenizer.bytes(id));
        let starts_word = |id: u32| {
            let first = self.tokenizer.bytes(id).trim_ascii_start().first();
            matches!(self.tokenizer.kind(id), Kind::Normal | Kind::Byte)
                && first.is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte >= UTF8_LEAD)
        };
        let allowed =
            (0..self.tokenizer.size() as u32).filter(|&id| starts_word(id) || may_reason && opens_reasoning(id));
        let token = sampler.sample_among(logits, allowed, SamplingMode::AsAsked)?;
        self.constraints.starts_with_word = opens_reasoning(token);
        Ok(token)
    }
}
