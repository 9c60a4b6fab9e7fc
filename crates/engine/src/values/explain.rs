//! Words the error `out_of_range`: the field, the value and what is allowed.

use serde_json::{Map, Value};

use super::field::{Field, TOOL};
use crate::tools::spans::{Kind, Span};
use crate::{Error, ErrorKind, Tool};

/// The message may be spoken, so long values, patterns and lists are cut.
const MAX_QUOTED_CHARS: usize = 60;
const MAX_LISTED: usize = 12;

/// `span` is the model's value in `text`.
pub fn out_of_range(field: &Field, text: &[u8], span: &Span) -> Error {
    let ending = if span.is_closed { "" } else { "…" };
    let content = shortened(&format!("{}{ending}", span.text(text).trim()));
    let value = match span.kind {
        Kind::List => format!("[{content}]"),
        Kind::Scalar => content,
        Kind::Raw if content.parse::<f64>().is_ok() => content,
        _ => format!("\"{content}\""),
    };
    let conjunction = if field.has_alternatives { " or " } else { " and " };
    let allowed = joined(field.schemas.iter().filter_map(limits).collect(), conjunction);
    let allowed = allowed.unwrap_or_else(|| "what its schema allows".into());
    let message = format!("The value {value} is not allowed for {}, which must be {allowed}.", shortened(&field.name));
    Error::new(ErrorKind::OutOfRange, message)
}

/// For a call that no grammar has kept to the `tools`.
pub fn unknown_tool(name: &str, tools: &[Tool]) -> Error {
    let names = joined(tools.iter().map(|tool| format!("\"{}\"", shortened(&tool.name))).collect(), ", ");
    let allowed = names.map_or_else(|| "since none is offered".into(), |names| format!("which must be one of {names}"));
    Error::new(
        ErrorKind::OutOfRange,
        format!("The value \"{}\" is not allowed for {TOOL}, {allowed}.", shortened(name)),
    )
}

/// Whether the model named a tool that it may not call.
pub fn is_about_tool(error: &Error) -> bool {
    error.kind == ErrorKind::OutOfRange && error.message.contains(&format!(" is not allowed for {TOOL}, "))
}

fn limits(keywords: &Map<String, Value>) -> Option<String> {
    if let Some(constant) = keywords.get("const") {
        return Some(shortened(&constant.to_string()));
    } else if let Some(members) = keywords.get("enum").and_then(Value::as_array) {
        let members = members.iter().map(|member| shortened(&member.to_string()));
        return Some(format!("one of {}", joined(members.collect(), ", ")?));
    }
    let phrase = |keyword: &str, words: &str| keywords.get(keyword).map(|limit| format!("{words} {limit}"));
    let range = |least: &str, most: &str| match (keywords.get(least), keywords.get(most)) {
        (Some(least), Some(most)) if least == most => Some(format!("exactly {least}")),
        (Some(least), Some(most)) => Some(format!("from {least} to {most}")),
        _ => phrase(least, "at least").or_else(|| phrase(most, "at most")),
    };
    let is_whole = keywords.get("type").is_some_and(|kind| kind == "integer");
    let phrases = [
        is_whole.then(|| "a whole number".to_owned()),
        range("minimum", "maximum"),
        phrase("exclusiveMinimum", "above"),
        phrase("exclusiveMaximum", "below"),
        phrase("multipleOf", "a multiple of"),
        range("minLength", "maxLength").map(|range| format!("{range} characters long")),
        range("minItems", "maxItems").map(|range| format!("a list of {range} items")),
        keywords.get("format").and_then(Value::as_str).map(|format| format!("a valid {format}")),
        keywords.get("pattern").and_then(Value::as_str).map(|pattern| format!("a match for {}", shortened(pattern))),
    ];
    joined(phrases.into_iter().flatten().collect(), " and ")
}

fn joined(mut phrases: Vec<String>, separator: &str) -> Option<String> {
    phrases.dedup();
    let more = phrases.len().saturating_sub(MAX_LISTED);
    phrases.truncate(MAX_LISTED);
    let list = (!phrases.is_empty()).then(|| phrases.join(separator))?;
    Some(if more > 0 { format!("{list} and {more} more") } else { list })
}

fn shortened(text: &str) -> String {
    let mut short =
        String::from_iter(text.chars().take(MAX_QUOTED_CHARS).map(|c| if c.is_control() { ' ' } else { c }));
    if text.chars().nth(MAX_QUOTED_CHARS).is_some() {
        short.push('…');
    }
    short
}
