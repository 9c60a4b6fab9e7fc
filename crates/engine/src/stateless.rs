//! An [`Engine`] for a model that keeps nothing from one task to the next, and does each in one step.

use std::time::Instant;

use promptd_model::DeviceUsage;
use promptd_util::CancelToken;

use crate::{Chunk, Engine, Error, Finished, Output, Progress, Sequence, Stage, Task, Timing, Work};

pub trait Stateless {
    /// Does a task of its own kind, and tells where that ran. Once it is cancelled, what it returns counts for nothing.
    fn perform(&mut self, task: &Task, cancel: &CancelToken) -> Result<(Output, DeviceUsage), Error>;
}

pub struct StatelessEngine<M>(pub M);

struct Run {
    work: Work,
    outcome: Option<Result<(Output, DeviceUsage), Error>>,
}

impl Sequence for Run {
    fn is_finished(&self) -> bool {
        self.outcome.is_some()
    }

    fn next_chunk(&mut self) -> Option<Chunk> {
        None
    }

    fn progress(&self) -> Progress {
        if matches!(*self.work.task, Task::Speech(_)) { Stage::Speak } else { Stage::Transcribe }.into()
    }
}

impl<M: Stateless> Engine for StatelessEngine<M> {
    fn start(&mut self, work: Work) -> Box<dyn Sequence> {
        Box::new(Run { work, outcome: None })
    }

    fn step(&mut self, sequences: &mut [&mut dyn Sequence]) {
        let mut runs = sequences.iter_mut().map(|sequence| sequence.downcast_mut::<Run>());
        let Some(run) = runs.find(|run| !run.is_finished() && !run.work.cancel.is_preempted()) else { return };
        let Work { task, cancel, .. } = &run.work;
        let outcome = (!cancel.is_cancelled()).then(|| self.0.perform(task, cancel)).filter(|_| !cancel.is_cancelled());
        run.outcome = outcome.or_else(|| Some(Ok((Output::cancelled(task), DeviceUsage::default()))));
    }

    fn max_parallel(&self) -> usize {
        1
    }

    fn finish(&mut self, sequence: Box<dyn Sequence>) -> Result<Finished, Error> {
        let (output, usage) = sequence.downcast::<Run>().outcome.expect("a sequence is finished only after its end")?;
        Ok(Finished { output, usage, timing: Timing { first_token: Some(Instant::now()), tokens_per_second: 0.0 } })
    }

    fn reset(&mut self) {}
}
