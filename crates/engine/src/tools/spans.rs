//! Finds the values in JSON or a tool call that is still being written.
//!
//! The text has followed a grammar, so nothing is checked here. Any other bytes give some spans and no panic.

use std::ops::Range;

use super::formats::NAME_ENDS;
use super::{ToolCallFormat, single_quoted};

#[derive(Clone, Copy)]
pub enum Syntax {
    Json,
    Call(&'static ToolCallFormat),
}

/// A notation's own way to write a string.
#[derive(Clone, Copy)]
pub enum Quote {
    /// Between two of these, with no escapes.
    Raw(&'static str),
    Single,
}

/// A value's parent, by its index among the spans, and its place there.
type Parent = Option<(usize, Member)>;
/// The content of a value, and whether its end has been written.
type Content = (Range<usize>, bool);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ToolName,
    /// A string with JSON's escapes.
    Quoted,
    SingleQuoted,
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
    pub parent: Parent,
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
            Kind::SingleQuoted => single_quoted::unescape(&content),
            _ => content.into_owned(),
        }
    }

    /// The content that it would have if it were the string `text`.
    pub fn spell(&self, text: &str) -> String {
        match self.kind {
            Kind::Quoted => {
                let quoted = serde_json::Value::from(text).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
            Kind::SingleQuoted => single_quoted::escape(text),
            _ => text.to_owned(),
        }
    }
}

/// In the order in which they begin. So a value keeps its index as the text grows.
pub fn find(syntax: Syntax, text: &[u8]) -> Vec<Span> {
    let mut scanner = Scanner { text, at: 0, spans: Vec::new() };
    match syntax {
        Syntax::Json => scanner.json(None, None),
        Syntax::Call(call_format) => scanner.call(call_format),
    }
    scanner.spans
}

pub struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    spans: Vec<Span>,
}

