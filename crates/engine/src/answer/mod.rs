//! A reply in the making: which tokens may come next, and what each one adds.
//!
//! A reply is free text until a tool call starts, or until the required grammar of its [`constraints`] does, which is
//! after the [`preface`]. From there decoding is constrained. After a call only another call may follow.

mod constrained;
mod constraints;
mod messages;
mod preface;

use std::collections::VecDeque;
use std::sync::Arc;

use promptd_model::DecodeError;
use promptd_tokenizer::{Kind, Tokenizer};

pub use self::constrained::Chosen;
use self::constrained::Constrained;
pub use self::constraints::Constraints;
use self::constraints::Part;
use self::preface::Preface;
use super::grammar::schema::fits_doubles;
use super::grammar::{Compiler, Grammar, GrammarMatcher};
use super::harmony::{Channel, Header};
use super::recheck::Suspect;
use super::repetition::LoopGuard;
use super::reply::{Reply, reasoning_tags};
use super::sampler::{Sampler, SamplingMode};
use super::tools::{Found, Opening, ToolCallDetector, ToolSet};
use super::values::{Intent, Mentions};
use crate::{Error, ErrorKind, FinishReason, ToolCall};

/// In one reply. A model that makes more is in a loop.
pub const MAX_CALLS: usize = 32;
/// So is one that makes the same call this often in a row, unless the user may have asked for that.
pub const LOOP_CALLS: usize = 3;
/// The least byte that starts a character outside ASCII.
const UTF8_LEAD: u8 = 0xc2;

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

    /// The next token, if the model has no say in it. It must be pushed next.
    pub fn forced(&mut self) -> Option<u32> {
        if let Some(header) = &self.header {
            return header.forced();
        }
        self.closing.pop_front().or_else(|| self.mode.constrained()?.matcher.forced())
    }

    /// The only tokens among which the next will be chosen, in rising order, if there are no more than `most`. Under
    /// limits on values every logit is needed, to tell how sure the model is.
    pub fn allowed_if_at_most(&mut self, most: usize) -> Result<Option<Vec<u32>>, Error> {
        let allowed = self
            .mode
            .constrained()
            .filter(|it| !it.matcher.has_limits())
            .map(|it| it.matcher.well_formed())
            .transpose()?;
        Ok(allowed.filter(|allowed| allowed.num_set() <= most).map(|allowed| allowed.iter().collect()))
    }

    /// The tokens that will follow unless the reply fails, although the model must still be asked about them.
    pub fn inevitable(&mut self) -> Vec<u32> {
        self.mode.constrained().map(|it| it.matcher.inevitable()).unwrap_or_default()
    }

    /// Whether the next token can be no part of JSON or of a call. Those copy values from the prompt and repeat their
    /// own syntax, which a penalty would bend.
    pub fn is_prose(&self) -> bool {
        let call_tag = self.constraints.tool_set.as_ref().map(|tool_set| tool_set.call_format.open);
        if let Some(block) = self.reply.open_reasoning() {
            return call_tag.is_none_or(|tag| !block.contains(tag));
        }
        let may_call = self.suspects_call() || !self.calls.is_empty() || call_tag.is_some() && !self.reply.has_text();
        matches!(self.mode, Mode::Free) && !may_call && self.header.is_none()
    }

    /// The next token, when none is forced.
    pub fn choose(&mut self, logits: &[f32], sampler: &mut Sampler) -> Result<Chosen, StepError> {
        if let Some(header) = &self.header {
            return Ok(sampler.sample_among(logits, header.allowed().into_iter(), SamplingMode::AsAsked)?.into());
        }
        if let Mode::Constrained(constrained) = &mut self.mode {
            return constrained.choose(logits, sampler);
        }
        if self.constraints.starts_with_word && matches!(self.mode, Mode::Free) && self.reply.closing_tag().is_none() {
            return Ok(self.first_word(logits, sampler)?.into());
        }
        let token = match self.constraints.banned {
            Some(banned) => sampler.sample_except(logits, banned),
            None if self.suspects_call() || !self.calls.is_empty() => sampler.sample_in(logits, SamplingMode::Greedy),
            None => sampler.sample(logits),
        }?;
        let Mode::Pending(pending) = &self.mode else { return Ok(token.into()) };
        match self.reply.closing_tag() {
            // The model would stop without having answered.
            Some(tag) if self.tokenizer.ends_turn(token) => {
                let markup = self.tokenizer.find_markup(tag).next().map(|(_, id)| vec![id]);
                self.closing = markup.unwrap_or_else(|| self.tokenizer.encode(tag)).into();
            }
            Some(_) => return Ok(token.into()),
            None if pending.preface.admits(self.tokenizer.bytes(token)) => return Ok(token.into()),
            None => self.begin_required(&pending.preface.text()),
        }
        self.forced().map_or_else(|| self.choose(logits, sampler), |token| Ok(token.into()))
    }

    /// A token that starts a word, or else the reasoning that was asked for.
    fn first_word(&mut self, logits: &[f32], sampler: &mut Sampler) -> Result<u32, DecodeError> {
        let may_reason = std::mem::take(&mut self.constraints.think);
        let opens_reasoning = |id: u32| reasoning_tags().any(|tag| tag.as_bytes() == self.tokenizer.bytes(id));
        let starts_word = |id: u32| {
            let first = self.tokenizer.bytes(id).trim_ascii_start().first();
            matches!(self.tokenizer.kind(id), Kind::Normal | Kind::Byte)
                && first.is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte >= UTF8_LEAD)
        };
        let allowed =
            (0..self.tokenizer.size() as u32).filter(|&id| starts_word(id) || may_reason && opens_reasoning(id));
        let token = sampler.sample_among(logits, allowed, SamplingMode::AsAsked)?;
        self.constraints.starts_with_word = opens_reasoning(token);
        Ok(token)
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

    pub fn push(&mut self, token: u32) -> Step {
        if let Some(header) = &mut self.header {
            return header.push(token).map_or(Ok(None), |channel| self.enter(channel));
        }
        if self.tokenizer.ends_turn(token) {
            // A grammar allows this only where its text is whole.
            return Ok(self.end_part()?.or(Some(FinishReason::Stop)));
        }
        if let Mode::Constrained(constrained) = &mut self.mode {
            constrained.matcher.push(token)?;
            return self.settle();
        }
        let bytes = self.tokenizer.bytes(token);
        let in_reasoning = self.reply.closing_tag().is_some();
        if let Mode::Pending(pending) = &mut self.mode {
            pending.preface.push(bytes, in_reasoning);
        }
        // Control tokens never show, but some vocabularies have the tags of a call among them.
        let is_call_tag = self.tokenizer.kind(token) == Kind::Control
            && self.constraints.tool_set.as_ref().is_some_and(|tool_set| {
                bytes == tool_set.call_format.open.as_bytes() || in_reasoning && tool_set.call_format.has_tag(bytes)
            });
        let text = if is_call_tag { self.reply.read_bytes(bytes) } else { self.reply.read(token) };
        let end = self.route(text)?.or_else(|| self.end_message_at(token));
        Ok(end.or_else(|| self.guard.trips_on(token).then_some(FinishReason::Repetition)))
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

    /// Sends text from outside the reasoning to the caller, or into a call.
    fn route(&mut self, mut text: String) -> Step {
        loop {
            let mut plain = String::new();
            let opened = match &mut self.detector {
                Some(detector) => detector.push(&text, &mut plain),
                None => {
                    plain = text;
                    None
                }
            };
            if !self.calls.is_empty() {
                // What a model says after its calls is their results, made up.
                if !ToolSet::only_separates(&plain) {
                    return Ok(Some(FinishReason::Stop));
                }
            } else if !matches!(self.mode, Mode::Pending(_)) {
                if self.reply.release(&plain).is_break() {
                    return Ok(Some(FinishReason::Stop));
                }
            } else if opened.is_none() && !plain.trim().is_empty() {
                // One token held both the end of the reasoning and the start of the answer.
                plain += &self.take_held();
                self.begin_required(&plain);
                return self.settle();
            }
            let (opening, (matcher, left)) = match (opened, &self.constraints.tool_set) {
                (None, _) => return Ok(None),
                (Some((Found::Call(opening), rest)), Some(tool_set)) => {
                    (opening, tool_set.open(opening, &rest, &self.compiler)?)
                }
                // The model writes its call again, this time in the format.
                (Some((Found::LooseCall(index), _)), Some(tool_set)) => {
                    (Opening::Proper, (tool_set.reopen(index), String::new()))
                }
                (Some(_), _) if matches!(self.mode, Mode::Pending(_)) => {
                    self.begin_required("");
                    return self.settle();
                }
                (Some(_), _) => return Ok(Some(FinishReason::Stop)),
            };
            self.constrain(Part::Call(opening), matcher);
            text = left;
            let end = self.settle()?;
            if end.is_some() || matches!(self.mode, Mode::Constrained(_)) {
                return Ok(end);
            }
        }
    }

    /// Starts the required grammar, if it is pending. Of what the model has `written` so far, what does not fit is
    /// dropped.
    fn begin_required(&mut self, written: &str) {
        if let Mode::Pending(pending) = &self.mode {
            let mut matcher = pending.grammar.start();
            matcher.catch_up(written.trim_start());
            self.constrain(pending.part, matcher);
            self.take_held();
            self.reply.read_rest();
        }
    }

    fn constrain(&mut self, part: Part, matcher: GrammarMatcher) {
        let constrained = Constrained::new(self.tokenizer.clone(), &self.constraints, part, matcher);
        self.mode = Mode::Constrained(Box::new(constrained));
    }

    /// Takes what the constrained part has gained.
    fn settle(&mut self) -> Step {
        let Mode::Constrained(constrained) = &mut self.mode else { return Ok(None) };
        if constrained.matcher.is_complete() {
            return self.end_part();
        }
        constrained.check_values(false)?;
        if constrained.part == Part::Json && !constrained.values.is_in_doubt() {
            self.reply.release_whole(constrained.matcher.take_text());
        }
        Ok(None)
    }

    /// If the reply ends in `count` equal calls that nobody asked for, keeps only the first of them.
    fn end_loop(&mut self, count: usize) -> bool {
        let Some(first) = self.calls.len().checked_sub(count) else { return false };
        let is_loop = self.calls[first + 1..].iter().all(|call| call.repeats(&self.calls[first]))
            && !self.constraints.mentions.may_ask_for_repeats();
        if is_loop {
            self.calls.truncate(first + 1);
        }
        is_loop
    }

    fn end_part(&mut self) -> Step {
        let mut constrained = match std::mem::replace(&mut self.mode, Mode::Free) {
            Mode::Constrained(constrained) => *constrained,
            other => {
                self.mode = other;
                return Ok(Some(FinishReason::Stop));
            }
        };
        constrained.check_values(true)?;
        let is_call = constrained.part != Part::Json;
        let suspect_field = is_call.then(|| constrained.suspect_field(&self.constraints)).flatten();
        let Constrained { part, mut matcher, values, .. } = constrained;
        self.confidence = Some(values.confidence(matcher.written()).min(self.confidence.unwrap_or(1.0)));

        if let (Part::Call(opening), Some(tool_set)) = (part, &self.constraints.tool_set) {
            if self.calls.len() == MAX_CALLS {
                return Err(Error::new(
                    ErrorKind::Incomplete,
                    format!("The model went on past {MAX_CALLS} tool calls."),
                ));
            }
            let call = tool_set.read(opening, matcher.take_text())?;
            self.suspect =
                self.suspect.take().or(suspect_field.map(|field| Suspect { tool: call.name.clone(), field }));
            self.calls.push(call);
            let next = tool_set.next_in_list(matcher.written());
            let next = next.map(|next| tool_set.open(Opening::Proper, next, &self.compiler)).transpose()?;
            if self.constraints.single_call || self.end_loop(LOOP_CALLS) {
                return Ok(Some(FinishReason::Stop));
            }
            if let Some((matcher, _)) = next {
                self.constrain(Part::Call(Opening::Proper), matcher);
            }
            return Ok(None);
        }
        if !serde_json::from_slice(matcher.written()).is_ok_and(|json| fits_doubles(&json)) {
            let unreadable = "The model's JSON holds a number that is too large, or is nested too deeply.";
            return Err(Error::new(ErrorKind::Incomplete, unreadable));
        }
        self.reply.release_whole(matcher.take_text());
        Ok(Some(FinishReason::Stop))
    }
}
