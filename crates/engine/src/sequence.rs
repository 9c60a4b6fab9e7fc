//! One chat request from its start to its outcome: the generations that its [`Review`] asks for, one after another.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use promptd_model::{DecodeError, DeviceUsage, SequenceInput, Snapshot};
use promptd_util::CancelToken;

use crate::answer::StepError;
use crate::context::Context;
use crate::generation::{Generated, Generation, Pass};
use crate::review::{Next, Review};
use crate::spec::{GenerationSpec, Purpose};
use crate::step::Standing;
use crate::{ChatModel, Chunk, Error, ErrorKind, Finished, Output, Progress, Sequence, Work};

pub struct ChatSequence {
    work: Work,
    pub(crate) context: Context,
    pub(crate) standing: Standing,
    review: Review,
    stage: Stage,
    /// The start of the answer, as another model wrote it.
    begun: String,
    chunks: VecDeque<Chunk>,
    /// How many bytes of the answer's text were begun or have been put in chunks.
    sent: usize,
    /// Likewise for the log-probabilities of the latest answer.
    sent_logprobs: usize,
}

enum Stage {
    Generating(Box<Generation>, GenerationSpec),
    Finished(Result<Box<Generated>, Error>),
}

impl ChatSequence {
    pub(crate) fn start(model: &mut ChatModel, mut context: Context, work: Work) -> Self {
        let task = work.task.clone();
        let begun = task.begun();
        context.state.usage = DeviceUsage::default();
        let (review, next) = Review::start(work.clone(), Some(model.tokenizer.clone()));
        let mut sequence = Self {
            work,
            context,
            standing: Standing::default(),
            review,
            stage: Stage::placeholder(),
            begun: begun.to_owned(),
            chunks: VecDeque::new(),
            sent: begun.len(),
            sent_logprobs: 0,
        };
        sequence.enter(model, next);
        sequence
    }

    /// Where its passes have run so far.
    pub fn usage(&self) -> &DeviceUsage {
        &self.context.state.usage
    }

    pub(crate) fn cancel_token(&self) -> &CancelToken {
        &self.work.cancel
    }

    /// Unless it has finished.
    pub(crate) fn generation(&self) -> Option<&Generation> {
        match &self.stage {
            Stage::Generating(generation, _) => Some(generation),
            Stage::Finished(_) => None,
        }
    }

    /// Goes on from the first `len` of its tokens, which are in another sequence's `snapshot`.
    pub(crate) fn adopt(&mut self, snapshot: &Snapshot, len: usize) {
        let Some(generation) = self.stage.generation() else { return };
        let before = self.context.tokens().len();
        self.context.adopt(snapshot, &generation.tokens()[..len]);
        generation.count_as_cached(self.context.tokens().len().saturating_sub(before));
    }

    /// Gives up its grant and half of its state, which it will compute again.
    pub(crate) fn give_up_memory(&mut self) {
        self.standing.grant = None;
        self.context.shrink(self.context.tokens().len() / 2);
        if let Some(generation) = self.stage.generation() {
            generation.release_checkpoint();
        }
    }

    /// Runs `work`, in which a panic ends only this sequence.
    pub(crate) fn guarded<T>(
        &mut self,
        model: &mut ChatModel,
        work: impl FnOnce(&mut Self, &mut ChatModel) -> T,
    ) -> Option<T> {
        catch_unwind(AssertUnwindSafe(|| work(self, model))).map_err(|_| self.end_after_panic(model)).ok()
    }

    pub(crate) fn end_after_panic(&mut self, model: &ChatModel) {
        self.stage = Stage::Finished(Err(Error::fault()));
        self.context = Context::new(&*model.decoder);
    }

    /// What it needs of the next forward pass. With `None`, it has ended or was paused instead.
    pub(crate) fn plan_pass(&mut self, model: &mut ChatModel, max_rows: usize) -> Option<Pass> {
        let planned = self.stage.generation()?.plan_pass(model, &mut self.context, &self.work.cancel, max_rows);
        planned.map_err(|error| self.settle(model, Err(error))).ok()
    }

    pub(crate) fn input<'a>(&'a mut self, pass: &'a Pass) -> SequenceInput<'a> {
        let state = self.context.extend(pass.tokens());
        SequenceInput { state, batch: pass.batch(), logits: pass.logits(), cancel: &self.work.cancel }
    }

