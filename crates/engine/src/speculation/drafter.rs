//! Drafts from a small model, or from a model's own prediction layer.
//!
//! A draft need not be exact, so the drafter never reads a whole prompt. A model sees the end of the text, and a
//! prediction layer the reply. That bounds its memory and its start-up, and it needs no prefix cache.

use std::time::{Duration, Instant};

use promptd_model::{Batch, DecodeError, Decoder, KvState, LogitsRequest, SequenceInput};
use promptd_util::CancelToken;

use super::pacer::{Pacer, Round};
use crate::context::Context;
use crate::sampler::Sampler;

/// The slots that a drafter needs. When they are full it starts again from the end of the text.
pub const DRAFT_CONTEXT: usize = 1024;
/// The share of those that a start fills.
const START_SHARE: usize = 4;
/// A model also keeps this many of the first tokens, which are its attention sinks.
const SINKS: usize = 4;
/// A reply earns the reading of this many tokens with each of its own, so a short one does not pay for a long prompt.
const READ_PER_TOKEN: usize = 16;
/// The most that are read between two tokens of a stream.
const LONGEST_READ: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DraftSource {
    /// One with the same vocabulary.
    Model,
    PredictionLayer,
}

/// It serves one generation at a time, since several already share each reading of the weights.
pub struct Drafter {
    decoder: Box<dyn Decoder>,
    source: DraftSource,
    context: Context,
    pacer: Pacer,
    /// The number of the last [`Client`], whose tokens the context holds.
    client: u64,
    pub(crate) clock: Box<dyn Fn() -> Duration + Send>,
}

/// What a generation shows its drafter.
pub struct Target<'a> {
    /// All but the last token are in `state`.
    pub text: &'a [u32],
    pub state: &'a dyn KvState,
    pub sampler: &'a Sampler,
    pub cancel: &'a CancelToken,
}

/// One generation's standing with the drafter.
pub struct Client {
    number: u64,
    /// The first token of the text that the drafter has not read, or `None` if it must start again.
    unread: Option<usize>,
    /// The rounds since it was up to date.
    waited: usize,
    sampler: Sampler,
    /// The last round's tokens with their confidence, including one that was not worth verifying.
    guesses: Vec<(u32, f32)>,
    pass: Option<PassUnderWay>,
}

impl Client {
    /// A round goes by without the drafter, so the time until the next one is not that of one pass.
    pub fn sit_out(&mut self) {
        self.pass = None;
    }
}

struct PassUnderWay {
    start: Duration,
    text_len: usize,
    drafted: usize,
}

impl Drafter {
    /// The decoder needs no more context than [`DRAFT_CONTEXT`].
    pub fn new(decoder: Box<dyn Decoder>, source: DraftSource) -> Self {
        let start = Instant::now();
        let context = Context::new(&*decoder);
        Self { decoder, source, context, pacer: Pacer::new(), client: 0, clock: Box::new(move || start.elapsed()) }
    }

    /// Reads its weights, so that the first step that is timed is like any other.
    pub fn warm(&mut self, cancel: &CancelToken) -> Result<(), DecodeError> {
        self.forward(&[0], LogitsRequest::Last, cancel)
    }

    /// Starts a round for the generation that has `client`, and learns from its last one.
    pub(super) fn begin_round<'c>(&mut self, client: &'c mut Option<Client>, target: &Target<'_>) -> &'c mut Client {
        client.take_if(|client| client.number != self.client);
        let client = client.get_or_insert_with(|| {
            self.client += 1;
            let sampler = target.sampler.for_drafts(self.decoder.limits().vocabulary);
            Client { number: self.client, unread: None, waited: 0, sampler, guesses: Vec::new(), pass: None }
        });
        if let Some(pass) = client.pass.take().filter(|pass| pass.text_len < target.text.len()) {
            let new = &target.text[pass.text_len..];
            for (&(guess, confidence), &token) in client.guesses.iter().zip(new) {
                self.pacer.learn_token(confidence, guess == token);
                if guess != token {
                    break;
                }
            }
            let pass_seconds = self.seconds_since(pass.start);
            let steps = client.guesses.len();
            self.pacer.learn_round(&Round { drafted: pass.drafted, tokens: new.len(), steps, pass_seconds });
        }
        client.guesses.clear();
        client.waited += 1;
        client
    }

    /// The pass is about to verify `drafted` tokens, from whatever source.
    pub(super) fn begin_pass(&self, client: &mut Client, text_len: usize, drafted: usize) {
        client.pass = Some(PassUnderWay { start: (self.clock)(), text_len, drafted });
    }