impl Scanner<'_> {
    fn call(&mut self, call_format: &ToolCallFormat) {
        if !(self.take(call_format.open) && self.take(call_format.before_name)) {
            return;
        }
        self.take(" ");
        let length = self.rest().iter().position(|byte| NAME_ENDS.as_bytes().contains(byte));
        let name = self.take_content(length, 0);
        self.push(Kind::ToolName, None, name);
        if call_format.after_name.iter().any(|after| self.take(after)) {
            call_format.notation.scan(self);
        }
    }

    pub fn push(&mut self, kind: Kind, parent: Parent, (content, is_closed): Content) {
        self.spans.push(Span { kind, parent, content, is_closed });
    }

    /// Starts an object of arguments that has no braces, and returns its index.
    pub fn open_arguments(&mut self) -> usize {
        self.push(Kind::Object, None, (self.at..self.text.len(), false));
        self.spans.len() - 1
    }

    /// The JSON in a stretch that has been taken already.
    pub fn json_within(&mut self, parent: Parent, (content, is_closed): Content) {
        let first = self.spans.len();
        let mut inner =
            Scanner { text: &self.text[..content.end], at: content.start, spans: std::mem::take(&mut self.spans) };
        inner.json(parent, None);
        self.spans = inner.spans;
        for span in &mut self.spans[first..] {
            span.is_closed |= is_closed;
        }
    }

    /// One value in JSON, with keys that may be bare and strings that may have another `quote`. A model can nest deeper
    /// than a stack could recurse.
    pub fn json(&mut self, mut parent: Parent, quote: Option<Quote>) {
        // The lists and objects that are open, each with its count of members.
        let mut open: Vec<(usize, usize)> = Vec::new();
        while let Some(&byte) = self.rest().first() {
            if b" ,:\t\r\n".contains(&byte) {
                self.at += 1;
                continue;
            } else if b"]})".contains(&byte) {
                if let Some((index, _)) = open.pop() {
                    self.spans[index].content.end = self.at;
                    self.spans[index].is_closed = true;
                }
                self.at += 1;
            } else {
                if let Some((index, count)) = open.last_mut().filter(|_| parent.is_none()) {
                    *count += 1;
                    if self.spans[*index].kind == Kind::Object {
                        let (key, _) = self.string(quote).map_or_else(|| self.take_until(":"), |(_, key)| key);
                        parent = Some((*index, Member::Key(key)));
                        continue;
                    }
                    parent = Some((*index, Member::Index(*count - 1)));
                }
                let span = self.value(parent.take(), quote);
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
    fn value(&mut self, parent: Parent, quote: Option<Quote>) -> Span {
        let (kind, (content, is_closed)) = if self.take("[") {
            (Kind::List, (self.at..self.text.len(), false))
        } else if self.take("{") {
            (Kind::Object, (self.at..self.text.len(), false))
        } else if let Some(string) = self.string(quote) {
            string
        } else {
            let length = self.rest().iter().position(|byte| b",]})".contains(byte));
            (Kind::Scalar, self.take_content(length, 0))
        };
        Span { kind, parent, content, is_closed }
    }

    /// Takes a string, if one comes next.
    fn string(&mut self, quote: Option<Quote>) -> Option<(Kind, Content)> {
        match quote {
            _ if self.take("\"") => Some((Kind::Quoted, self.take_string())),
            Some(Quote::Raw(quote)) if self.take(quote) => Some((Kind::Raw, self.take_until(quote))),
            Some(Quote::Single) if self.take("'") => {
                Some((Kind::SingleQuoted, self.take_content(single_quoted::length(self.rest()), 1)))
            }
            _ => None,
        }
    }

    pub fn rest(&self) -> &[u8] {
        &self.text[self.at..]
    }

    pub fn take(&mut self, prefix: &str) -> bool {
        let is_next = self.rest().starts_with(prefix.as_bytes());
        if is_next {
            self.at += prefix.len();
        }
        is_next
    }

    pub fn take_until(&mut self, end: &str) -> Content {
        let length = self.rest().windows(end.len()).position(|window| window == end.as_bytes());
        self.take_content(length, end.len())
    }

    fn take_string(&mut self) -> Content {
        let mut is_escaped = false;
        let length = self.rest().iter().position(|&byte| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_end
        });
        self.take_content(length, 1)
    }

    /// Takes `length` bytes and their terminator, or else all that is left. Also says whether there was an end.
    fn take_content(&mut self, length: Option<usize>, terminator: usize) -> Content {
        let content = self.at..length.map_or(self.text.len(), |length| self.at + length);
        self.at = (content.end + terminator).min(self.text.len());
        (content, length.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::tools::formats::FORMATS;

    /// In the order of the formats.
    const CALLS: [&str; FORMATS.len()] = [
        "<tool_call>\n{\"name\": \"go\", \"arguments\": {\"to\": \"a, }\", \"by\": [-1, 2.5]}}\n",
        "<tool_call>\n<function=go>\n<parameter=to>\na, }\n</parameter>\n<parameter=by>\n[-1, 2.5]\n</parameter>\n",
        "{\"name\": \"go\", \"parameters\": {\"to\": \"a, \\u007d\", \"by\": [-1, 2.5]}}",
        "<|tool_call>call:go{to:<|\"|>a, }<|\"|>,by:[-1,2.5]}<tool_call|>",
        "[TOOL_CALLS]go[ARGS]{\"to\": \"a, }\", \"by\": [-1, 2.5]}",
        "<|tool_call_start|>[ go(to='a, }', by=[-1, 2.5])]",
        " to=functions.go <|constrain|>json<|message|>{\"to\":\"a, }\",\"by\":[-1,2.5]}",
    ];

    #[test]
    fn every_tool_call_format_gives_the_same_values() {
        for (call_format, text) in FORMATS.into_iter().zip(CALLS) {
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
        for (call_format, text) in FORMATS.into_iter().zip(CALLS).cycle().take(4000) {
            let mut bytes = text.as_bytes()[..random.usize(1..=text.len())].to_vec();
            for _ in 0..random.u8(..4) {
                let at = random.usize(..bytes.len());
                bytes[at] = random.choice(*b"[]{}()'=\",:\\<\n1").unwrap();
            }
            for span in [Syntax::Json, Syntax::Call(call_format)].into_iter().flat_map(|syntax| find(syntax, &bytes)) {
                assert!(bytes.get(span.content).is_some());
            }
        }
    }
}