    /// Takes the result of the pass that it planned.
    pub(crate) fn accept(&mut self, model: &mut ChatModel, pass: &Pass, result: Result<(), DecodeError>) {
        self.context.sync();
        let Some(generation) = self.stage.generation() else { return };
        let progress = result.map_err(StepError::from).and_then(|()| generation.accept(&mut self.context, pass));
        if matches!(&progress, Err(StepError::Decode(error)) if !matches!(error, DecodeError::Cancelled | DecodeError::Paused))
        {
            // What a failed decoder holds must not become the next prompt's prefix.
            self.context.truncate(0);
            if let Some(cache) = &mut model.prefix_cache {
                cache.clear();
            }
        }
        self.settle(model, progress);
    }

    pub(crate) fn into_outcome(self) -> (Context, Result<Finished, Error>) {
        let Stage::Finished(outcome) = self.stage else { panic!("a sequence was finished before its end") };
        let usage = self.context.state.usage.clone();
        let finished =
            outcome.map(|made| Finished { output: Output::Chat(made.completion), usage, timing: made.timing });
        (self.context, finished)
    }

    /// Collects the generation's chunks, and moves on if it is over.
    fn settle(&mut self, model: &mut ChatModel, progress: Result<(), StepError>) {
        let Stage::Generating(generation, spec) = &mut self.stage else { return };
        let failure = match progress {
            Ok(()) | Err(StepError::Decode(DecodeError::Paused)) => None,
            Err(StepError::Decode(DecodeError::Cancelled)) => {
                generation.cancel();
                None
            }
            Err(error) => Some(Error::from(error)),
        };
        let chunks = Vec::from_iter(generation.take_chunks().filter(|_| spec.is_answer()));
        // Another generation may take the place of one that said nothing.
        let is_silent =
            generation.has_ended() && self.sent == 0 && chunks.iter().all(|chunk| chunk.text.trim().is_empty());
        for Chunk { text, thinking, logprobs } in chunks {
            let chunk = match is_silent {
                true => Chunk { thinking, ..Chunk::default() },
                false => Chunk { text: self.review.screen(text), thinking, logprobs },
            };
            self.sent += chunk.text.len();
            self.sent_logprobs += chunk.logprobs.len();
            self.chunks.extend(Some(chunk).filter(|chunk| !chunk.is_empty()));
        }
        if self.review.has_heard_enough() {
            generation.stop();
        }
        if (failure.is_some() || generation.has_ended())
            && let Stage::Generating(generation, spec) = std::mem::replace(&mut self.stage, Stage::placeholder())
        {
            let outcome = generation.finish(model, &self.context, failure);
            let next = self.review.after(&spec, outcome);
            self.enter(model, next);
        }
    }

    fn enter(&mut self, model: &mut ChatModel, next: Next) {
        self.standing.grant = None;
        match next {
            Next::Generate(spec) => {
                if spec.purpose == Purpose::InDigits {
                    self.chunks.clear();
                    self.sent = self.begun.len();
                }
                if spec.is_answer() {
                    self.sent_logprobs = 0;
                }
                let begun = if spec.is_answer() { &self.begun[..] } else { "" };
                match Generation::start(model, &mut self.context, &spec, &self.work.cancel, begun) {
                    Ok(generation) => {
                        self.stage = Stage::Generating(Box::new(generation), spec);
                        self.settle(model, Ok(()));
                    }
                    Err(error) => {
                        let next = self.review.after(&spec, Err(error));
                        self.enter(model, next);
                    }
                }
            }
            Next::Finish(outcome) => {
                let unsent = outcome.as_ref().map(|Generated { completion, .. }| Chunk {
                    logprobs: completion.logprobs.get(self.sent_logprobs..).unwrap_or_default().to_vec(),
                    ..Chunk::text(completion.text.get(self.sent..).unwrap_or_default())
                });
                self.chunks.extend(unsent.ok().filter(|chunk| !chunk.is_empty()));
                self.stage = Stage::Finished(outcome.map(Box::new));
            }
        }
    }
}

impl Stage {
    /// Stands in while one stage becomes the next.
    fn placeholder() -> Self {
        Self::Finished(Err(Error::new(ErrorKind::Internal, "")))
    }

    fn generation(&mut self) -> Option<&mut Generation> {
        match self {
            Self::Generating(generation, _) => Some(generation),
            Self::Finished(_) => None,
        }
    }
}

impl Sequence for ChatSequence {
    fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished(_))
    }

    fn next_chunk(&mut self) -> Option<Chunk> {
        self.chunks.pop_front()
    }

    fn progress(&self) -> Progress {
        self.generation().map(|generation| generation.progress(self.context.tokens().len())).unwrap_or_default()
    }

    fn lacks_memory(&self) -> bool {
        self.standing.lacks_memory
    }
}
