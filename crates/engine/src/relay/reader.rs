//! Reads one reply piece by piece, within limits, and releases what may be sent before its end.

use std::mem::take;
use std::time::Instant;

use super::Trial;
use super::check::{Check, Failure, RawCall, too_many_calls};
use super::query::Form;
use super::written;
use crate::answer::{LOOP_CALLS, MAX_CALLS};
use crate::generation::{Generated, incomplete};
use crate::repetition::TextLoopGuard;
use crate::reply::{Reasoning, Stops};
use crate::stopwatch::Stopwatch;
use crate::tools::{Found, ToolCallDetector};
use crate::values::{Mentions, Respeller, TokenOdds};
use crate::{Chunk, Completion, Error, ErrorKind, FinishReason, Logprob, Tool, ToolCall, ToolChoice};

/// Of a reply's text and reasoning, whatever its token limit.
const MAX_REPLY_BYTES: usize = 2 << 20;
/// Of its JSON and calls, which take fifty times that once they are parsed.
const MAX_JSON_BYTES: usize = 256 << 10;
const MAX_LOGPROB_BYTES: usize = 16 << 20;
/// No tokenizer has that many on average.
const MOST_BYTES_PER_TOKEN: usize = 64;
/// A server may send a call's syntax in pieces of its own.
const SPARE_PIECES: usize = 256;

/// What one event of a stream adds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Piece {
    pub text: String,
    pub thinking: String,
    pub calls: Vec<CallPiece>,
    pub logprobs: Vec<Logprob>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallPiece {
    /// The call's place in the reply.
    pub index: usize,
    pub name: String,
    pub arguments: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    pub stop: Stop,
    pub prompt_tokens: Option<usize>,
    pub completion_tokens: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Whole,
    /// The server says that the reply has calls.
    Calls,
    Length,
    Cancelled,
}

pub struct Reader {
    form: Form,
    tools: Vec<Tool>,
    single_call: bool,
    check: Option<Check>,
    mentions: Mentions,
    prefill: String,
    dropped_turns: usize,
    meter: Meter,
    guard: TextLoopGuard,
    reasoning: Reasoning,
    detector: Option<ToolCallDetector>,
    stops: Stops,
    has_stopped: bool,
    respeller: Respeller,
    odds: TokenOdds,
    /// The answer, and how much of it has been released.
    text: String,
    released: usize,
    thinking: String,
    has_reasoned: bool,
    calls: Vec<RawCall>,
    /// Tool markup in the text, and all that came after it.
    markup: Option<(Found, String)>,
    /// If they were asked for.
    logprobs: Option<Vec<Logprob>>,
    released_logprobs: usize,
}

/// Counts what a reply has brought, against what its token limit allows.
#[derive(Default)]
struct Meter {
    max_tokens: usize,
    pieces: usize,
    bytes: usize,
    json_bytes: usize,
    logprob_bytes: usize,
    stopwatch: Stopwatch,
}

impl Piece {
    pub fn is_empty(&self) -> bool {
        self.bytes() == 0 && self.logprobs.is_empty()
    }

    fn call_bytes(&self) -> usize {
        self.calls.iter().map(|call| call.name.len() + call.arguments.len()).sum()
    }

    fn bytes(&self) -> usize {
        self.text.len() + self.thinking.len() + self.call_bytes()
    }
}

impl Ending {
    pub fn of(stop: Stop) -> Self {
        Self { stop, prompt_tokens: None, completion_tokens: None }
    }
}

impl Meter {
    fn count(&mut self, piece: &Piece, is_json: bool) -> Result<(), Failure> {
        self.stopwatch.lap(self.pieces, Instant::now());
        self.pieces += 1;
        self.bytes += piece.bytes();
        self.json_bytes += piece.call_bytes() + if is_json { piece.text.len() } else { 0 };
        self.logprob_bytes += piece.logprobs.iter().map(Logprob::size).sum::<usize>();
        let most_pieces = self.max_tokens.saturating_add(SPARE_PIECES);
        if self.pieces > most_pieces || self.bytes > most_pieces.saturating_mul(MOST_BYTES_PER_TOKEN) {
            return Err(Failure::Broken(format!("went on past the limit of {} tokens", self.max_tokens)));
        }
        let limits = [
            (self.bytes, MAX_REPLY_BYTES, "text"),
            (self.json_bytes, MAX_JSON_BYTES, "JSON"),
            (self.logprob_bytes, MAX_LOGPROB_BYTES, "log-probabilities"),
        ];
        match limits.into_iter().find(|(bytes, limit, _)| bytes > limit) {
            Some((_, limit, what)) => {
                Err(Failure::Broken(format!("sent more than the limit of {limit} bytes of {what}")))
            }
            None => Ok(()),
        }
    }
}

