//! A request that a model on another machine answers, as text. It does no I/O.
//!
//! There are no logits to mask, so all that a grammar would enforce is checked afterwards. Each generation that the
//! [`Review`] asks for becomes a [`Query`], whose reply a [`Reader`] takes piece by piece.

mod check;
mod query;
mod reader;
mod shape;
#[cfg(test)]
mod tests;
mod written;

use std::collections::VecDeque;
use std::sync::Arc;

use promptd_model::DeviceUsage;

use self::check::Failure;
use self::query::Form;
pub use self::query::{Offer, Query};
use self::reader::Reader;
pub use self::reader::{CallPiece, Ending, Piece, Stop};
use crate::failover::{Attempt, Setback};
use crate::fit::turn_starts;
use crate::generation::Generated;
use crate::review::{Next, Review};
use crate::spec::{GenerationSpec, Purpose};
use crate::{Chunk, Error, ErrorKind, Finished, Output, Work};

pub struct Relay {
    device: Arc<str>,
    is_streamed: bool,
    review: Review,
    stage: Stage,
    /// Until it is taken.
    query: Option<Query>,
    chunks: VecDeque<Chunk>,
    /// How many bytes of the answer's text have been put in chunks.
    sent: usize,
    /// All the reasoning that has been put in chunks.
    thinking: String,
    usage: DeviceUsage,
}

enum Stage {
    Asking(Box<Reader>, Trial),
    Finished(Box<Attempt>),
}

/// One way of asking for a generation.
struct Trial {
    spec: GenerationSpec,
    form: Form,
    dropped_turns: usize,
    /// Some servers refuse a token limit that the context has no room for, however short the reply would be.
    states_limit: bool,
}

impl Relay {
    /// `device` is where replies will say that they were made.
    pub fn start(work: Work, device: Arc<str>) -> Self {
        let is_streamed = work.is_streamed;
        let (review, next) = Review::start(work, None);
        let mut relay = Self {
            device,
            is_streamed,
            review,
            stage: Stage::placeholder(),
            query: None,
            chunks: VecDeque::new(),
            sent: 0,
            thinking: String::new(),
            usage: DeviceUsage::default(),
        };
        relay.enter(next);
        relay
    }

    /// What to ask next, in place of any earlier query.
    pub fn take_query(&mut self) -> Option<Query> {
        self.query.take()
    }

    pub fn next_chunk(&mut self) -> Option<Chunk> {
        self.chunks.pop_front()
    }

    /// How it has ended, if it has.
    pub fn attempt(&self) -> Option<&Attempt> {
        match &self.stage {
            Stage::Asking(..) => None,
            Stage::Finished(attempt) => Some(attempt),
        }
    }

    pub fn into_attempt(self) -> Attempt {
        let Stage::Finished(attempt) = self.stage else { panic!("a relay was finished before its end") };
        *attempt
    }

    /// Takes the next piece of the query's reply.
    pub fn push(&mut self, piece: Piece) {
        let Some(reader) = self.reader() else { return };
        let verdict = reader.push(piece).map(|()| reader.has_stopped());
        self.usage.npu = Some(self.device.clone());
        let has_stopped = match verdict {
            Ok(has_stopped) => has_stopped,
            Err(failure) => return self.fail(failure),
        };
        self.release();
        if has_stopped || self.review.has_heard_enough() {
            self.end(Ending::of(Stop::Whole));
        }
    }

    /// The query's reply is over.
    pub fn end(&mut self, ending: Ending) {
        self.query.take_if(|_| ending.stop == Stop::Cancelled);
        let Some(reader) = self.reader() else { return };
        let outcome = reader.finish(ending);
        if outcome.as_ref().is_ok_and(|made| !made.completion.is_silent()) {
            self.release();
        }
        match outcome {
            Ok(made) => self.conclude(Ok(made)),
            Err(failure) => self.fail(failure),
        }
    }

    /// The prompt did not fit the model's context. If no shorter one is left to try, `error` says so.
    pub fn overflow(&mut self, error: Error) {
        if self.is_streamed && self.sent > 0 {
            return self.fail(Failure::Broken("read only a part of the prompt, which is too long for it".into()));
        }
        self.unsend();
        let Some(trial) = self.take_trial() else { return };
        let kept = turn_starts(trial.spec.prompt().split_prefill().0).len() - trial.dropped_turns;
        // A cut that moves several turns at once then rests, which keeps the server's prefix cache warm.
        let stride = 1 << (kept / 4).max(1).ilog2();
        if kept > 1 {
            self.ask(Trial { dropped_turns: (trial.dropped_turns + 1).next_multiple_of(stride), ..trial });
        } else if trial.states_limit && self.usage.npu.is_none() {
            self.ask(Trial { states_limit: false, ..trial });
        } else {
            self.lose(Setback::Declined, error);
        }
    }

