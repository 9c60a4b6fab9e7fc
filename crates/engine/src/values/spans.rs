//! Finds the values in JSON or a tool call that is still being written.
//!
//! The text has followed a grammar, so nothing is checked here. Any other bytes give some spans and no panic.

use std::ops::Range;

use crate::tools::{GEMMA_QUOTE, PARAMETER_END, ToolCallFormat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Call(ToolCallFormat),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ToolName,
    /// A string with JSON's escapes.
    Quoted,
    /// A string without escapes.
    Raw,
    /// A number, a boolean or null.
    Scalar,
    List,
    Object,
}

/// A value's place in its parent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Member {
    Key(Range<usize>),
    Index(usize),
}

#[derive(Clone, Debug)]
pub struct Span {
    pub kind: Kind,
    /// The parent's index among the spans.
    pub parent: Option<(usize, Member)>,
    /// Without quotes or brackets.
    pub content: Range<usize>,
    pub is_closed: bool,
}

impl Span {
    pub fn is_leaf(&self) -> bool {
        !matches!(self.kind, Kind::List | Kind::Object)
    }

    /// With a byte on each side, since where a value starts and stops is a part of it.
    pub fn extent(&self) -> Range<usize> {
        self.content.start.saturating_sub(1)..self.content.end + 1
    }

    /// The value as a person would read it.
    pub fn text(&self, source: &[u8]) -> String {
        let content = String::from_utf8_lossy(&source[self.content.clone()]);
        match self.kind {
            Kind::Quoted => serde_json::from_str(&format!("\"{content}\"")).unwrap_or_else(|_| content.into_owned()),
            _ => content.into_owned(),
        }
    }
}

/// In the order in which they begin. So a value keeps its index as the text grows.
pub fn find(syntax: Syntax, text: &[u8]) -> Vec<Span> {
    let mut scanner = Scanner { text, at: 0, spans: Vec::new() };
    match syntax {
        Syntax::Json => scanner.json(None),
        Syntax::Call(call_format) => scanner.call(call_format),
    }
    scanner.spans
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    spans: Vec<Span>,
}

