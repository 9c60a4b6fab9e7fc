//! Messages to tokens to text, on any decoder.
//!
//! A prompt goes through [`fit`], which calls the [`template`], into the [`context`], which may have its start in the
//! [`cache`], and is shown the [`pictures`]. The loop in [`generate`] gets logits through [`speculation`], and asks the
//! [`answer`] for each token. That draws from the [`sampler`], within a [`grammar`] for a schema or for [`tools`], whose
//! [`values`] it guards, and passes text to the [`reply`] and the guard against [`repetition`].

mod answer;
mod cache;
mod context;
mod fit;
mod generate;
mod grammar;
mod pictures;
mod proof;
mod recheck;
mod repetition;
mod reply;
mod sampler;
mod speculation;
mod stopwatch;
mod template;
#[cfg(test)]
mod tests;
mod tools;
mod values;
#[cfg(any(test, fuzzing))]
pub mod wishful;

use std::sync::Arc;
use std::time::Instant;

use self::answer::{Answer, Parts, Plan};
pub use self::cache::{Cache, Vault};
use self::cache::{Scope, Scoped};
use self::context::Context;
use self::fit::{Fitted, Room};
use self::generate::{Generation, failure};
use self::grammar::Compiler;
pub use self::pictures::ALBUM_BYTES;
use self::pictures::{Album, Picture};
pub use self::proof::Disproof;
use self::recheck::{Recheck, Suspect};
use self::repetition::LoopGuard;
use self::reply::Reply;
use self::sampler::{Sampler, Sampling};
use self::speculation::Speculation;
use self::stopwatch::Stopwatch;
pub use self::template::sandbox as template_sandbox;
use self::template::{Template, TemplateError};
use crate::api::{Completion, Control, Error, ErrorKind, FinishReason, Prompt, ToolChoice};
use crate::decoder::{DecodeError, Decoder, Limits, Usage, Wanted};
use crate::format::gguf::{Gguf, GgufError};
use crate::format::picture::Framing;
use crate::format::tokenizer::{Tokenizer, TokenizerError};

