//! Messages to tokens to text, on any decoder.
//!
//! A prompt goes through [`fit`], which calls the [`template`], into the [`context`]. Each token then comes from the
//! [`sampler`], and goes to the [`reply`] and the guard against [`repetition`].

mod context;
mod fit;
mod repetition;
mod reply;
mod sampler;
mod template;
#[cfg(test)]
mod tests;

use self::context::Context;
use self::fit::{Fitted, Room};
use self::repetition::LoopGuard;
use self::reply::Reply;
use self::sampler::{Sampler, Sampling};
use self::template::{Template, TemplateError};
use crate::api::{Completion, Control, Error, ErrorKind, FinishReason, Prompt};
use crate::decoder::{DecodeError, Decoder, Limits, Usage};
use crate::format::gguf::{Gguf, GgufError};
use crate::format::tokenizer::{Tokenizer, TokenizerError};

/// A model: a tokenizer, a template and a decoder.
pub struct Chat {
    tokenizer: Tokenizer,
    template: Template,
    context: Context,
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
        let template = Template::new(template, &tokenizer)?;
        // An output head can have rows of padding past the last token, which must not be drawn.
        let sampler = Sampler::new(tokenizer.size().min(decoder.limits().vocabulary));
        Ok(Self { tokenizer, template, context: Context::new(decoder), sampler })
    }

    /// Runs one short pass, which reads all the weights, so that a broken model fails now and not on a request.
    pub fn warm(&mut self, control: &Control) -> Result<(), Error> {
        let token = self.tokenizer.bos().or_else(|| self.tokenizer.encode("Hello").pop()).unwrap_or(0);
        self.reset();
        let drawn = self.context.feed(&[token], control).and_then(|logits| self.sampler.draw(logits));
        self.reset();
        drawn.map(drop).map_err(failure)
    }

    /// Answers `prompt`. Cancelled work is a completion too, with the text so far.
    ///
    /// `on_token` is called once for each sampled token, with the answer text that it released, which is often
    /// none. The pieces join to the completion's text.
    pub fn generate(
        &mut self,
        prompt: &Prompt,
        control: &Control,
        on_token: &mut dyn FnMut(&str),
    ) -> Result<Completion, Error> {
        let options = &prompt.options;
        let room = Room::new(self.limits(), options.max_tokens);
        let think = options.think.unwrap_or(false);
        let Fitted { ids, dropped_turns } = fit::fit(&prompt.messages, room, &mut |messages| {
            control.step();
            self.template.encode(&self.tokenizer, messages, think)
        })?;

        let stops = options.stop.iter().map(String::as_str).chain(self.template.stop());
        let mut reply = Reply::new(&self.tokenizer, &ids, stops, self.template.is_transcript());
        let mut guard = LoopGuard::new();
        self.sampler.start(Sampling::from(options));

        let cached_tokens = self.context.resume(&ids);
        let most = room.reply_after(ids.len());
        // What the decoder has yet to see: the rest of the prompt, and later the tokens of each step.
        let mut unfed = ids[cached_tokens..].to_vec();
        let mut completion_tokens = 0;
        let mut end = (most == 0).then_some(FinishReason::Length);
        let finish_reason = loop {
            if let Some(reason) = end {
                break reason;
            }
            let token = match self.context.feed(&unfed, control).and_then(|logits| self.sampler.draw(logits)) {
                Ok(token) => token,
                Err(DecodeError::Cancelled) => break FinishReason::Cancelled,
                Err(error) => {
                    // What a failed decoder holds must not become the next prompt's prefix.
                    self.context.clear();
                    return Err(failure(error));
                }
            };
            completion_tokens += 1;
            end = if self.tokenizer.ends_turn(token) || reply.push(token).is_break() {
                Some(FinishReason::Stop)
            } else if guard.trips_on(token) {
                Some(FinishReason::Repetition)
            } else {
                (completion_tokens == most).then_some(FinishReason::Length)
            };
            if end.is_some() {
                reply.flush();
            }
            on_token(reply.take_released());
            unfed.clear();
            unfed.push(token);
        };

        let (text, thinking) = reply.into_parts();
        Ok(Completion {
            text,
            thinking,
            tool_calls: Vec::new(),
            finish_reason,
            prompt_tokens: ids.len(),
            cached_tokens,
            completion_tokens,
            dropped_turns: (dropped_turns > 0).then_some(dropped_turns),
        })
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

fn failure(error: DecodeError) -> Error {
    Error::new(ErrorKind::Internal, format!("The model could not answer, because {error}."))
}
