//! Parsers for single values. An error completes a sentence that begins with the key's name.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use promptd_util::suggest::{hint, quoted};

use super::document::{Node, Value};
use super::error::Located;

pub type Parsed<T> = Result<T, String>;

/// The longest name or path. Linux allows no longer a path.
const MAX_WORD_BYTES: usize = 4096;

pub fn expected(what: impl Display, node: &Node) -> String {
    let found = match &node.value {
        Value::Text(_) => "text in quotes".into(),
        Value::Integer(n) => n.to_string(),
        Value::Float(x) => format!("{x:?}"),
        Value::Boolean(flag) => flag.to_string(),
        Value::Date => "a date".into(),
        Value::List(_) => "a list".into(),
        Value::Table(_) => "a table".into(),
    };
    format!("must be {what}, not {found}")
}

/// Text exactly as written.
pub fn text(node: &Node) -> Parsed<String> {
    match &node.value {
        Value::Text(text) => Ok(text.clone()),
        _ => Err(expected("text in quotes", node)),
    }
}

/// One line that is not empty, less the spaces around it.
pub fn word(node: &Node) -> Parsed<String> {
    match text(node)?.trim() {
        "" => Err("must not be empty".into()),
        word if word.len() > MAX_WORD_BYTES => Err(format!("is longer than the limit of {MAX_WORD_BYTES} bytes")),
        word if word.contains(char::is_control) => Err("must not hold a line break or a control character".into()),
        word => Ok(word.into()),
    }
}

/// A relative path starts from the folder of the file that gave it.
pub fn path(node: &Node) -> Parsed<PathBuf> {
    let path = PathBuf::from(word(node)?);
    if path.starts_with("~") {
        return Err("starts with ~, which only a shell understands; write the folder in full".into());
    }
    let folder = node.origin.file.parent().unwrap_or(Path::new(""));
    std::path::absolute(folder.join(path)).map_err(|error| format!("cannot be made absolute: {error}"))
}

pub fn boolean(node: &Node) -> Parsed<bool> {
    match node.value {
        Value::Boolean(flag) => Ok(flag),
        _ => Err(expected("true or false", node)),
    }
}

pub fn integer<T: TryFrom<i64> + PartialOrd + Display>(range: RangeInclusive<T>) -> impl Fn(&Node) -> Parsed<T> {
    move |node| {
        match node.value {
            Value::Integer(n) => T::try_from(n).ok().filter(|n| range.contains(n)),
            _ => None,
        }
        .ok_or_else(|| expected(format_args!("a whole number from {} to {}", range.start(), range.end()), node))
    }
}

pub fn number(range: RangeInclusive<f32>) -> impl Fn(&Node) -> Parsed<f32> {
    move |node| {
        match node.value {
            Value::Integer(n) => Some(n as f32),
            Value::Float(x) => Some(x as f32),
            _ => None,
        }
        .filter(|x| range.contains(x))
        .ok_or_else(|| expected(format_args!("a number from {} to {}", range.start(), range.end()), node))
    }
}

/// One of a few names, in any letter case.
pub fn choice<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&Node) -> Parsed<T> {
    move |node| {
        // A name such as "5" is easily written without its quotes.
        let given = if let Value::Integer(n) = node.value { n.to_string() } else { word(node)? };
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given));
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        found.map(|&(_, value)| value).ok_or_else(|| not_one_of(&given, &names))
    }
}

pub fn not_one_of(given: &str, valid: &[&str]) -> String {
    format!("cannot be {}; {}", quoted(given), hint(given, valid))
}

pub fn list<T>(limit: usize, item: impl Fn(&Node) -> Parsed<T>) -> impl Fn(&Node) -> Parsed<Vec<T>> {
    move |node| match &node.value {
        Value::List(items) if items.len() > limit => Err(format!("has more than the limit of {limit} items")),
        Value::List(items) => {
            items.iter().map(|node| item(node).map_err(|error| format!("has an item that {error}"))).collect()
        }
        _ => Err(expected("a list in square brackets", node)),
    }
}

pub fn located<T>(parse: impl Fn(&Node) -> Parsed<T>) -> impl Fn(&Node) -> Parsed<Located<T>> {
    move |node| Ok(Located { value: parse(node)?, origin: node.origin.clone() })
}
