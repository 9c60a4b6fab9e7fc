//! What a model may write before the required grammar starts: white space, reasoning, or the opening of a call.

use crate::reply::reasoning_tags;

/// Models put a blank line after their reasoning. One that goes on would never reach its answer.
const MAX_BLANK_BYTES: usize = 8;

pub struct Preface {
    /// Since the start of the reply, or the end of the reasoning.
    written: Vec<u8>,
    may_reason: bool,
    /// What starts a call, if the model may make one instead.
    call: Option<&'static str>,
}

impl Preface {
    pub fn new(may_reason: bool, call: Option<&'static str>) -> Self {
        Self { written: Vec::new(), may_reason, call }
    }

    /// Whether the model has anything to decide.
    pub fn has_choice(&self) -> bool {
        self.may_reason || self.call.is_some()
    }

    /// Whether a token is white space, or leads to reasoning or to a call.
    pub fn admits(&self, token: &[u8]) -> bool {
        let written = [&self.written, token].concat();
        let start = written.trim_ascii_start();
        if start.is_empty() {
            return !token.is_empty() && written.len() <= MAX_BLANK_BYTES;
        }
        let mut tags = reasoning_tags().filter(|_| self.may_reason).chain(self.call).map(str::as_bytes);
        !token.is_empty() && tags.any(|tag| tag.starts_with(start) || start.starts_with(tag))
    }

    /// `in_reasoning` says that the token came inside a block.
    pub fn push(&mut self, token: &[u8], in_reasoning: bool) {
        self.written.extend_from_slice(token);
        if in_reasoning || reasoning_tags().any(|tag| self.written.trim_ascii_start().starts_with(tag.as_bytes())) {
            self.written.clear();
            self.may_reason = false;
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.written).into_owned()
    }
}