impl Reader {
    pub(super) fn new(trial: &Trial) -> Result<Self, Error> {
        let prompt = trial.spec.prompt();
        let options = &prompt.options;
        let tools = trial.tools();
        let schema = match trial.form {
            Form::Call | Form::Arguments if tools.is_empty() => {
                return Err(Error::new(ErrorKind::BadRequest, "The request requires a tool that it does not offer."));
            }
            Form::Json | Form::CallOrJson => prompt.schema.as_ref(),
            _ => None,
        };
        let prefill = prompt.split_prefill().1;
        let is_verbatim = !prefill.is_empty() || options.raw && options.think != Some(true);
        let watches_markup = prompt.involves_tools() && !matches!(trial.form, Form::Json | Form::Arguments);
        Ok(Self {
            form: trial.form,
            single_call: options.single_call || matches!(prompt.tool_choice, ToolChoice::Named(_)),
            check: schema.map(Check::new).transpose().map_err(|flaw| flaw.refusal("The schema"))?,
            mentions: Mentions::new(&prompt.messages),
            prefill: prefill.to_owned(),
            dropped_turns: trial.dropped_turns,
            meter: Meter { max_tokens: trial.max_tokens(), ..Meter::default() },
            guard: TextLoopGuard::new(prompt.messages.iter().map(|message| message.content.as_str()).collect()),
            reasoning: if is_verbatim { Reasoning::off() } else { Reasoning::new("", true) },
            detector: watches_markup.then(|| written::detector(&tools)),
            stops: Stops::new(options.stop.iter().map(String::as_str)),
            has_stopped: false,
            respeller: Respeller::new(prefill),
            odds: TokenOdds::default(),
            text: String::new(),
            released: 0,
            thinking: String::new(),
            has_reasoned: false,
            calls: Vec::new(),
            markup: None,
            logprobs: options.wants_logprobs().then(Vec::new),
            released_logprobs: 0,
            tools,
        })
    }

    pub fn push(&mut self, piece: Piece) -> Result<(), Failure> {
        let is_prose = matches!(self.form, Form::Free | Form::Words) && self.markup.is_none();
        self.meter.count(&piece, !is_prose && self.reasoning.closing_tag().is_none())?;
        // JSON may rightly hold a thousand zeros.
        let guarded = if is_prose || self.reasoning.closing_tag().is_some() { piece.text.as_str() } else { "" };
        if self.guard.trips_on(&piece.thinking) || self.guard.trips_on(guarded) {
            return Err(looped());
        }
        for CallPiece { index, name, arguments } in piece.calls {
            if index >= MAX_CALLS {
                return Err(too_many_calls());
            }
            self.calls.resize(self.calls.len().max(index + 1), RawCall::default());
            let call = &mut self.calls[index];
            // Some servers repeat the name in every piece.
            if call.name != name {
                call.name += &name;
            }
            call.arguments += &arguments;
        }
        if matches!(self.form, Form::Json | Form::Arguments) {
            self.odds.extend(&piece.logprobs);
        }
        if let Some(logprobs) = &mut self.logprobs {
            logprobs.extend(piece.logprobs);
        }
        let mut answer = String::new();
        self.reasoning.push(&piece.text, &mut answer);
        let inline = self.reasoning.take_thinking(false);
        self.think(&(piece.thinking + &inline));
        self.route(&answer);
        Ok(())
    }

    /// Whether the rest of the reply would be thrown away.
    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub fn take_chunk(&mut self) -> Chunk {
        let text = &self.text[self.released..];
        // Another generation may take the place of one that says nothing.
        let is_held = !matches!(self.form, Form::Free | Form::Words | Form::Json) || self.text.trim_start().is_empty();
        let mut chunk = Chunk { thinking: take(&mut self.thinking), ..Chunk::text(if is_held { "" } else { text }) };
        self.released += chunk.text.len();
        if let Some(logprobs) = &self.logprobs {
            chunk.logprobs = logprobs[self.released_logprobs..].to_vec();
            self.released_logprobs = logprobs.len();
        }
        chunk
    }

    /// Afterwards, only the last chunk is left to take.
    pub fn finish(&mut self, ending: Ending) -> Result<Generated, Failure> {
        let is_whole = self.has_stopped || matches!(ending.stop, Stop::Whole | Stop::Calls);
        let suspects_call = self.detector.as_ref().is_some_and(ToolCallDetector::suspects);
        self.flush(is_whole || !suspects_call);
        let completion_tokens = ending.completion_tokens.unwrap_or(self.meter.pieces);
        let timing = self.meter.stopwatch.stop(completion_tokens.max(self.meter.pieces), Instant::now());
        let mut completion = Completion {
            logprobs: self.logprobs.clone().unwrap_or_default(),
            prompt_tokens: ending.prompt_tokens.unwrap_or(0),
            completion_tokens,
            dropped_turns: (self.dropped_turns > 0).then_some(self.dropped_turns),
            ..Completion::default()
        };
        if is_whole {
            self.complete(&mut completion, ending.stop == Stop::Calls)?;
            return Ok(Generated { completion, timing, suspect: None });
        }
        let has_call = !self.calls.is_empty() || self.markup.is_some() || suspects_call;
        let unfinished = match self.form {
            Form::Call | Form::Arguments => Some("tool call"),
            Form::Free | Form::CallOrJson if has_call => Some("tool call"),
            Form::Json | Form::CallOrJson => Some("JSON"),
            Form::Free => self.has_only_reasoned().then_some("answer"),
            Form::Words => None,
        };
        if unfinished.is_some() {
            self.text.truncate(self.released);
        }
        completion.text.clone_from(&self.text);
        completion.finish_reason =
            if ending.stop == Stop::Cancelled { FinishReason::Cancelled } else { FinishReason::Length };
        match unfinished.filter(|_| ending.stop != Stop::Cancelled) {
            Some(part) => Err(incomplete(part, completion).into()),
            None => Ok(Generated { completion, timing, suspect: None }),
        }
    }

