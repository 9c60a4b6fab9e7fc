//! The generation loop: from a prompt's ids to the reason that its reply ended.

use std::time::Instant;

use super::answer::{Answer, Chosen};
use super::context::Context;
use super::sampler::Sampler;
use super::speculation::Speculation;
use super::stopwatch::Stopwatch;
use super::values::{Intent, Lookahead, Mentions, Progress};
use crate::api::{Control, Error, ErrorKind, FinishReason};
use crate::decoder::{DecodeError, Wanted};
use crate::format::picture::Undecodable;

/// The output head is computed in bands of 32 rows. With one token in this many allowed, half can be skipped.
const FEW_ALLOWED: usize = 64;

pub struct Generation<'a, 'r> {
    pub context: &'a mut Context,
    pub speculation: &'a mut Speculation,
    pub sampler: &'a mut Sampler,
    pub answer: &'a mut Answer<'r>,
    pub control: &'a Control,
    pub stopwatch: &'a mut Stopwatch,
}

/// Why no token could be chosen.
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(transparent)]
    Answer(#[from] Error),
}

impl Generation<'_, '_> {
    /// Adds at most `most` tokens to the answer, and counts them. `unfed` is the part of the prompt that the decoder
    /// has yet to see.
    pub fn run(
        mut self,
        unfed: Vec<u32>,
        most: usize,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<(FinishReason, usize), Error> {
        self.speculation.start(self.context);
        let outcome = self.add_tokens(unfed, most, on_token);
        self.speculation.settle(self.context);
        outcome
    }

    fn add_tokens(
        &mut self,
        mut unfed: Vec<u32>,
        most: usize,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<(FinishReason, usize), Error> {
        let (mut count, mut reported) = (0, 0);
        let mut end = (most == 0).then_some(FinishReason::Length);
        loop {
            if let Some(reason) = end {
                return Ok((reason, count));
            }
            // Forced tokens need no logits, so they pile up and go to the decoder as one batch.
            let forced = self.answer.forced();
            let passes = self.context.passes();
            match forced.map_or_else(|| self.sample(&mut unfed, most - count - 1), Ok) {
                Ok(token) => {
                    if self.context.passes() > passes {
                        self.stopwatch.lap(reported, Instant::now());
                    }
                    unfed.push(token);
                    count += 1;
                    end = self.answer.push(token)?.or((count == most).then_some(FinishReason::Length));
                    if let Some(reason) = end {
                        self.answer.flush(reason);
                    }
                }
                Err(StepError::Decode(DecodeError::Cancelled)) => end = Some(FinishReason::Cancelled),
                Err(StepError::Decode(error)) => {
                    // What a failed decoder holds must not become the next prompt's prefix.
                    self.context.clear();
                    return Err(failure(error));
                }
                Err(StepError::Answer(error)) => return Err(error),
            }
            // They are reported only after that batch, or the first would seem to come before the prompt was read.
            if forced.is_none() || end.is_some() {
                (reported..count).for_each(|_| on_token(self.answer.take_released()));
                reported = count;
            }
        }
    }

    /// `room` is how many more tokens the reply may have after this one.
    fn sample(&mut self, unfed: &mut Vec<u32>, room: usize) -> Result<u32, StepError> {
        let among = self.answer.allowed_if_at_most(self.context.limits().vocabulary / FEW_ALLOWED)?;
        let inevitable = self.answer.inevitable();
        let logits = self.speculation.logits(self.context, unfed, among.as_deref(), &inevitable, room, self.control)?;
        unfed.clear();
        let Chosen { token, lookahead } = self.answer.choose(logits, self.sampler)?;
        let Some(lookahead) = lookahead else { return Ok(token) };
        self.speculation.settle(self.context);
        let intent = look_ahead(self.context, lookahead, self.answer.mentions(), self.control)?;
        Ok(intent.and_then(|intent| self.answer.expect(intent)).unwrap_or(token))
    }
}

/// Lets the model finish the value that it wished for, and then takes those tokens back.
fn look_ahead(
    context: &mut Context,
    mut lookahead: Lookahead<'_>,
    mentions: &Mentions<'_>,
    control: &Control,
) -> Result<Option<Intent>, StepError> {
    let mut checkpoint = None;
    let intent = loop {
        match lookahead.advance(mentions, context.limits().context - context.fed().len())? {
            Progress::Feed(tokens) => {
                checkpoint.get_or_insert_with(|| context.checkpoint());
                lookahead.choose(context.feed(&tokens, Wanted::Last, control)?)?;
            }
            Progress::Indifferent => break None,
            Progress::Meant(intent) => break Some(intent),
        }
    };
    if let Some(checkpoint) = checkpoint {
        context.rewind(&checkpoint);
    }
    Ok(intent)
}

pub fn failure(error: DecodeError) -> Error {
    let kind = match error {
        DecodeError::FileChanged => ErrorKind::Unavailable,
        DecodeError::Blind => ErrorKind::Unsupported,
        DecodeError::Picture(Undecodable::TooLarge | Undecodable::OverBudget { .. }) => ErrorKind::TooLarge,
        DecodeError::Picture(Undecodable::OutOfMemory) => ErrorKind::Busy,
        DecodeError::Picture(_) => ErrorKind::BadRequest,
        _ => ErrorKind::Internal,
    };
    Error::new(kind, format!("The model could not answer, because {error}."))
}