/// A model: a tokenizer, a template and a decoder.
pub struct Chat {
    tokenizer: Arc<Tokenizer>,
    template: Template,
    compiler: Compiler,
    context: Context,
    /// If the model sees.
    framing: Option<Framing>,
    album: Album,
    speculation: Speculation,
    sampler: Sampler,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Gguf(#[from] GgufError),
    #[error(transparent)]
    Tokenizer(#[from] TokenizerError),
    #[error(transparent)]
    Template(#[from] TemplateError),
}

impl Chat {
    pub fn from_gguf(gguf: &Gguf, decoder: Box<dyn Decoder>) -> Result<Self, LoadError> {
        Self::new(Tokenizer::from_gguf(gguf)?, gguf.get("tokenizer.chat_template")?, decoder)
    }

    /// `template` is Jinja source. A model without one gets a built-in one.
    pub fn new(tokenizer: Tokenizer, template: Option<&str>, decoder: Box<dyn Decoder>) -> Result<Self, LoadError> {
        let (mut template, framing) = (Template::new(template, &tokenizer)?, decoder.framing());
        framing.iter().try_for_each(|framing| template.see(&tokenizer, framing.family))?;
        // An output head can have rows of padding past the last token, which must not be drawn.
        let sampler = Sampler::new(tokenizer.size().min(decoder.limits().vocabulary));
        let tokenizer = Arc::new(tokenizer);
        Ok(Self {
            compiler: Compiler::new(tokenizer.clone()),
            tokenizer,
            template,
            context: Context::new(decoder),
            framing,
            album: Album::default(),
            speculation: Speculation::new(true),
            sampler,
        })
    }

    /// Without one, only the last prompt is kept.
    pub fn use_cache(&mut self, cache: Cache) {
        self.context.use_cache(cache);
    }

    pub fn speculate(&mut self, is_on: bool) {
        self.speculation = Speculation::new(is_on);
    }

    /// Writes the cached prompts to the disk.
    pub fn save(&mut self) {
        self.context.save();
    }

    /// Runs one short pass, which reads all the weights, so that a broken model fails now and not on a request.
    pub fn warm(&mut self, control: &Control) -> Result<(), Error> {
        let token = self.tokenizer.bos().or_else(|| self.tokenizer.encode("Hello").pop()).unwrap_or(0);
        self.reset();
        let drawn = self.context.feed(&[token], Wanted::Last, control).and_then(|logits| self.sampler.draw(logits));
        self.reset();
        drawn.map(drop).map_err(failure)
    }

    /// Answers `prompt`. Cancelled work is a completion too, with the text so far and no calls.
    ///
    /// `on_token` is called once for each token, with the answer text that it released, which is often none.
    /// The pieces join to the completion's text.
    pub fn generate(
        &mut self,
        prompt: &Prompt,
        control: &Control,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<Completion, Error> {
        self.continue_answer(prompt, "", control, on_token)
    }

    /// Goes on with an answer that another model has `begun`. That text is part of the completion and counts towards
    /// its tokens, but is not given to `on_token`.
    pub fn continue_answer(
        &mut self,
        prompt: &Prompt,
        begun: &str,
        control: &Control,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<Completion, Error> {
        let (completion, suspect) = self.answer(prompt, begun, None, control, on_token)?;
        let Some(recheck) = suspect.and_then(|suspect| Recheck::new(prompt, suspect)) else { return Ok(completion) };
        match self.answer(&recheck.prompt, "", Some(&recheck), control, &mut |_| {}) {
            Err(error)
                if matches!(error.kind, ErrorKind::OutOfRange | ErrorKind::Internal | ErrorKind::Unavailable) =>
            {
                Err(error)
            }
            _ if control.is_cancelled() => Ok(Completion {
                finish_reason: FinishReason::Cancelled,
                tool_calls: Vec::new(),
                confidence: None,
                ..completion
            }),
            _ => Ok(completion),
        }
    }

    fn answer(
        &mut self,
        prompt: &Prompt,
        begun: &str,
        recheck: Option<&Recheck>,
        control: &Control,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<(Completion, Option<Suspect>), Error> {
        let options = &prompt.options;
        let pictures = Picture::all(&prompt.messages, self.framing)?;
        let room = Room::new(self.limits(), options.max_tokens);
        let plan = Plan::new(
            prompt,
            recheck.map(|it| it.field.as_str()),
            self.template.dialect(),
            &self.tokenizer,
            &mut self.compiler,
        )?;
        // A small model that sees tools will try to call them.
        let tools = if prompt.tool_choice == ToolChoice::None { &[] } else { &prompt.tools[..] };
        let tools = recheck.map_or(tools, |recheck| std::slice::from_ref(&recheck.shown));
        let think = plan.think && begun.is_empty();
        let Fitted { ids, dropped_turns } = fit::fit(&prompt.messages, room, &mut |messages| {
            control.step();
            self.template.encode(&self.tokenizer, (messages, &pictures), tools, think)
        })?;
        let preamble = self.template.preamble_len(&self.tokenizer, &ids, &prompt.messages, tools, think);
        let scope = Scope::new(&prompt.caller, preamble);

        let stops = options.stop.iter().map(String::as_str).chain(self.template.stop());
        let is_labelled = ids.last().is_some_and(|&id| self.tokenizer.bytes(id).ends_with(b":"));
        let reply = Reply::new(&self.tokenizer, &ids, stops, is_labelled);
        let guard = LoopGuard::new(&self.tokenizer, &ids);
        let mut answer = Answer::new(&self.tokenizer, &mut self.compiler, plan, reply, guard);
        answer.take_over(begun)?;
        self.sampler.start(Sampling::for_prompt(prompt));

        let (said, reply) = (self.tokenizer.encode(begun), room.reply_after(ids.len()));
        let cached_tokens = self.context.resume(Scoped { ids: &ids, scope }, reply, control);
        match self.album.show(&mut self.context, &ids, &pictures, control) {
            // The loop below ends a cancelled request.
            Ok(()) | Err(DecodeError::Cancelled) => {}
            Err(error) => return Err(failure(error)),
        }
        let unfed = [&ids[self.context.fed().len()..], &said].concat();
        let Self { context, speculation, sampler, .. } = self;
        let mut stopwatch = Stopwatch::default();
        let generation =
            Generation { context, speculation, sampler, answer: &mut answer, control, stopwatch: &mut stopwatch };
        let outcome = generation.run(unfed, reply.saturating_sub(said.len()), on_token);
        let end = Instant::now();
        self.context.remember(ids.len(), cached_tokens);
        let (reason, added) = outcome?;

        let Parts { text, thinking, calls, confidence, suspect, unfinished } = answer.into_parts(reason)?;
        let completion = Completion {
            text,
            thinking,
            finish_reason: if calls.is_empty() { reason } else { FinishReason::ToolCalls },
            tool_calls: calls,
            // How sure another model was of its part is not known.
            confidence: confidence.filter(|_| begun.is_empty()).map(|it| (f64::from(it) * 1000.0).round() / 1000.0),
            prompt_tokens: ids.len(),
            cached_tokens,
            completion_tokens: said.len() + added,
            dropped_turns: (dropped_turns > 0).then_some(dropped_turns),
            timing: stopwatch.stop(added, end),
        };
        match unfinished.filter(|_| reason != FinishReason::Cancelled) {
            Some(part) => Err(incomplete(part, completion)),
            None => Ok((completion, suspect)),
        }
    }

    /// Where the work since the last call ran.
    pub fn take_usage(&mut self) -> Usage {
        self.context.take_usage()
    }

    pub fn limits(&self) -> Limits {
        self.context.limits()
    }

    /// Forgets all state, as is needed after a panic.
    pub fn reset(&mut self) {
        self.context.clear();
    }
}

fn incomplete(part: &str, completion: Completion) -> Error {
    let cause = match completion.finish_reason {
        FinishReason::Length => "The model reached the token limit",
        FinishReason::Repetition => "The model kept repeating itself",
        _ => "The model stopped",
    };
    let error = Error::new(ErrorKind::Incomplete, format!("{cause} before the {part} was complete."));
    Error { at_limit: (completion.finish_reason == FinishReason::Length).then(|| completion.into()), ..error }
}
