//! A model on its NPU as the primary of a failover: runs requests there, and tells whose fault it is when one goes
//! wrong.

use std::any::Any;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::{io, iter};

use promptd_engine::failover::{Attempt, Primary, Setback};
use promptd_engine::{ChatSequence, Chunk, Error, ErrorKind, Finished, Progress, Sequence, Task, Work};
use promptd_model::DeviceUsage;
use promptd_util::CancelToken;

use crate::decoder::{Fault, FaultLatch};
use crate::doubt::{Doubt, doubt};
use crate::supervisor::Supervisor;
use crate::verified::VerifiedModel;
use crate::{Listener, LoadSpec};

pub struct NpuModel {
    name: String,
    supervisor: Supervisor,
}

struct NpuSequence {
    work: Work,
    own: Option<Box<dyn Sequence>>,
    /// Of the load that it started on.
    fault_latch: FaultLatch,
    chunks: VecDeque<Chunk>,
    usage: DeviceUsage,
    attempt: Option<Attempt>,
}

#[allow(clippy::large_enum_variant, reason = "it lasts for one step, and is never stored")]
enum Step {
    Running,
    Ended(Attempt),
    /// The model is out of service.
    Lost(Setback),
}

impl NpuModel {
    /// With `wait`, which can cancel that, it returns once the first attempt at the NPU has ended. `listener` hears of
    /// that end and of every later change.
    pub fn start(name: &str, spec: LoadSpec, listener: Listener, wait: Option<&CancelToken>) -> io::Result<Self> {
        Ok(Self { name: name.to_owned(), supervisor: Supervisor::start(spec, listener, wait)? })
    }

    fn advance(&self, sequence: &mut NpuSequence) {
        let (step, absence) = self.supervisor.with(|model| sequence.advance(model));
        sequence.attempt = match step.unwrap_or_else(|| sequence.lost()) {
            Step::Running => None,
            Step::Ended(attempt) => Some(attempt),
            Step::Lost(setback) => {
                let own_cause = || sequence.fault_latch.get().map(|fault| fault.cause.clone());
                let error = Error::out_of_service(&self.name, &absence.or_else(own_cause).unwrap_or_default());
                Some(Attempt::Lost { setback, error, usage: sequence.usage.clone() })
            }
        };
    }
}

impl NpuSequence {
    /// Starts it, or takes it through one pass.
    fn advance(&mut self, model: &mut VerifiedModel) -> Step {
        let own = match &mut self.own {
            // This is a later load.
            Some(_) if self.fault_latch.get().is_some() => return self.lost(),
            Some(own) => {
                model.engine().step(&mut [&mut **own]);
                own
            }
            unstarted => {
                self.fault_latch = model.fault_latch.clone();
                unstarted.insert(model.engine().start(self.work.clone()))
            }
        };
        self.chunks.extend(iter::from_fn(|| own.next_chunk()));
        if let Some(chat) = (&**own as &dyn Any).downcast_ref::<ChatSequence>() {
            self.usage.clone_from(chat.usage());
        }
        match self.own.take_if(|own| own.is_finished()) {
            Some(own) => {
                let outcome = model.engine().finish(own);
                self.judge(model, outcome)
            }
            None => Step::Running,
        }
    }

    fn lost(&self) -> Step {
        let is_corrupt = self.fault_latch.get().is_some_and(|fault| fault.is_corrupt);
        Step::Lost(if is_corrupt { Setback::Corrupt } else { Setback::Clean })
    }

    /// A model can loop by itself. It is the device that does if it now fails the self-test that it passed at load.
    fn judge(&self, model: &mut VerifiedModel, outcome: Result<Finished, Error>) -> Step {
        let doubt = match &*self.work.task {
            Task::Chat(prompt) => {
                doubt(prompt, outcome.as_ref().map(|made| made.output.completion().expect("a chat model made it")))
            }
            _ => Doubt::None,
        };
        let verdict = match doubt {
            _ if self.fault_latch.get().is_some() => Ok(()),
            Doubt::Looped => model.test(&self.work.cancel),
            Doubt::Masked => model.test_if_suspect(&self.work.cancel),
            Doubt::None => Ok(()),
        };
        if let Some(failure) = verdict.err().filter(|failure| !failure.is_cancelled()) {
            self.fault_latch.get_or_init(|| Fault { cause: format!("after a reply, {failure}"), is_corrupt: true });
            return Step::Lost(Setback::Corrupt);
        }
        match outcome {
            Err(_) if self.fault_latch.get().is_some() => self.lost(),
            Err(error) if error.kind == ErrorKind::ContextOverflow => {
                Step::Ended(Attempt::Lost { setback: Setback::Declined, error, usage: DeviceUsage::default() })
            }
            outcome => Step::Ended(Attempt::Over(outcome)),
        }
    }
}

impl Sequence for NpuSequence {
    fn is_finished(&self) -> bool {
        self.attempt.is_some()
    }

    fn next_chunk(&mut self) -> Option<Chunk> {
        self.chunks.pop_front()
    }

    fn progress(&self) -> Progress {
        self.own.as_ref().map(|own| own.progress()).unwrap_or_default()
    }
}

impl Primary for NpuModel {
    fn start(&mut self, work: Work) -> Box<dyn Sequence> {
        let mut sequence = NpuSequence {
            work,
            own: None,
            fault_latch: FaultLatch::default(),
            chunks: VecDeque::new(),
            usage: DeviceUsage::default(),
            attempt: None,
        };
        self.advance(&mut sequence);
        Box::new(sequence)
    }

    /// A graph runs one sequence, so they take turns. Each keeps its KV cache while the NPU has enough of them.
    fn step(&mut self, sequences: &mut [&mut dyn Sequence]) {
        for sequence in sequences.iter_mut().filter(|sequence| !sequence.is_finished()) {
            self.advance(sequence.downcast_mut());
        }
    }

    fn max_parallel(&self) -> usize {
        if self.supervisor.with(|_| ()).0.is_some() { 1 } else { usize::MAX }
    }

    fn finish(&mut self, sequence: Box<dyn Sequence>) -> Attempt {
        sequence.downcast::<NpuSequence>().attempt.expect("a sequence is finished only after its end")
    }

    fn reset(&mut self) {
        self.supervisor.with(|model| model.engine().reset());
    }

    fn refused_path(&self) -> Option<PathBuf> {
        self.supervisor.refused_folder()
    }
}
