//! The decode loop as a state machine: it plans a forward pass, and takes that pass's logits. Draft verification and
//! jump-forward decoding happen here.

mod pass;
mod start;

use std::sync::Arc;
use std::time::Instant;

use promptd_model::{DecodeError, Limits};
use promptd_tokenizer::Tokenizer;
use promptd_util::CancelToken;

pub use self::pass::Pass;
use crate::answer::{Answer, Chosen, Parts, StepError};
use crate::cache::shared;
use crate::context::{Checkpoint, Context};
use crate::images::PlacedImage;
use crate::recheck::Suspect;
use crate::sampler::{LogitsProcessor, LogprobRecorder, Sampler};
use crate::speculation::{Speculation, Target};
use crate::stopwatch::Stopwatch;
use crate::values::{Lookahead, Outlook};
use crate::{ChatModel, Chunk, Completion, Error, ErrorKind, FinishReason, Progress, Stage, Timing};

/// The output head is computed in bands of 32 rows. With one token in this many allowed, half can be skipped.
const FEW_ALLOWED: usize = 64;

pub struct Generation {
    limits: Limits,
    /// The prompt, any text that another model began with, and the reply. The context holds a start of this.
    tokens: Vec<u32>,
    images: Vec<PlacedImage>,
    prompt_len: usize,
    /// Where this model's own tokens start.
    reply_start: usize,
    max_len: usize,
    cached_tokens: usize,
    dropped_turns: usize,
    answer: Answer,
    processor: LogitsProcessor,
    sampler: Sampler,
    /// With one, every token needs all the logits, even a token that is forced.
    logprobs: Option<LogprobRecorder>,
    speculation: Option<Speculation>,
    phase: Phase,
    chunks: Vec<Chunk>,
    /// How many of the reply's tokens have had their text put in a chunk.
    released: usize,
    stopwatch: Stopwatch,
}

enum Phase {
    Decoding,
    LookingAhead(Box<Detour>),
    Ended(FinishReason),
}

/// The model is finishing a value that the mask forbids, in tokens that will be taken back.
struct Detour {
    lookahead: Lookahead,
    /// The mask's choice, which comes next unless the lookahead finds a better.
    token: u32,
    /// Taken before the first pass, if one is needed.
    checkpoint: Option<Checkpoint>,
    /// Those since the checkpoint, including any that still wait for their pass.
    tokens: Vec<u32>,
}

pub struct Generated {
    pub completion: Completion,
    pub timing: Timing,
    pub suspect: Option<Suspect>,
}

impl Generated {
    /// For a reply that needed no model. Without a tokenizer it counts no tokens.
    pub fn composed(completion: Completion, tokenizer: Option<&Tokenizer>) -> Self {
        let completion_tokens = tokenizer.map_or(0, |tokenizer| tokenizer.encode(&completion.text).len());
        let timing = Timing { first_token: Some(Instant::now()), tokens_per_second: 0.0 };
        Self { completion: Completion { completion_tokens, ..completion }, timing, suspect: None }
    }
}

impl Generation {
    /// An image is encoded here, one for each pass, so that the embeddings of a long series are never all in memory. A
    /// draft fills the pass up to `max_rows` tokens.
    pub fn plan_pass(
        &mut self,
        model: &mut ChatModel,
        context: &mut Context,
        cancel: &Arc<CancelToken>,
        max_rows: usize,
    ) -> Result<Pass, StepError> {
        if cancel.is_cancelled() {
            return Err(DecodeError::Cancelled.into());
        }
        context.sync();
        let n_past = context.tokens().len();
        if let Some(image) = self.images.iter().find(|image| n_past < image.end) {
            let tiles = model.encoder_cache.tiles(image, &mut *model.decoder, &mut context.state.usage, cancel)?;
            return Ok(Pass::Image { tokens: self.tokens[n_past..image.end].to_vec(), tiles });
        }
        if let Phase::LookingAhead(detour) = &self.phase {
            let tokens = self.tokens.iter().chain(&detour.tokens).skip(n_past).copied().collect();
            return Ok(Pass::Lookahead { tokens });
        }
        let mut tokens = self.tokens[n_past..].to_vec();
        let room = (self.max_len - self.tokens.len() - 1).min(max_rows.saturating_sub(tokens.len()));
        let draft = match &mut self.speculation {
            Some(speculation) if room > 0 => {
                let is_alone = max_rows == model.decoder.max_draft();
                let is_free = tokens.len() == 1 && self.tokens.len() > self.reply_start && self.answer.is_prose();
                let drafter = model.drafter.as_mut().filter(|_| is_alone && is_free);
                let target = Target { text: &self.tokens, state: &*context.state.kv, sampler: &self.sampler, cancel };
                speculation.draft(&target, self.answer.inevitable(), drafter, room, self.limits.vocabulary)
            }
            _ => Vec::new(),
        };
        tokens.extend_from_slice(&draft);
        let among =
            self.answer.allowed_if_at_most(self.limits.vocabulary / FEW_ALLOWED)?.filter(|_| self.logprobs.is_none());
        Ok(Pass::Decode { tokens, drafted: draft.len(), among })
    }