    /// No reply will come.
    pub fn lose(&mut self, setback: Setback, error: Error) {
        self.query = None;
        self.stage = Stage::Finished(Box::new(Attempt::Lost { setback, error, usage: self.usage.clone() }));
    }

    fn fail(&mut self, failure: Failure) {
        match failure {
            Failure::Refused(error) => self.conclude(Err(error)),
            Failure::Broken(deed) => {
                self.lose(Setback::Corrupt, Error::new(ErrorKind::Incomplete, format!("The server {deed}.")));
            }
            Failure::Evaded => {
                let Some(trial) = self.take_trial() else { return };
                match trial.form.stricter(trial.spec.prompt()) {
                    Some(form) => self.ask(Trial { form, ..trial }),
                    None => {
                        let message = "The server's model called no tool, although the request requires a call.";
                        self.lose(Setback::Declined, Error::new(ErrorKind::Incomplete, message));
                    }
                }
            }
        }
    }

    fn conclude(&mut self, outcome: Result<Generated, Error>) {
        if let Some(trial) = self.take_trial() {
            let next = self.review.after(&trial.spec, outcome);
            self.enter(next);
        }
    }

    fn release(&mut self) {
        let Stage::Asking(reader, trial) = &mut self.stage else { return };
        let chunk = reader.take_chunk();
        if trial.spec.is_answer() {
            let chunk = Chunk { text: self.review.screen(chunk.text), ..chunk };
            self.sent += chunk.text.len();
            self.thinking += &chunk.thinking;
            self.chunks.extend(Some(chunk).filter(|chunk| !chunk.is_empty()));
        }
    }

    /// Takes back what no caller has been given.
    fn unsend(&mut self) {
        if !self.is_streamed {
            self.chunks.clear();
            self.thinking.clear();
            self.sent = 0;
        }
    }

    fn enter(&mut self, next: Next) {
        let outcome = match next {
            Next::Generate(spec) => {
                if spec.purpose == Purpose::InDigits {
                    self.unsend();
                }
                return self.ask(Trial { form: Form::of(&spec), spec, dropped_turns: 0, states_limit: true });
            }
            Next::Finish(outcome) => outcome,
        };
        let finished = outcome.map(|Generated { mut completion, timing, .. }| {
            let unsent = Chunk::text(completion.text.get(self.sent..).unwrap_or_default());
            self.chunks.extend(Some(unsent).filter(|chunk| !chunk.is_empty()));
            completion.thinking = Some(std::mem::take(&mut self.thinking)).filter(|thinking| !thinking.is_empty());
            Finished { output: Output::Chat(completion), usage: self.usage.clone(), timing }
        });
        self.query = None;
        self.stage = Stage::Finished(Box::new(Attempt::Over(finished)));
    }

    fn ask(&mut self, trial: Trial) {
        match Reader::new(&trial).and_then(|reader| Ok((reader, Query::new(&trial)?))) {
            Ok((reader, query)) => {
                self.query = Some(query);
                self.stage = Stage::Asking(Box::new(reader), trial);
            }
            Err(error) => {
                let next = self.review.after(&trial.spec, Err(error));
                self.enter(next);
            }
        }
    }

    /// While a query waits to be taken, what comes belongs to an earlier one.
    fn reader(&mut self) -> Option<&mut Reader> {
        match &mut self.stage {
            Stage::Asking(reader, _) if self.query.is_none() => Some(reader),
            _ => None,
        }
    }

    fn take_trial(&mut self) -> Option<Trial> {
        match std::mem::replace(&mut self.stage, Stage::placeholder()) {
            Stage::Asking(_, trial) => Some(trial),
            finished => {
                self.stage = finished;
                None
            }
        }
    }
}

impl Stage {
    /// Stands in while one stage becomes the next.
    fn placeholder() -> Self {
        Self::Finished(Box::new(Attempt::Over(Err(Error::fault()))))
    }
}
