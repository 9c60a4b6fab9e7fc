//! Failover from a primary that cannot be trusted, such as an NPU card or a server, to a fallback model.
//!
//! The two share neither weights nor tokenizer. So the unit of failover is a request: the fallback starts it again, or
//! goes on from the text that was sent.

mod policy;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use promptd_model::DeviceUsage;

use self::policy::Next;
pub use self::policy::Setback;
use crate::{Chunk, Engine, Error, ErrorKind, Finished, Output, Progress, Prompt, Sequence, Task, Work};

/// An [`Engine`] that can lose a request through no fault of the request's.
pub trait Primary {
    fn start(&mut self, work: Work) -> Box<dyn Sequence>;

    fn step(&mut self, sequences: &mut [&mut dyn Sequence]);

    /// As [`Engine::max_parallel`]. A primary that is out of service need set no limit.
    fn max_parallel(&self) -> usize;

    fn finish(&mut self, sequence: Box<dyn Sequence>) -> Attempt;

    fn reset(&mut self);

    /// The configured path, if it is not tried again because of what its files hold.
    fn refused_path(&self) -> Option<PathBuf>;
}

/// How a primary's attempt at a request ended.
pub enum Attempt {
    Over(Result<Finished, Error>),
    /// `error` is for a caller whom no fallback can help.
    Lost {
        setback: Setback,
        error: Error,
        usage: DeviceUsage,
    },
}

pub struct Failover {
    /// Or the error for a model that has no primary to try.
    primary: Result<Box<dyn Primary>, Error>,
    fallback: Option<Box<dyn Engine>>,
    /// The paths of either, if they could not be used at the start.
    refused: Vec<PathBuf>,
}

struct FailoverSequence {
    work: Work,
    stage: Stage,
    chunks: VecDeque<Chunk>,
    /// The text that the caller has been given, and when that began.
    sent: String,
    first_sent: Option<Instant>,
    /// The reasoning that it has been given. A fallback's own would not follow on from that, and is not sent.
    sent_thinking: String,
    /// The primary that wrote it went wrong.
    is_corrupt: bool,
}

enum Stage {
    Primary(Box<dyn Sequence>),
    /// With where the text that it goes on from was made.
    Fallback(Box<dyn Sequence>, DeviceUsage),
    Finished(Result<Finished, Error>),
}

impl Failover {
    pub fn new(
        primary: Result<Box<dyn Primary>, Error>,
        fallback: Option<Box<dyn Engine>>,
        refused: Vec<PathBuf>,
    ) -> Self {
        Self { primary, fallback, refused }
    }

    /// Collects a sequence's chunks, and ends each of its stages that is over.
    fn settle(&mut self, sequence: &mut FailoverSequence) {
        while sequence.collect_chunks() {
            let placeholder = Stage::Finished(Err(Error::new(ErrorKind::Internal, "")));
            sequence.stage =
                match (std::mem::replace(&mut sequence.stage, placeholder), &mut self.primary, &mut self.fallback) {
                    (Stage::Primary(own), Ok(primary), _) => {
                        let attempt = primary.finish(own);
                        sequence.is_corrupt = matches!(attempt, Attempt::Lost { setback: Setback::Corrupt, .. });
                        self.stage_after(attempt, &sequence.work, &sequence.sent)
                    }
                    (Stage::Fallback(own, usage), _, Some(fallback)) => {
                        Stage::Finished(fallback.finish(own).map(|mut finished| {
                            finished.usage.merge(usage);
                            sequence.include_sent(&mut finished);
                            finished
                        }))
                    }
                    _ => unreachable!("a stage is over only if a model ran it"),
                };
        }
    }

    fn stage_after(&mut self, attempt: Attempt, work: &Work, sent: &str) -> Stage {
        let (setback, error, usage) = match attempt {
            Attempt::Over(outcome) => return Stage::Finished(outcome),
            Attempt::Lost { setback, error, usage } => (setback, error, usage),
        };
        // A fallback that takes no images would blame the request for them.
        let has_images = work.task.has_images();
        let fallback = self.fallback.as_mut().filter(|fallback| !has_images || fallback.takes_images());
        match (policy::decide(setback, !sent.is_empty(), fallback.is_some()), fallback) {
            (next @ (Next::Restart | Next::Continue), Some(fallback)) => {
                let usage = DeviceUsage { npu: usage.npu.filter(|_| next == Next::Continue), fallback: true };
                let task = Arc::new(Task::Chat(Prompt { begun: sent.to_owned(), ..work.task.prompt().clone() }));
                Stage::Fallback(fallback.start(Work { task, ..work.clone() }), usage)
            }
            (Next::Incomplete, _) if error.kind != ErrorKind::Incomplete => {
                let message = "The NPU went wrong during this answer, so the text so far cannot be trusted.";
                Stage::Finished(Err(Error::new(ErrorKind::Incomplete, message)))
            }
            _ => Stage::Finished(Err(error)),
        }
    }
}