    /// The prompt and the reply so far.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// With `n_past` of its tokens in the KV cache.
    pub fn progress(&self, n_past: usize) -> Progress {
        if n_past >= self.prompt_len {
            return Progress { stage: Stage::Decode, done: self.tokens.len() - self.reply_start, total: None };
        }
        let stage = if self.has_images_after(n_past) { Stage::Picture } else { Stage::Prefill };
        Progress { stage, done: n_past, total: Some(self.prompt_len) }
    }

    pub fn has_images_after(&self, n_past: usize) -> bool {
        self.images.last().is_some_and(|image| n_past < image.end)
    }

    /// The slots that it has filled after its next pass, if that has no draft.
    pub fn next_len(&self) -> usize {
        self.tokens.len() + if let Phase::LookingAhead(detour) = &self.phase { detour.tokens.len() } else { 0 }
    }

    /// The most that its prompt and its reply can fill.
    pub fn max_len(&self) -> usize {
        self.max_len
    }

    /// Some more `tokens` came from another sequence, and were not computed.
    pub fn count_as_cached(&mut self, tokens: usize) {
        if self.released == 0 {
            self.cached_tokens = (self.cached_tokens + tokens).min(self.prompt_len - 1);
        }
    }

    /// Lets go of the pages that it holds beside its context.
    pub fn release_checkpoint(&mut self) {
        if let Phase::LookingAhead(detour) = &mut self.phase
            && let Some(checkpoint) = &mut detour.checkpoint
        {
            checkpoint.release();
        }
    }

    /// Takes the logits that `pass` has left in `context`.
    pub fn accept(&mut self, context: &mut Context, pass: &Pass) -> Result<(), StepError> {
        match pass {
            Pass::Image { .. } => return Ok(()),
            Pass::Decode { tokens, drafted, .. } => {
                self.stopwatch.lap(self.released, Instant::now());
                self.sample_and_verify(context, &tokens[tokens.len() - drafted..])?;
            }
            Pass::Lookahead { .. } => {
                if let Phase::LookingAhead(detour) = &mut self.phase {
                    detour.lookahead.choose(context.logits())?;
                }
            }
        }
        self.look_ahead(context)
    }

    pub fn cancel(&mut self) {
        self.phase = Phase::Ended(FinishReason::Cancelled);
        self.release();
    }

    /// Ends the reply here, as a stop string would.
    pub fn stop(&mut self) {
        if !self.has_ended() {
            self.phase = Phase::Ended(FinishReason::Stop);
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended(_))
    }

    pub fn take_chunks(&mut self) -> impl Iterator<Item = Chunk> {
        self.chunks.drain(..)
    }

    /// For a generation that has ended, or has met a `failure`. Either way its prompt is worth caching.
    pub fn finish(self, model: &mut ChatModel, context: &Context, failure: Option<Error>) -> Result<Generated, Error> {
        let timing = self.stopwatch.stop(self.tokens.len() - self.reply_start, Instant::now());
        if let Some(cache) = &mut model.prefix_cache {
            context.save_to(cache, self.prompt_len, self.cached_tokens);
        }
        let reason = match (failure, self.phase) {
            (Some(error), _) => return Err(error),
            (None, Phase::Ended(reason)) => reason,
            (None, _) => FinishReason::Cancelled,
        };
        let Parts { text, thinking, calls, confidence, suspect, unfinished } = self.answer.into_parts(reason)?;
        // How sure another model was of its part is not known.
        let confidence = confidence.filter(|_| self.reply_start == self.prompt_len);
        let completion = Completion {
            text,
            thinking,
            finish_reason: if calls.is_empty() { reason } else { FinishReason::ToolCalls },
            tool_calls: calls,
            confidence: confidence.map(|confidence| (f64::from(confidence) * 1000.0).round() / 1000.0),
            logprobs: self.logprobs.map(LogprobRecorder::into_all).unwrap_or_default(),
            prompt_tokens: self.prompt_len,
            cached_tokens: self.cached_tokens,
            completion_tokens: self.tokens.len() - self.prompt_len,
            dropped_turns: (self.dropped_turns > 0).then_some(self.dropped_turns),
        };
        match unfinished.filter(|_| reason != FinishReason::Cancelled) {
            Some(part) => Err(incomplete(part, completion)),
            None => Ok(Generated { completion, timing, suspect }),
        }
    }

