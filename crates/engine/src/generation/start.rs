//! From a prompt to a generation that is ready for its first pass.

use promptd_util::CancelToken;

use super::{Generation, Phase};
use crate::answer::{Answer, Constraints};
use crate::cache::{Scope, Scoped};
use crate::context::Context;
use crate::fit::{self, ContextBudget, Fitted};
use crate::harmony::Header;
use crate::images::PromptImage;
use crate::repetition::LoopGuard;
use crate::reply::Reply;
use crate::sampler::{LogitsProcessor, LogprobRecorder, Sampler, Sampling, most_logprob_tokens};
use crate::spec::GenerationSpec;
use crate::speculation::Speculation;
use crate::stopwatch::Stopwatch;
use crate::template::{RenderError, Setting, in_shown_order};
use crate::{ChatModel, Error, FinishReason, raw};

impl Generation {
    /// `begun` is the start of the answer, as another model wrote it. Every refusal comes before `context` changes.
    pub fn start(
        model: &mut ChatModel,
        context: &mut Context,
        spec: &GenerationSpec,
        cancel: &CancelToken,
        begun: &str,
    ) -> Result<Self, Error> {
        let prompt = spec.prompt();
        let ChatModel { tokenizer, template, compiler, decoder, prefix_cache, resident_cache, sampling, .. } = model;
        let options = &sampling.options_for(prompt);
        let limits = decoder.limits();
        let images = PromptImage::all(&in_shown_order(&prompt.messages), decoder.preprocessor())?;
        let mut constraints = Constraints::new(spec, template.call_format(), tokenizer, compiler)?;
        let (messages, prefill) = prompt.split_prefill();
        let has_begun = !(begun.is_empty() && prefill.is_empty());
        let think = constraints.think && !has_begun;
        let setting = Setting { tools: spec.shown_tools(), think, appendix: &spec.appendix, prefill, has_begun };
        let budget = ContextBudget::new(limits, options.max_tokens);
        let Fitted { ids, dropped_turns } = fit::fit(messages, budget, &mut |messages| {
            cancel.step();
            match messages {
                [only] if options.raw => {
                    Some(raw::encode(tokenizer, &only.content)).filter(|ids| !ids.is_empty()).ok_or(RenderError::Empty)
                }
                _ => template.encode(tokenizer, messages, &images, setting),
            }
        })?;

        let stops = options.stop.iter().map(String::as_str).chain(template.stop().filter(|_| !options.raw));
        let is_labelled = ids.last().is_some_and(|&id| tokenizer.bytes(id).ends_with(b":"));
        let mut reply = Reply::new(tokenizer.clone(), &ids, stops, is_labelled);
        if options.raw && !think {
            reply.keep_verbatim();
        }
        constraints.has_headers = !options.raw && Header::is_due(tokenizer, &ids);
        let guard = LoopGuard::new(tokenizer.clone(), ids.clone());
        let mut answer = Answer::new(tokenizer.clone(), compiler.clone(), constraints, reply, guard);
        answer.take_over(prefill, begun)?;

        let preamble = if options.raw { 0 } else { template.preamble_len(tokenizer, &ids, messages, setting) };
        let scope = Scope::new(&prompt.caller, preamble);
        let logprobs = LogprobRecorder::new(options, tokenizer);
        let longest_reply = budget.reply_after(ids.len()).min(most_logprob_tokens(options));
        resident_cache.exchange(context, Scoped { ids: &ids, scope }, &**decoder);
        let cached_tokens = context.resume(Scoped { ids: &ids, scope }, prefix_cache.as_mut(), &**decoder, cancel);
        let inherited = tokenizer.encode(begun);
        // An output head can have rows of padding past the last token, which must not be drawn.
        let vocabulary = tokenizer.size().min(limits.vocabulary);
        let mut generation = Self {
            limits,
            images: PromptImage::place(images, &ids),
            prompt_len: ids.len(),
            reply_start: ids.len() + inherited.len(),
            max_len: ids.len() + longest_reply,
            tokens: [ids, inherited].concat(),
            cached_tokens,
            dropped_turns,
            answer,
            processor: LogitsProcessor::new(vocabulary, options, &sampling.suppressed, tokenizer),
            sampler: Sampler::new(vocabulary, Sampling::from(options)),
            speculation: (model.speculates && logprobs.is_none()).then(Speculation::new),
            logprobs,
            phase: Phase::Decoding,
            chunks: Vec::new(),
            released: 0,
            stopwatch: Stopwatch::default(),
        };
        if generation.tokens.len() >= generation.max_len {
            generation.phase = Phase::Ended(FinishReason::Length);
        }
        generation.push_forced()?;
        Ok(generation)
    }
}
