//! One chat request from its start to its outcome: a generation, and perhaps a second one that rechecks it.

use std::collections::VecDeque;
use std::sync::Arc;

use promptd_model::{DecodeError, DeviceUsage, SequenceInput};

use crate::answer::StepError;
use crate::context::Context;
use crate::generation::{Generated, Generation, Pass};
use crate::recheck::Recheck;
use crate::{ChatModel, Completion, Error, ErrorKind, FinishReason, Finished, Output, Sequence, Task, Work};

pub struct ChatSequence {
    work: Work,
    context: Context,
    stage: Stage,
    chunks: VecDeque<String>,
}

enum Stage {
    Answering(Box<Generation>),
    /// The answer stands unless this generation finds a value in it bent.
    Rechecking(Box<Generation>, Box<Generated>),
    Finished(Result<Box<Generated>, Error>),
}

impl ChatSequence {
    pub(crate) fn start(model: &mut ChatModel, mut context: Context, work: Work, begun: &str) -> Self {
        context.state.usage = DeviceUsage::default();
        let stage = match Generation::start(model, &mut context, &work, begun, None) {
            Ok(generation) => Stage::Answering(Box::new(generation)),
            Err(error) => Stage::Finished(Err(error)),
        };
        let mut sequence = Self { work, context, stage, chunks: VecDeque::new() };
        sequence.settle(model, Ok(()));
        sequence
    }

    /// Where its passes have run so far.
    pub fn usage(&self) -> &DeviceUsage {
        &self.context.state.usage
    }

    /// What it needs of the next forward pass. With `None`, it has ended instead.
    pub(crate) fn plan_pass(&mut self, model: &mut ChatModel) -> Option<Pass> {
        let planned = self.stage.generation()?.plan_pass(model, &mut self.context, &self.work.cancel);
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
        if matches!(&progress, Err(StepError::Decode(error)) if *error != DecodeError::Cancelled) {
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

    /// Collects the generation's chunks, and moves to the next stage if it is over.
    fn settle(&mut self, model: &mut ChatModel, progress: Result<(), StepError>) {
        let Some(generation) = self.stage.generation() else { return };
        let failure = match progress {
            Ok(()) => None,
            Err(StepError::Decode(DecodeError::Cancelled)) => {
                generation.cancel();
                None
            }
            Err(error) => Some(Error::from(error)),
        };
        let is_over = failure.is_some() || generation.has_ended();
        if let Stage::Answering(generation) = &mut self.stage {
            self.chunks.extend(generation.take_chunks());
        }
        if !is_over {
            return;
        }
        let placeholder = Stage::Finished(Err(Error::new(ErrorKind::Internal, "")));
        self.stage = match std::mem::replace(&mut self.stage, placeholder) {
            Stage::Answering(generation) => match generation.finish(model, &self.context, failure) {
                Ok(answer) => self.recheck(model, Box::new(answer)),
                Err(error) => Stage::Finished(Err(error)),
            },
            Stage::Rechecking(generation, answer) => {
                let second = generation.finish(model, &self.context, failure);
                Stage::Finished(self.judge(answer, second.err()))
            }
            finished @ Stage::Finished(_) => finished,
        };
        self.settle(model, Ok(()));
    }

    /// The stage that follows a whole `answer`.
    fn recheck(&mut self, model: &mut ChatModel, mut answer: Box<Generated>) -> Stage {
        let Task::Chat(prompt) = &*self.work.task;
        let Some((prompt, recheck)) = answer.suspect.take().and_then(|suspect| Recheck::new(prompt, suspect)) else {
            return Stage::Finished(Ok(answer));
        };
        let work = Work { task: Arc::new(Task::Chat(prompt)), ..self.work.clone() };
        match Generation::start(model, &mut self.context, &work, "", Some(recheck)) {
            Ok(generation) => Stage::Rechecking(Box::new(generation), answer),
            Err(error) => Stage::Finished(self.judge(answer, Some(error))),
        }
    }

    /// What becomes of `answer` once its recheck is over. One that merely ran out of room proves nothing.
    fn judge(&self, mut answer: Box<Generated>, failure: Option<Error>) -> Result<Box<Generated>, Error> {
        let is_final =
            |error: &Error| matches!(error.kind, ErrorKind::OutOfRange | ErrorKind::Internal | ErrorKind::Unavailable);
        if let Some(error) = failure.filter(is_final) {
            return Err(error);
        }
        if self.work.cancel.is_cancelled() {
            let finish_reason = FinishReason::Cancelled;
            answer.completion =
                Completion { finish_reason, tool_calls: Vec::new(), confidence: None, ..answer.completion };
        }
        Ok(answer)
    }
}

impl Stage {
    fn generation(&mut self) -> Option<&mut Generation> {
        match self {
            Self::Answering(generation) | Self::Rechecking(generation, _) => Some(generation),
            Self::Finished(_) => None,
        }
    }
}

impl Sequence for ChatSequence {
    fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished(_))
    }

    fn next_chunk(&mut self) -> Option<String> {
        self.chunks.pop_front()
    }
}