    /// Fills in the text and the calls of a reply that the model has ended.
    fn complete(&mut self, completion: &mut Completion, claims_calls: bool) -> Result<(), Failure> {
        if let Some((found, rest)) = self.markup.take().filter(|_| self.form.offers_tools()) {
            self.calls.extend(written::calls(found, rest, &self.tools)?);
        }
        if self.form == Form::Arguments {
            completion.confidence = self.odds.confidence(self.text.trim());
            self.calls = vec![RawCall { name: self.tools[0].name.clone(), arguments: take(&mut self.text) }];
        }
        completion.tool_calls = self.checked_calls()?;
        let has_calls = !completion.tool_calls.is_empty();
        match (self.form, &self.check) {
            (Form::Call | Form::CallOrJson, _) if has_calls => self.text.clear(),
            _ if has_calls => {}
            _ if claims_calls => return Err(Failure::Broken("announced a tool call, and sent none".into())),
            (Form::Call, _) => return Err(Failure::Evaded),
            (form, Some(check)) => {
                let unread = if form == Form::Json { String::new() } else { take(&mut self.text) };
                self.text += &self.respeller.finish(&unread, &check.schema, &self.mentions);
                match check.value_of(&format!("{}{}", self.prefill, self.text)) {
                    Err(Failure::Broken(_)) if form == Form::CallOrJson => return Err(Failure::Evaded),
                    verdict => verdict?,
                };
                completion.confidence = self.odds.confidence(self.respeller.original().trim());
            }
            (Form::Free, _) if self.has_only_reasoned() => return Err(incomplete("answer", completion.clone()).into()),
            _ => {}
        }
        completion.text.clone_from(&self.text);
        completion.finish_reason = if has_calls { FinishReason::ToolCalls } else { FinishReason::Stop };
        Ok(())
    }

    fn checked_calls(&self) -> Result<Vec<ToolCall>, Failure> {
        let made = self.calls.iter().filter(|call| **call != RawCall::default());
        let made = made.take(if self.single_call { 1 } else { usize::MAX });
        let calls = made.map(|call| call.checked(&self.tools, &self.mentions)).collect::<Result<Vec<_>, _>>()?;
        let is_loop = |run: &[ToolCall]| run.iter().all(|call| call.repeats(&run[0]));
        if calls.windows(LOOP_CALLS).any(is_loop) && !self.mentions.may_ask_for_repeats() {
            return Err(looped());
        }
        Ok(calls)
    }

    fn has_only_reasoned(&self) -> bool {
        self.has_reasoned && self.text.trim().is_empty()
    }

    fn think(&mut self, thinking: &str) {
        self.thinking += thinking;
        self.has_reasoned |= !thinking.trim().is_empty();
    }

    /// Takes text from outside the reasoning.
    fn route(&mut self, answer: &str) {
        if let Some((_, rest)) = &mut self.markup {
            return rest.push_str(answer);
        }
        let mut plain = String::new();
        match &mut self.detector {
            Some(detector) => self.markup = detector.push(answer, &mut plain),
            None => plain += answer,
        }
        self.accept(&plain);
        self.has_stopped |=
            self.markup.as_ref().is_some_and(|(found, _)| *found == Found::Markup || self.tools.is_empty());
    }

    /// Takes text that is no part of a call.
    fn accept(&mut self, plain: &str) {
        match (self.form, &self.check) {
            _ if self.has_stopped => {}
            (Form::Free | Form::Words, _) => self.has_stopped = self.stops.push(plain, &mut self.text).is_break(),
            (Form::Json, Some(check)) => self.text += &self.respeller.push(plain, &check.schema, &self.mentions),
            _ => self.text += plain,
        }
    }

    /// Gives up waiting for a tag, a call or a stop string. What looks like a call is released only if `is_text`.
    fn flush(&mut self, is_text: bool) {
        let mut answer = String::new();
        self.reasoning.flush(&mut answer);
        let thinking = self.reasoning.take_thinking(true);
        self.think(&thinking);
        self.route(&answer);
        let held = self.detector.as_mut().map(ToolCallDetector::take_held).filter(|_| is_text);
        self.accept(&held.unwrap_or_default());
        self.stops.finish("", &mut self.text);
    }
}

fn looped() -> Failure {
    Failure::Broken("kept repeating itself".into())
}
