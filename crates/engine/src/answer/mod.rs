//! A reply in the making: which tokens may come next, and what each one adds.
//!
//! A reply is free text until a tool call starts, or until the required grammar of its [`constraints`] does, which is
//! after the [`preface`]. From there decoding is constrained. After a call only another call may follow.

mod choice;
mod constrained;
mod constraints;
mod intake;
mod messages;
mod preface;

use std::collections::VecDeque;
use std::sync::Arc;

use promptd_model::DecodeError;
use promptd_tokenizer::Tokenizer;

pub use self::constrained::Chosen;
use self::constrained::Constrained;
pub use self::constraints::Constraints;
use self::constraints::Part;
use self::preface::Preface;
use super::grammar::{Compiler, Grammar};
use super::harmony::{Channel, Header};
use super::recheck::Suspect;
use super::repetition::LoopGuard;
use super::reply::Reply;
use super::tools::ToolCallDetector;
use super::values::{Intent, Mentions};
use crate::{Error, ErrorKind, FinishReason, ToolCall};

/// In one reply. A model that makes more is in a loop.
pub const MAX_CALLS: usize = 32;
/// So is one that makes the same call this often in a row, unless the user may have asked for that.
pub const LOOP_CALLS: usize = 3;

/// Why no token could be chosen.
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(transparent)]
    Answer(#[from] Error),
}

impl From<StepError> for Error {
    fn from(error: StepError) -> Self {
        match error {
            StepError::Decode(error) => error.into(),
            StepError::Answer(error) => error,
        }
    }
}

/// The reason that the reply is over, if it is.
type Step = Result<Option<FinishReason>, Error>;

pub struct Answer {
    tokenizer: Arc<Tokenizer>,
    compiler: Arc<Compiler>,
    constraints: Constraints,
    reply: Reply,
    /// Sees only free text, since JSON may rightly hold a thousand zeros.
    guard: LoopGuard,
    mode: Mode,
    detector: Option<ToolCallDetector>,
    /// While one is being written, it governs the next token instead of the mode.
    header: Option<Header>,
    /// That of the last header.
    channel: Option<Channel>,
    /// The rest of a tag that closes the reasoning for the model.
    closing: VecDeque<u32>,
    calls: Vec<ToolCall>,
    /// The least of the parts that are whole.
    confidence: Option<f32>,
    suspect: Option<Suspect>,
}

/// What governs the next token.
enum Mode {
    /// No grammar, although a tool call may start one.
    Free,
    /// The required grammar has yet to start.
    Pending(Box<Pending>),
    Constrained(Box<Constrained>),
}

struct Pending {
    preface: Preface,
    part: Part,
    grammar: Grammar,
}

impl Mode {
    fn constrained(&mut self) -> Option<&mut Constrained> {
        match self {
            Self::Constrained(constrained) => Some(constrained),
            Self::Free | Self::Pending(_) => None,
        }
    }

    /// The part that is under way, or still owed.
    fn part(&self) -> Option<Part> {
        match self {
            Self::Free => None,
            Self::Pending(pending) => Some(pending.part),
            Self::Constrained(constrained) => Some(constrained.part),
        }
    }
}

pub struct Parts {
    pub text: String,
    pub thinking: Option<String>,
    pub calls: Vec<ToolCall>,
    pub confidence: Option<f32>,
    pub suspect: Option<Suspect>,
    /// What the reply lacks, if it must not pass for whole. Then there are no calls.
    pub unfinished: Option<&'static str>,
}

impl Answer {
    pub fn new(
        tokenizer: Arc<Tokenizer>,
        compiler: Arc<Compiler>,
        mut constraints: Constraints,
        reply: Reply,
        guard: LoopGuard,
    ) -> Self {
        let mode = match constraints.required_grammar.take() {
            Some((part, grammar)) => {
                let may_call = constraints.tool_set.as_ref().filter(|_| part == Part::Json);
                let preface = Preface::new(constraints.think, may_call.map(|tool_set| tool_set.call_format.open));
                Mode::Pending(Box::new(Pending { preface, part, grammar }))
            }
            None => Mode::Free,
        };
        let mut this = Self {
            tokenizer,
            compiler,
            detector: constraints.detector.take(),
            constraints,
            reply,
            guard,
            mode,
            header: None,
            channel: None,
            closing: VecDeque::new(),
            calls: Vec::new(),
            confidence: None,
            suspect: None,
        };
        if this.constraints.has_headers {
            this.open_header();
        } else if let Mode::Pending(pending) = &this.mode
            && !pending.preface.has_choice()
            && this.reply.closing_tag().is_none()
        {
            this.begin_required("");
        }
        this
    }