impl Scanner<'_> {
    fn call(&mut self, call_format: ToolCallFormat) {
        let (before, name_end) = call_format.around_name();
        if !(self.take(call_format.open()) && self.take(before)) {
            return;
        }
        let (content, is_closed) = self.take_until(name_end);
        self.spans.push(Span { kind: Kind::ToolName, parent: None, content: content.clone(), is_closed });
        if call_format == ToolCallFormat::Xml && !self.rest().starts_with(b"\n{") {
            return self.parameters();
        }
        self.at = content.end;
        if let (skipped, true) = self.take_until("{") {
            self.at = skipped.end;
            self.json(None);
        }
    }

    /// Qwen 3.5's arguments, each of which is JSON or raw text.
    fn parameters(&mut self) {
        let root = self.spans.len();
        let whole = self.text;
        self.spans.push(Span { kind: Kind::Object, parent: None, content: self.at..whole.len(), is_closed: false });
        while self.take("\n<parameter=")
            && let (key, true) = self.take_until(">\n")
        {
            let parent = Some((root, Member::Key(key)));
            let (content, is_closed) = self.take_until(PARAMETER_END);
            if matches!(whole.get(content.start), Some(b'[' | b'{' | b'"')) {
                let after = self.at;
                self.text = &whole[..content.end];
                self.at = content.start;
                let first = self.spans.len();
                self.json(parent);
                for span in &mut self.spans[first..] {
                    span.is_closed |= is_closed;
                }
                self.text = whole;
                self.at = after;
            } else {
                self.spans.push(Span { kind: Kind::Raw, parent, content, is_closed });
            }
        }
    }

    /// One value, in JSON or with Gemma's bare keys and quotes. A model can nest deeper than a stack could recurse.
    fn json(&mut self, mut parent: Option<(usize, Member)>) {
        // The lists and objects that are open, each with its count of members.
        let mut open: Vec<(usize, usize)> = Vec::new();
        while let Some(&byte) = self.rest().first() {
            if b" ,:\t\r\n".contains(&byte) {
                self.at += 1;
                continue;
            } else if b"]}".contains(&byte) {
                if let Some((index, _)) = open.pop() {
                    self.spans[index].content.end = self.at;
                    self.spans[index].is_closed = true;
                }
                self.at += 1;
            } else {
                if let Some((index, count)) = open.last_mut().filter(|_| parent.is_none()) {
                    *count += 1;
                    if self.spans[*index].kind == Kind::Object {
                        let (key, _) = if self.take("\"") { self.take_string() } else { self.take_until(":") };
                        parent = Some((*index, Member::Key(key)));
                        continue;
                    }
                    parent = Some((*index, Member::Index(*count - 1)));
                }
                let span = self.value(parent.take());
                if !span.is_leaf() {
                    open.push((self.spans.len(), 0));
                }
                self.spans.push(span);
            }
            if open.is_empty() {
                return;
            }
        }
    }

    /// Takes a leaf, or the opening of a list or an object.
    fn value(&mut self, parent: Option<(usize, Member)>) -> Span {
        let (kind, (content, is_closed)) = if self.take("[") {
            (Kind::List, (self.at..self.text.len(), false))
        } else if self.take("{") {
            (Kind::Object, (self.at..self.text.len(), false))
        } else if self.take("\"") {
            (Kind::Quoted, self.take_string())
        } else if self.take(GEMMA_QUOTE) {
            (Kind::Raw, self.take_until(GEMMA_QUOTE))
        } else {
            let length = self.rest().iter().position(|byte| b",]}".contains(byte));
            (Kind::Scalar, self.take_content(length, 0))
        };
        Span { kind, parent, content, is_closed }
    }

    fn rest(&self) -> &[u8] {
        &self.text[self.at..]
    }

    fn take(&mut self, prefix: &str) -> bool {
        let is_next = self.rest().starts_with(prefix.as_bytes());
        if is_next {
            self.at += prefix.len();
        }
        is_next
    }

    fn take_until(&mut self, end: &str) -> (Range<usize>, bool) {
        let length = self.rest().windows(end.len()).position(|window| window == end.as_bytes());
        self.take_content(length, end.len())
    }

    fn take_string(&mut self) -> (Range<usize>, bool) {
        let mut is_escaped = false;
        let length = self.rest().iter().position(|&byte| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_end
        });
        self.take_content(length, 1)
    }

    /// Takes `length` bytes and their terminator, or else all that is left. Also says whether there was an end.
    fn take_content(&mut self, length: Option<usize>, terminator: usize) -> (Range<usize>, bool) {
        let content = self.at..length.map_or(self.text.len(), |length| self.at + length);
        self.at = (content.end + terminator).min(self.text.len());
        (content, length.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLS: [(ToolCallFormat, &str); 4] = [
        (
            ToolCallFormat::Json,
            "<tool_call>\n{\"name\": \"go\", \"arguments\": {\"to\": \"a, }\", \"by\": [-1, 2.5]}}\n",
        ),
        (ToolCallFormat::Llama, "{\"name\": \"go\", \"parameters\": {\"to\": \"a, \\u007d\", \"by\": [-1, 2.5]}}"),
        (ToolCallFormat::Gemma, "<|tool_call>call:go{to:<|\"|>a, }<|\"|>,by:[-1,2.5]}<tool_call|>"),
        (
            ToolCallFormat::Xml,
            "<tool_call>\n<function=go>\n<parameter=to>\na, }\n</parameter>\n<parameter=by>\n[-1, 2.5]\n</parameter>\n",
        ),
    ];

    #[test]
    fn every_tool_call_format_gives_the_same_values() {
        for (call_format, text) in CALLS {
            let spans = find(Syntax::Call(call_format), text.as_bytes());
            let leaves = Vec::from_iter(spans.iter().filter(|span| span.is_leaf() && span.is_closed));
            let values = Vec::from_iter(leaves.iter().map(|span| span.text(text.as_bytes())));
            assert_eq!(values, ["go", "a, }", "-1", "2.5"], "{text}");
            assert_eq!(leaves[3].parent, Some((3, Member::Index(1))), "{text}");
        }
    }

    #[test]
    fn any_bytes_give_spans_within_them() {
        let mut random = fastrand::Rng::with_seed(1);
        for (call_format, text) in CALLS.into_iter().cycle().take(4000) {
            let mut bytes = text.as_bytes()[..random.usize(1..=text.len())].to_vec();
            for _ in 0..random.u8(..4) {
                let at = random.usize(..bytes.len());
                bytes[at] = random.choice(*b"[]{}\",:\\<\n1").unwrap();
            }
            for span in [Syntax::Json, Syntax::Call(call_format)].into_iter().flat_map(|syntax| find(syntax, &bytes)) {
                assert!(bytes.get(span.content).is_some());
            }
        }
    }
}
