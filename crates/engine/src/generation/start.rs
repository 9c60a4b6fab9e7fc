//! From a prompt to a generation that is ready for its first pass.

use promptd_util::CancelToken;

use super::{Generation, Phase};
use crate::answer::{Answer, Constraints};
use crate::cache::{Scope, Scoped};
use crate::context::Context;
use crate::fit::{self, ContextBudget, Fitted};
use crate::images::PromptImage;
use crate::repetition::LoopGuard;
use crate::reply::Reply;
use crate::sampler::{Sampler, Sampling};
use crate::spec::GenerationSpec;
use crate::speculation::Speculation;
use crate::stopwatch::Stopwatch;
use crate::template::Setting;
use crate::{ChatModel, Error, FinishReason};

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
        let ChatModel { tokenizer, template, compiler, decoder, prefix_cache, .. } = model;
        let limits = decoder.limits();
        let images = PromptImage::all(&prompt.messages, decoder.preprocessor())?;
        let constraints = Constraints::new(spec, template.call_format(), tokenizer, compiler)?;
        let think = constraints.think && begun.is_empty();
        let setting = Setting { tools: spec.shown_tools(), think, appendix: &spec.appendix };
        let budget = ContextBudget::new(limits, prompt.options.max_tokens);
        let Fitted { ids, dropped_turns } = fit::fit(&prompt.messages, budget, &mut |messages| {
            cancel.step();
            template.encode(tokenizer, messages, &images, setting)
        })?;

        let stops = prompt.options.stop.iter().map(String::as_str).chain(template.stop());
        let is_labelled = ids.last().is_some_and(|&id| tokenizer.bytes(id).ends_with(b":"));
        let reply = Reply::new(tokenizer.clone(), &ids, stops, is_labelled);
        let guard = LoopGuard::new(tokenizer.clone(), ids.clone());
        let mut answer = Answer::new(tokenizer.clone(), compiler.clone(), constraints, reply, guard);
        answer.take_over(begun)?;

        let scope = Scope::new(&prompt.caller, template.preamble_len(tokenizer, &ids, &prompt.messages, setting));
        let longest_reply = budget.reply_after(ids.len());
        let cached_tokens =
            context.resume(Scoped { ids: &ids, scope }, longest_reply, prefix_cache.as_mut(), &**decoder, cancel);
        let inherited = tokenizer.encode(begun);
        // An output head can have rows of padding past the last token, which must not be drawn.
        let sampler = Sampler::new(tokenizer.size().min(limits.vocabulary), Sampling::for_prompt(prompt));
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
            sampler,
            speculation: model.speculates.then(Speculation::new),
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
