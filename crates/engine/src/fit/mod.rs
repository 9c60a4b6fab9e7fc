//! Context truncation: makes a conversation fit the context by leaving out its oldest turns.
//!
//! A turn is one or more messages of the user, and all that follows up to the user's next. System messages and the
//! last turn stay.

#[cfg(test)]
mod tests;

use promptd_model::Limits;

use super::template::RenderError;
use crate::{Error, ErrorKind, Message, Role};

pub const DEFAULT_MAX_TOKENS: usize = 1024;
/// Old turns go to leave this much to a reply whose length nobody has named. More would drop what the model could read.
const DEFAULT_SHARE: usize = 256;
/// Ordinary text has about half as many. It decides only what is tried first.
const GENEROUS_BYTES_PER_TOKEN: usize = 8;
/// Only filler has more. Old turns go without being tokenized if they would have to be this dense to fit.
const MOST_BYTES_PER_TOKEN: usize = 32;

/// How a context is shared between a prompt and its reply.
#[derive(Clone, Copy, Debug)]
pub struct ContextBudget {
    context: usize,
    max_tokens: usize,
    /// The longest prompt that can be answered at all.
    limit: usize,
    /// The longest prompt that leaves the reply its share. Old turns go to get below this.
    target: usize,
}

impl ContextBudget {
    pub fn new(limits: Limits, max_tokens: Option<usize>) -> Self {
        let context = limits.context;
        let share = max_tokens.map_or(DEFAULT_SHARE.min(context / 4), |asked| asked.min(context / 2));
        let limit = limits.prompt.min(context.saturating_sub(1));
        Self {
            context,
            max_tokens: max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
            limit,
            target: limit.min(context - share),
        }
    }

    /// The most tokens that a reply to a prompt of this length may have.
    pub fn reply_after(&self, prompt: usize) -> usize {
        self.max_tokens.min(self.context.saturating_sub(prompt))
    }

    fn overflow(&self, prompt: usize) -> Error {
        let Self { context, limit, .. } = *self;
        let message = if limit + 1 < context {
            format!("The prompt has {prompt} tokens, and this model takes at most {limit}.")
        } else {
            format!("The prompt has {prompt} tokens, which leaves no room for a reply in a context of {context}.")
        };
        Error::new(ErrorKind::ContextOverflow, message)
    }
}

#[derive(Debug)]
pub struct Fitted {
    pub ids: Vec<u32>,
    pub dropped_turns: usize,
}

type Encode<'a> = dyn FnMut(&[&Message]) -> Result<Vec<u32>, RenderError> + 'a;

/// Only the template knows what a turn costs, so this is an exponential search over the number of turns. No try has
/// more than twice the turns that fit, however long the history.
pub fn fit(messages: &[Message], budget: ContextBudget, encode: &mut Encode<'_>) -> Result<Fitted, Error> {
    if messages.is_empty() {
        return Err(Error::new(ErrorKind::BadRequest, "The request has no messages."));
    }
    let mut history = History::new(messages, budget.target, encode);
    let turns = history.starts.len();

    let bytes: usize = messages.iter().map(|message| text_bytes(message) + GENEROUS_BYTES_PER_TOKEN).sum();
    if turns > 1
        && bytes / GENEROUS_BYTES_PER_TOKEN <= budget.target
        && let Some(ids) = history.fitting(turns)?
    {
        return Ok(Fitted { ids, dropped_turns: 0 });
    }

    let shortest = history.last(1);
    let mut ids = (history.encode)(&shortest)?;
    if ids.len() > budget.limit {
        return Err(budget.overflow(ids.len()));
    }
    let mut kept = 1;
    let mut too_many = if ids.len() > budget.target { 2 } else { turns + 1 };
    while kept + 1 < too_many {
        let next = if too_many > turns { turns.min(2 * kept) } else { kept.midpoint(too_many) };
        match history.fitting(next)? {
            Some(longer) => (kept, ids) = (next, longer),
            None => too_many = next,
        }
    }

    // Each move of the cut makes the whole history cold. So it moves several turns at once, and then rests.
    let stride = 1 << (kept / 4).max(1).ilog2();
    let dropped_turns = (turns - kept).next_multiple_of(stride);
    if dropped_turns > turns - kept
        && let Some(ids) = history.fitting(turns - dropped_turns)?
    {
        return Ok(Fitted { ids, dropped_turns });
    }
    Ok(Fitted { ids, dropped_turns: turns - kept })
}

struct History<'a, 'e> {
    messages: &'a [Message],
    starts: Vec<usize>,
    target: usize,
    encode: &'a mut Encode<'e>,
}

impl<'a, 'e> History<'a, 'e> {
    fn new(messages: &'a [Message], target: usize, encode: &'a mut Encode<'e>) -> Self {
        Self { messages, starts: turn_starts(messages), target, encode }
    }

    /// The system messages and the last `turns`.
    fn last(&self, turns: usize) -> Vec<&'a Message> {
        from_turn(self.messages, self.starts[self.starts.len() - turns])
    }

    fn fitting(&mut self, turns: usize) -> Result<Option<Vec<u32>>, RenderError> {
        let messages = self.last(turns);
        if messages.iter().copied().map(text_bytes).sum::<usize>() / MOST_BYTES_PER_TOKEN > self.target {
            return Ok(None);
        }
        match (self.encode)(&messages) {
            Ok(ids) => Ok((ids.len() <= self.target).then_some(ids)),
            Err(RenderError::TooLarge | RenderError::Crashed) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// The index of each turn's first message. Never empty. An assistant's greeting before the first question is a turn of
/// its own.
pub fn turn_starts(messages: &[Message]) -> Vec<usize> {
    let mut starts = Vec::new();
    let mut previous = None;
    for (index, message) in messages.iter().enumerate().filter(|(_, message)| message.role != Role::System) {
        if previous.is_none_or(|previous| message.role == Role::User && previous != Role::User) {
            starts.push(index);
        }
        previous = Some(message.role);
    }
    if starts.is_empty() {
        starts.push(0);
    }
    starts
}

/// The messages from the index `start` on, after the system messages that came before it.
pub fn from_turn(messages: &[Message], start: usize) -> Vec<&Message> {
    let (old, recent) = messages.split_at(start);
    old.iter().filter(|message| message.role == Role::System).chain(recent).collect()
}

fn text_bytes(message: &Message) -> usize {
    message.content.len() + message.tool_calls.iter().map(|call| call.arguments.as_str().len()).sum::<usize>()
}