impl FailoverSequence {
    /// Makes a fallback's output agree with what the primary sent.
    fn include_sent(&self, finished: &mut Finished) {
        finished.timing.first_token = self.first_sent.or(finished.timing.first_token);
        if !self.sent_thinking.is_empty()
            && !self.is_corrupt
            && let Output::Chat(completion) = &mut finished.output
        {
            completion.thinking = Some(self.sent_thinking.clone());
        }
    }

    /// Returns whether a model has just finished its part.
    fn collect_chunks(&mut self) -> bool {
        let (running, is_primary): (&mut dyn Sequence, _) = match &mut self.stage {
            Stage::Primary(own) => (&mut **own, true),
            Stage::Fallback(own, _) => (&mut **own, false),
            Stage::Finished(_) => return false,
        };
        while let Some(mut chunk) = running.next_chunk() {
            if !self.work.is_streamed {
                continue;
            }
            if is_primary {
                self.first_sent.get_or_insert_with(Instant::now);
                self.sent += &chunk.text;
                self.sent_thinking += &chunk.thinking;
            } else if !self.sent_thinking.is_empty() {
                chunk.thinking.clear();
            }
            self.chunks.extend(Some(chunk).filter(|chunk| !chunk.is_empty()));
        }
        running.is_finished()
    }
}

impl Sequence for FailoverSequence {
    fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished(_))
    }

    fn next_chunk(&mut self) -> Option<Chunk> {
        self.chunks.pop_front()
    }

    fn progress(&self) -> Progress {
        match &self.stage {
            Stage::Primary(own) | Stage::Fallback(own, _) => own.progress(),
            Stage::Finished(_) => Progress::default(),
        }
    }

    fn lacks_memory(&self) -> bool {
        matches!(&self.stage, Stage::Fallback(own, _) if own.lacks_memory())
    }
}

impl Engine for Failover {
    fn start(&mut self, work: Work) -> Box<dyn Sequence> {
        let stage = match &mut self.primary {
            Ok(primary) => Stage::Primary(primary.start(work.clone())),
            Err(error) => {
                let absent =
                    Attempt::Lost { setback: Setback::Clean, error: error.clone(), usage: DeviceUsage::default() };
                self.stage_after(absent, &work, work.task.begun())
            }
        };
        let mut sequence = FailoverSequence {
            sent: work.task.begun().to_owned(),
            work,
            stage,
            chunks: VecDeque::new(),
            first_sent: None,
            sent_thinking: String::new(),
            is_corrupt: false,
        };
        self.settle(&mut sequence);
        Box::new(sequence)
    }

    fn step(&mut self, sequences: &mut [&mut dyn Sequence]) {
        let mut on_primary = Vec::new();
        let mut on_fallback = Vec::new();
        for sequence in sequences.iter_mut() {
            match &mut sequence.downcast_mut::<FailoverSequence>().stage {
                Stage::Primary(own) => on_primary.push(&mut **own),
                Stage::Fallback(own, _) => on_fallback.push(&mut **own),
                Stage::Finished(_) => {}
            }
        }
        if let Ok(primary) = &mut self.primary
            && !on_primary.is_empty()
        {
            primary.step(&mut on_primary);
        }
        if let Some(fallback) = &mut self.fallback {
            fallback.step(&mut on_fallback);
        }
        for sequence in sequences {
            self.settle(sequence.downcast_mut());
        }
    }

    fn max_parallel(&self) -> usize {
        self.primary.as_ref().map_or(usize::MAX, |primary| primary.max_parallel())
    }

    fn finish(&mut self, sequence: Box<dyn Sequence>) -> Result<Finished, Error> {
        match sequence.downcast::<FailoverSequence>().stage {
            Stage::Finished(outcome) => outcome,
            _ => panic!("a sequence was finished before its end"),
        }
    }

    fn reset(&mut self) {
        if let Some(fallback) = &mut self.fallback {
            fallback.reset();
        }
        if let Ok(primary) = &mut self.primary {
            primary.reset();
        }
    }

    fn refused_paths(&self) -> Vec<PathBuf> {
        let of_primary = self.primary.as_ref().ok().and_then(|primary| primary.refused_path());
        self.refused.iter().cloned().chain(of_primary).collect()
    }

    fn save(&mut self) {
        if let Some(fallback) = &mut self.fallback {
            fallback.save();
        }
    }
}
