//! The values in JSON that was written under no mask of ours: their spelling, and how likely the model found them.

use std::ops::Range;

use serde_json::Value;

use super::field::{Field, Rules};
use super::member_for;
use super::words::Mentions;
use crate::Logprob;
use crate::tools::spans::{self, Kind, Span, Syntax};

/// Later values are data, and stay as they are written.
const MAX_RESPELLED: usize = 1024;
/// The text is scanned again once it has grown by this fraction, which keeps the work linear.
const RESCAN_FRACTION: usize = 64;

/// Gives each value the schema's own spelling, as `living_room` for `Living Room` or `20` for `20.0`, in a stream.
pub struct Respeller {
    original: String,
    /// How much of it has been released, and how much scanned.
    released: usize,
    scanned: usize,
}

impl Respeller {
    /// `prefill` starts the JSON, and is neither changed nor released.
    pub fn new(prefill: &str) -> Self {
        Self { original: prefill.to_owned(), released: prefill.len(), scanned: 0 }
    }

    pub fn original(&self) -> &str {
        &self.original
    }

    /// Returns what has become sure.
    pub fn push(&mut self, text: &str, schema: &Value, mentions: &Mentions) -> String {
        self.original += text;
        if self.original.len() <= self.scanned + self.scanned / RESCAN_FRACTION {
            return String::new();
        }
        self.scanned = self.original.len();
        self.release(schema, mentions, false)
    }

    /// Returns all the rest.
    pub fn finish(&mut self, text: &str, schema: &Value, mentions: &Mentions) -> String {
        self.original += text;
        self.release(schema, mentions, true)
    }

    fn release(&mut self, schema: &Value, mentions: &Mentions, is_over: bool) -> String {
        let text = &self.original;
        let spans = spans::find(Syntax::Json, text.as_bytes());
        let mut sure = if is_over { text.trim_end().len() } else { 0 };
        let mut out = String::new();
        for (index, span) in spans.iter().enumerate().filter(|(_, span)| span.is_leaf()) {
            let content = trimmed(span, text);
            let is_new = index < MAX_RESPELLED && content.start >= self.released;
            let field = is_new.then(|| Field::of(Rules::Schema(schema), text.as_bytes(), &spans, index));
            if !span.is_closed && !is_over {
                let is_free = span.kind == Kind::Quoted && field.is_none_or(|field| field.members().is_empty());
                sure = if is_free { content.end } else { sure };
                break;
            }
            if let Some(better) = field.and_then(|field| respelled(span, text, &field, mentions)) {
                out.extend([&text[self.released..content.start], &better]);
                self.released = content.end;
            }
            sure = sure.max(content.end);
        }
        out += text.get(self.released..sure).unwrap_or_default();
        self.released = self.released.max(sure);
        out
    }
}

/// A scalar's span has the white space that follows it.
fn trimmed(span: &Span, text: &str) -> Range<usize> {
    let Range { start, end } = span.content;
    if span.kind == Kind::Scalar { start..start + text[start..end].trim_end().len() } else { start..end }
}

fn respelled(span: &Span, text: &str, field: &Field, mentions: &Mentions) -> Option<String> {
    let written = span.text(text.as_bytes());
    if span.kind == Kind::Scalar {
        let (whole, fraction) = written.trim_end().split_once('.')?;
        let is_integer = field.schemas.iter().any(|keywords| keywords.get("type").is_some_and(|it| it == "integer"));
        return (is_integer && fraction.bytes().all(|digit| digit == b'0')).then(|| whole.to_owned());
    }
    let takes_any = |keywords: &serde_json::Map<String, Value>| {
        keywords.get("type").is_some_and(|it| it == "string")
            && !["enum", "const"].iter().any(|it| keywords.contains_key(*it))
    };
    if field.members().contains(&written.as_str()) || field.has_alternatives && field.schemas.iter().any(takes_any) {
        return None;
    }
    let quoted = Value::from(member_for(&written, field, mentions)?).to_string();
    Some(quoted[1..quoted.len() - 1].to_owned())
}

/// Whether `text`, which parses as `value`, has a key twice. Another parser might take the value that was not checked.
pub fn repeats_a_key(text: &str, value: &Value) -> bool {
    fn count(value: &Value) -> usize {
        1 + match value {
            Value::Array(items) => items.iter().map(count).sum(),
            Value::Object(members) => members.values().map(count).sum(),
            _ => 0,
        }
    }
    spans::find(Syntax::Json, text.trim_start().as_bytes()).len() != count(value)
}

/// A reply's tokens with their log-probabilities.
#[derive(Default)]
pub struct TokenOdds {
    text: Vec<u8>,
    /// Where each token ends in the text.
    tokens: Vec<(usize, f64)>,
}

impl TokenOdds {
    pub fn extend(&mut self, logprobs: &[Logprob]) {
        for token in logprobs {
            self.text.extend(&token.bytes);
            self.tokens.push((self.text.len(), token.logprob.min(0.0)));
        }
    }

    /// The probability of the least likely value in `json`, unless the tokens do not spell that.
    pub fn confidence(&self, json: &str) -> Option<f64> {
        let offset = String::from_utf8(self.text.clone()).ok()?.rfind(json).filter(|_| !json.is_empty())?;
        let logprob = |span: &Span| {
            let Range { start, end } = trimmed(span, json);
            let first = self.tokens.partition_point(|&(token_end, _)| token_end <= offset + start);
            let last = self.tokens.partition_point(|&(token_end, _)| token_end < offset + end).max(first);
            self.tokens.iter().take(last + 1).skip(first).map(|(_, logprob)| logprob).sum::<f64>()
        };
        let spans = spans::find(Syntax::Json, json.as_bytes());
        let least = spans.iter().filter(|span| span.is_leaf()).map(logprob).fold(0.0, f64::min);
        Some((least.exp() * 1000.0).round() / 1000.0)
    }
}