    /// Up to `most` tokens. A failure costs only the draft.
    pub(super) fn draft(&mut self, client: &mut Client, target: &Target<'_>, most: usize) -> Vec<u32> {
        if !self.pacer.is_worth_a_step(1.0) {
            return Vec::new();
        }
        self.try_draft(client, target, most).unwrap_or_else(|_| {
            (client.unread, client.waited) = (None, 0);
            self.pacer.learn_token(0.0, false);
            Vec::new()
        })
    }

    fn try_draft(&mut self, client: &mut Client, target: &Target<'_>, most: usize) -> Result<Vec<u32>, DecodeError> {
        let mut start = (self.clock)();
        let Some(read) = self.catch_up(client, target, most)? else { return Ok(Vec::new()) };
        let mut is_typical = read <= self.decoder.max_draft();
        client.waited = 0;
        client.sampler.follow(target.sampler);
        let checkpoint = self.context.checkpoint();
        let known = self.context.tokens().len();
        let mut draft = Vec::new();
        let mut chance = 1.0;
        loop {
            let (token, confidence) = client.sampler.sample_with_confidence(self.context.logits())?;
            client.guesses.push((token, confidence));
            if is_typical {
                self.pacer.learn_step(self.seconds_since(start));
            }
            chance *= self.pacer.chance(confidence);
            if !self.pacer.is_worth_a_row(chance) {
                break;
            }
            draft.push(token);
            if draft.len() == most || !self.pacer.is_worth_a_step(chance) {
                break;
            }
            (start, is_typical) = ((self.clock)(), true);
            if self.source == DraftSource::PredictionLayer {
                let state = &mut self.context.state.kv;
                let hidden = state.hidden(state.n_past() - 1).unwrap_or_default().to_vec();
                state.set_hidden(hidden.len(), &hidden);
            }
            self.forward(&[token], LogitsRequest::Last, target.cancel)?;
        }
        if self.context.tokens().len() > known {
            self.context.rewind(&checkpoint);
        }
        Ok(draft)
    }

    /// Reads on in the text, and leaves room for `most` more. At its end, returns how many tokens that took, and has the
    /// logits for the next.
    fn catch_up(
        &mut self,
        client: &mut Client,
        target: &Target<'_>,
        most: usize,
    ) -> Result<Option<usize>, DecodeError> {
        let limits = self.decoder.limits();
        let end = target.text.len();
        let window = end.saturating_sub(limits.context / START_SHARE);
        let fits = |&unread: &usize| self.context.tokens().len() + end - unread + most <= limits.context;
        let kept = client.unread.filter(|&unread| (window..end).contains(&unread)).filter(fits);
        let unread = kept.unwrap_or(window)..end;
        let mut hidden = Vec::new();
        let (mut tokens, read) = match self.source {
            DraftSource::Model if unread.len() > client.waited * READ_PER_TOKEN => return Ok(None),
            DraftSource::Model => {
                let read = end.min(unread.start + LONGEST_READ);
                let sinks = if kept.is_some() { 0 } else { SINKS.min(window) };
                ([&target.text[..sinks], &target.text[unread.start..read]].concat(), read)
            }
            DraftSource::PredictionLayer => {
                // Only the last pass has left hidden states, so the tokens of rounds without a draft are passed over.
                let before = |slot: usize| target.state.hidden(slot.checked_sub(1)?);
                let first = end - unread.rev().take_while(|&slot| before(slot).is_some()).count();
                hidden = (first..end).filter_map(before).collect::<Vec<_>>().concat();
                (target.text[first..].to_vec(), end)
            }
        };
        // The text can hold ids that stand for an image.
        tokens.retain(|&id| (id as usize) < limits.vocabulary);
        if kept.is_none() {
            self.context.truncate(0);
        }
        client.unread = Some(read);
        if tokens.is_empty() {
            return Ok(None);
        }
        self.context.state.kv.set_hidden(hidden.len() / tokens.len(), &hidden);
        self.forward(&tokens, if read == end { LogitsRequest::Last } else { LogitsRequest::None }, target.cancel)?;
        Ok((read == end).then_some(tokens.len()))
    }

    fn forward(&mut self, tokens: &[u32], logits: LogitsRequest<'_>, cancel: &CancelToken) -> Result<(), DecodeError> {
        let state = self.context.extend(tokens);
        let result =
            self.decoder.forward_one(&mut SequenceInput { state, batch: Batch::Tokens(tokens), logits, cancel });
        self.context.sync();
        result
    }

    fn seconds_since(&self, start: Duration) -> f32 {
        ((self.clock)() - start).as_secs_f32()
    }
}