    /// Goes on from the caller's `prefill`, which is no part of the reply, and from the text that another model has
    /// `begun` the reply with.
    pub fn take_over(&mut self, prefill: &str, begun: &str) -> Result<(), Error> {
        if prefill.is_empty() && begun.is_empty() {
            return Ok(());
        }
        self.reply.take_over(begun);
        self.begin_required("");
        let Some(Constrained { matcher, .. }) = self.mode.constrained() else { return Ok(()) };
        let mut fits = |text: &str| {
            matcher.catch_up(text);
            matcher.take_text() == text
        };
        if !fits(prefill.trim_start()) {
            Err(Error::new(ErrorKind::BadRequest, "The last message is not the start of JSON that fits the schema."))
        } else if !fits(begun) {
            Err(Error::new(ErrorKind::Incomplete, "The JSON that was sent cannot be continued."))
        } else {
            Ok(())
        }
    }

    fn suspects_call(&self) -> bool {
        self.detector.as_ref().is_some_and(ToolCallDetector::suspects)
    }

    fn take_held(&mut self) -> String {
        self.detector.as_mut().map(ToolCallDetector::take_held).unwrap_or_default()
    }

    pub fn mentions(&self) -> &Mentions {
        &self.constraints.mentions
    }

    /// Takes the value that a lookahead has found. The reply now fails unless it comes to hold that value. Returns a
    /// token to push in place of the chosen one, if one leads there.
    pub fn expect(&mut self, intent: Intent) -> Option<u32> {
        self.mode.constrained()?.expect(&self.constraints, intent)
    }

    /// Releases what was held back, now that no token will follow.
    pub fn flush(&mut self, reason: FinishReason) {
        let is_free = matches!(self.mode, Mode::Free) && self.calls.is_empty();
        let mut rest = if is_free { self.reply.read_rest() } else { String::new() };
        if let Some(detector) = self.detector.as_mut().filter(|_| is_free) {
            // What could have begun reasoning could also have begun a call.
            detector.push(&std::mem::take(&mut rest), &mut rest);
            if reason == FinishReason::Stop || !detector.suspects() {
                rest += &detector.take_held();
            }
        }
        self.reply.finish(&rest);
    }

    /// The text released since the last call.
    pub fn take_released(&mut self) -> &str {
        self.reply.take_released()
    }

    /// The reasoning since the last call. `is_over` says that no token will follow.
    pub fn take_thinking(&mut self, is_over: bool) -> String {
        self.reply.take_thinking(is_over)
    }

    pub fn into_parts(mut self, reason: FinishReason) -> Result<Parts, Error> {
        // The limit may cut the last round of a loop short.
        if reason == FinishReason::Length && self.end_loop(LOOP_CALLS - 1) {
            self.mode = Mode::Free;
            self.take_held();
        }
        let suspects_call = self.suspects_call() && self.constraints.tool_set.is_some();
        let Self { constraints, reply, mode, mut calls, mut confidence, suspect, compiler, .. } = self;
        let left_open = reply.closing_tag().is_some();
        let (text, thinking) = reply.into_parts();
        let stopped = reason == FinishReason::Stop;
        let cancelled = reason == FinishReason::Cancelled;
        if let (Some(tool_set), Some(thinking)) = (&constraints.tool_set, &thinking)
            && left_open
            && stopped
            && calls.is_empty()
        {
            calls = tool_set.closing_calls(thinking, &compiler)?;
        }
        let only_reasoned =
            constraints.tool_set.is_some() && thinking.is_some() && calls.is_empty() && text.trim().is_empty();
        let unfinished = match mode.part() {
            Some(Part::Json) => Some("JSON"),
            Some(Part::Call(_)) => Some("tool call"),
            None if (suspects_call && !stopped) || (cancelled && !calls.is_empty()) => Some("tool call"),
            None => (only_reasoned && !cancelled).then_some("answer"),
        };
        if unfinished.is_some() {
            calls.clear();
            confidence = None;
        }
        Ok(Parts { text, thinking, calls, confidence, suspect, unfinished })
    }
}
