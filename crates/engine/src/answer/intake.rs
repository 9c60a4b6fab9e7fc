//! What a token adds: text, the start or the end of a call, or the end of the reply.

use promptd_tokenizer::Kind;

use super::constrained::Constrained;
use super::constraints::Part;
use super::{Answer, LOOP_CALLS, MAX_CALLS, Mode, Step};
use crate::grammar::GrammarMatcher;
use crate::grammar::schema::fits_doubles;
use crate::recheck::Suspect;
use crate::tools::{Found, Opening, ToolSet};
use crate::{Error, ErrorKind, FinishReason};

impl Answer {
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

    /// Sends text from outside the reasoning to the caller, or into a call.
    pub(super) fn route(&mut self, mut text: String) -> Step {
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
    pub(super) fn begin_required(&mut self, written: &str) {
        if let Mode::Pending(pending) = &self.mode {
            let mut matcher = pending.grammar.start();
            matcher.catch_up(written.trim_start());
            self.constrain(pending.part, matcher);
            self.take_held();
            self.reply.read_rest();
        }
    }

    pub(super) fn constrain(&mut self, part: Part, matcher: GrammarMatcher) {
        let constrained = Constrained::new(self.tokenizer.clone(), &self.constraints, part, matcher);
        self.mode = Mode::Constrained(Box::new(constrained));
    }

    /// Takes what the constrained part has gained.
    pub(super) fn settle(&mut self) -> Step {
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
    pub(super) fn end_loop(&mut self, count: usize) -> bool {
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
