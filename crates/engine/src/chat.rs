//! A chat model: a tokenizer, a template and a decoder, with the caches that its sequences share.

use std::sync::Arc;

use promptd_gguf::{Gguf, GgufError};
use promptd_model::{Batch, DecodeError, Decoder, Limits, LogitsRequest, SequenceInput};
use promptd_tokenizer::{Tokenizer, TokenizerError};
use promptd_util::CancelToken;

use crate::cache::{PrefixCache, ResidentCache};
use crate::context::Context;
use crate::grammar::Compiler;
use crate::images::EncoderCache;
use crate::sampler::SamplingDefaults;
use crate::speculation::Drafter;
use crate::step::{self, PrefillTurns};
use crate::template::{Setting, Template, TemplateError};
use crate::{ChatSequence, Engine, Error, Finished, Message, Sequence, Work};

pub struct ChatModel {
    pub(crate) tokenizer: Arc<Tokenizer>,
    pub(crate) template: Template,
    pub(crate) compiler: Arc<Compiler>,
    pub(crate) decoder: Box<dyn Decoder>,
    /// Without one, only what the last sequence left is reused.
    pub(crate) prefix_cache: Option<PrefixCache>,
    /// What earlier sequences left on a device that holds whole KV caches.
    pub(crate) resident_cache: ResidentCache,
    pub(crate) encoder_cache: EncoderCache,
    pub(crate) speculates: bool,
    pub(crate) drafter: Option<Drafter>,
    pub(crate) sampling: SamplingDefaults,
    /// What the last sequence left. The next takes it over, with its pages and its buffers.
    pub(crate) idle: Option<Context>,
    pub(crate) prefill_turns: PrefillTurns,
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

impl ChatModel {
    pub fn from_gguf(gguf: &Gguf, decoder: Box<dyn Decoder>) -> Result<Self, LoadError> {
        let model = Self::new(Tokenizer::from_gguf(gguf)?, gguf.get("tokenizer.chat_template")?, decoder)?;
        Ok(Self { sampling: SamplingDefaults::from_gguf(gguf, model.tokenizer.size()), ..model })
    }

    /// `template` is Jinja source. A model without one gets a built-in one.
    pub fn new(tokenizer: Tokenizer, template: Option<&str>, decoder: Box<dyn Decoder>) -> Result<Self, LoadError> {
        let mut template = Template::new(template, &tokenizer)?;
        if let Some(preprocessor) = decoder.preprocessor() {
            template.enable_vision(&tokenizer, preprocessor.family)?;
        }
        let tokenizer = Arc::new(tokenizer);
        Ok(Self {
            compiler: Arc::new(Compiler::new(tokenizer.clone())),
            tokenizer,
            template,
            decoder,
            prefix_cache: None,
            resident_cache: ResidentCache::default(),
            encoder_cache: EncoderCache::default(),
            speculates: true,
            drafter: None,
            sampling: SamplingDefaults::default(),
            idle: None,
            prefill_turns: PrefillTurns::default(),
        })
    }

    /// Tries a template as [`Self::new`] would, where there is no decoder.
    pub fn check_template(tokenizer: &Tokenizer, template: &str) -> Result<(), LoadError> {
        Ok(Template::new(Some(template), tokenizer).map(drop)?)
    }

    pub fn use_prefix_cache(&mut self, cache: PrefixCache) {
        self.prefix_cache = Some(cache);
    }

    pub fn speculate(&mut self, is_on: bool) {
        self.speculates = is_on;
    }

    pub fn use_drafter(&mut self, drafter: Drafter) {
        self.drafter = Some(drafter);
    }

    pub fn limits(&self) -> Limits {
        self.decoder.limits()
    }

    pub fn tokenizer(&self) -> &Arc<Tokenizer> {
        &self.tokenizer
    }

    /// The warm-up: one short pass, which reads all the weights, so that a broken model fails now and not on a request.
    pub fn warm(&mut self, cancel: &CancelToken) -> Result<(), Error> {
        let token = self.tokenizer.bos().or_else(|| self.tokenizer.encode("Hello").pop()).unwrap_or(0);
        self.reset();
        let outcome = self.raw_context().forward(&[token], LogitsRequest::Last, cancel).map(drop);
        self.reset();
        Ok(outcome?)
    }

    /// The prompt for the reply to one message that has no images.
    pub fn prompt_ids(&self, message: &Message) -> Result<Vec<u32>, Error> {
        Ok(self.template.encode(&self.tokenizer, &[message], &[], Setting::default())?)
    }

    /// The decoder with what the last sequence left in it, for a self-test.
    pub fn raw_context(&mut self) -> RawContext<'_> {
        let context = self.idle.get_or_insert_with(|| Context::new(&*self.decoder));
        RawContext { decoder: &mut *self.decoder, context }
    }
}

impl Engine for ChatModel {
    fn start(&mut self, work: Work) -> Box<dyn Sequence> {
        let context = self.idle.take().unwrap_or_else(|| Context::new(&*self.decoder));
        Box::new(ChatSequence::start(self, context, work))
    }

    fn step(&mut self, sequences: &mut [&mut dyn Sequence]) {
        step::run(self, sequences.iter_mut().map(|sequence| sequence.downcast_mut()).collect());
    }

    fn finish(&mut self, sequence: Box<dyn Sequence>) -> Result<Finished, Error> {
        let (context, outcome) = sequence.downcast::<ChatSequence>().into_outcome();
        if let Some(earlier) = self.idle.replace(context) {
            self.resident_cache.park(earlier);
        }
        outcome
    }

    fn reset(&mut self) {
        if let Some(cache) = &mut self.prefix_cache {
            cache.clear();
        }
        self.resident_cache.clear();
        self.raw_context().truncate(0);
    }

    fn takes_images(&self) -> bool {
        self.decoder.preprocessor().is_some()
    }

    fn save(&mut self) {
        if let Some(cache) = &mut self.prefix_cache {
            cache.save();
        }
    }
}

/// Token ids in and logits out, with no template or sampler between.
pub struct RawContext<'a> {
    decoder: &'a mut dyn Decoder,
    context: &'a mut Context,
}

impl RawContext<'_> {
    pub fn tokens(&self) -> &[u32] {
        self.context.tokens()
    }

    /// Keeps at most `keep` tokens.
    pub fn truncate(&mut self, keep: usize) {
        self.context.truncate(keep);
    }

    pub fn forward(
        &mut self,
        tokens: &[u32],
        logits: LogitsRequest<'_>,
        cancel: &CancelToken,
    ) -> Result<&[f32], DecodeError> {
        if cancel.is_cancelled() {
            return Err(DecodeError::Cancelled);
        }
        let state = self.context.extend(tokens);
        let result =
            self.decoder.forward_one(&mut SequenceInput { state, batch: Batch::Tokens(tokens), logits, cancel });
        self.context.sync();
        result.map(|()| self.context.logits())
    }
}