    /// Verifies the `draft`, whose logits are there already: samples for as long as the tokens match it. The sampler
    /// never learns of the draft, so the answer is the same with and without one.
    fn sample_and_verify(&mut self, context: &mut Context, draft: &[u32]) -> Result<(), StepError> {
        let draft_start = self.tokens.len();
        let vocabulary = self.limits.vocabulary;
        let mut accepted = 0;
        let outcome = loop {
            let row = context.logits().len() - (draft.len() - accepted + 1) * vocabulary;
            if let Err(error) = self.sample_one(&context.logits()[row..][..vocabulary]) {
                break Err(error);
            }
            let new = &self.tokens[draft_start..];
            if !matches!(self.phase, Phase::Decoding) {
                break Ok(());
            } else if !draft.starts_with(new) {
                accepted = shared(draft, new);
                break Ok(());
            }
            accepted = new.len();
        };
        if let Some(speculation) = self.speculation.as_mut().filter(|_| !draft.is_empty()) {
            speculation.learn(accepted);
            context.truncate(draft_start + accepted);
        }
        outcome
    }

    fn sample_one(&mut self, logits: &[f32]) -> Result<(), StepError> {
        if let Some(logprobs) = &mut self.logprobs {
            logprobs.observe(logits);
            if let Some(token) = self.answer.forced() {
                return Ok(self.push_chosen(token)?);
            }
        }
        let is_penalised = self.processor.has_penalties() && self.answer.is_prose();
        let logits = self.processor.apply(logits, if is_penalised { &self.tokens } else { &[] });
        match self.answer.choose(logits, &mut self.sampler)? {
            Chosen { token, lookahead: None } => Ok(self.push_chosen(token)?),
            Chosen { token, lookahead: Some(lookahead) } => {
                self.phase =
                    Phase::LookingAhead(Box::new(Detour { lookahead, token, checkpoint: None, tokens: Vec::new() }));
                Ok(())
            }
        }
    }

    /// Moves any detour on, to its next pass or to its end.
    fn look_ahead(&mut self, context: &mut Context) -> Result<(), StepError> {
        let Phase::LookingAhead(detour) = &mut self.phase else { return Ok(()) };
        let room = self.limits.context - self.tokens.len() - detour.tokens.len();
        let intent = match detour.lookahead.advance(self.answer.mentions(), room)? {
            Outlook::Forward(tokens) => {
                detour.checkpoint.get_or_insert_with(|| context.checkpoint());
                detour.tokens.extend(tokens);
                return Ok(());
            }
            Outlook::Indifferent => None,
            Outlook::Meant(intent) => Some(intent),
        };
        if let Some(checkpoint) = &detour.checkpoint {
            context.rewind(checkpoint);
        }
        let token = intent.and_then(|intent| self.answer.expect(intent)).unwrap_or(detour.token);
        self.phase = Phase::Decoding;
        Ok(self.push_chosen(token)?)
    }

    fn push_chosen(&mut self, token: u32) -> Result<(), Error> {
        self.push(token)?;
        if !self.has_ended() {
            self.release();
        }
        self.push_forced()
    }

    /// Jump-forward decoding: forced tokens need no logits, so they pile up and go to the decoder as one batch. Their
    /// text waits for that pass, or the first would seem to come before the prompt was read.
    fn push_forced(&mut self) -> Result<(), Error> {
        while !self.has_ended()
            && self.logprobs.is_none()
            && let Some(token) = self.answer.forced()
        {
            self.push(token)?;
        }
        if self.has_ended() {
            self.release();
        }
        Ok(())
    }

    fn push(&mut self, token: u32) -> Result<(), Error> {
        self.tokens.push(token);
        if let Some(logprobs) = &mut self.logprobs {
            logprobs.record(token);
        }
        let is_full = self.tokens.len() == self.max_len;
        if let Some(reason) = self.answer.push(token)?.or(is_full.then_some(FinishReason::Length)) {
            self.answer.flush(reason);
            self.phase = Phase::Ended(reason);
        }
        Ok(())
    }

    fn release(&mut self) {
        self.released = self.tokens.len() - self.reply_start;
        let thinking = self.answer.take_thinking(self.has_ended());
        let text = self.answer.take_released().to_owned();
        if !text.is_empty() || !thinking.is_empty() {
            let logprobs = self.logprobs.as_mut().map(LogprobRecorder::take_new).unwrap_or_default();
            self.chunks.push(Chunk { text, thinking, logprobs });
        }
    }
}

pub fn incomplete(part: &str, completion: Completion) -> Error {
    let cause = match completion.finish_reason {
        FinishReason::Length => "The model reached the token limit",
        FinishReason::Repetition => "The model kept repeating itself",
        _ => "The model stopped",
    };
    let error = Error::new(ErrorKind::Incomplete, format!("{cause} before the {part} was complete."));
    Error { at_limit: (completion.finish_reason == FinishReason::Length).then(|| completion.into()), ..error }
}
