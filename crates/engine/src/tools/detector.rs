//! The tool-call detector, which triggers a lazy grammar: finds the start of a call or of other tool markup in streamed
//! text, and lets all other text through as soon as it can.

use super::{Opening, ToolCallFormat};

/// Those that open what a model should only read.
const MARKUP_TAGS: [&str; 5] =
    ["<tool_response>", "<|tool_response>", "<|tool_response_start|>", "<tools>", "<tool_result>"];
/// Those of any format that open a call.
const CALL_TAGS: [&str; 4] = ["<tool_call>", "<|tool_call>", "<function_call>", "<function="];
const CLOSING_TAGS: [&str; 7] = [
    "</tool_call>",
    "<tool_call|>",
    "<|tool_call_end|>",
    "</function>",
    "</tool_response>",
    "<tool_response|>",
    "</tools>",
];
const NAME_KEYS: [&str; 4] = ["name", "tool_name", "tool", "function"];
const ARGUMENT_KEYS: [&str; 5] = ["arguments", "parameters", "params", "args", "input"];

pub struct ToolCallDetector {
    call_format: &'static ToolCallFormat,
    names: Vec<String>,
    /// White space, and what could be the start of a call.
    held: String,
    /// The character before that.
    previous: char,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Call(Opening),
    /// A call in a notation that has no grammar, with the index of its tool if that is known.
    LooseCall(Option<usize>),
    /// A tool's definition or result.
    Markup,
}

/// Why text is not what was expected. Of several tries, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Miss {
    Differs,
    TooShort,
}

/// With the text that follows.
type Match<'t, T> = Result<(T, &'t str), Miss>;

impl ToolCallDetector {
    pub fn new(call_format: &'static ToolCallFormat, names: Vec<String>) -> Self {
        Self { call_format, names, held: String::new(), previous: '\n' }
    }

    /// Appends to `plain` what is sure to be words. If something else starts, returns what, and the text after that.
    pub fn push(&mut self, text: &str, plain: &mut String) -> Option<(Found, String)> {
        self.held.push_str(text);
        let (at, found) = loop {
            let (at, found) = self.first_found();
            // Alone it says nothing, and the grammar takes the one that ends a call.
            match CLOSING_TAGS.iter().find(|tag| self.held[at..].starts_with(*tag)) {
                Some(tag) => self.held.replace_range(at..at + tag.len(), ""),
                None => break (at, found),
            }
        };
        let ready = self.held[..at].trim_end();
        self.previous = ready.chars().next_back().unwrap_or(self.previous);
        plain.push_str(self.held.drain(..ready.len()).as_str());
        if found.is_some() {
            self.held.clear();
        }
        found
    }

    /// Whether what is held looks more like a call than like punctuation.
    pub fn suspects(&self) -> bool {
        self.held.find(['<', '{']).is_some_and(|at| self.held[at..].trim_end().len() > 1)
    }

    pub fn take_held(&mut self) -> String {
        std::mem::take(&mut self.held)
    }

    /// Where the held words end, and what follows them if that is clear yet.
    fn first_found(&self) -> (usize, Option<(Found, String)>) {
        let before = [self.previous].into_iter().chain(self.held.chars());
        let first = self.held.char_indices().zip(before).find_map(|((at, _), previous)| {
            match self.find(&self.held[at..], previous) {
                Ok((found, rest)) => Some((at, Some((found, rest.to_owned())))),
                Err(Miss::TooShort) => Some((at, None)),
                Err(Miss::Differs) => None,
            }
        });
        first.unwrap_or((self.held.len(), None))
    }

    fn find<'t>(&self, text: &'t str, previous: char) -> Match<'t, Found> {
        match text.chars().next() {
            Some('<') => first_match([Self::opening, Self::other_tag], |find| find(self, text)),
            Some('[') => first_match([Self::opening, Self::json, Self::loose_json], |find| find(self, text)),
            Some('{' | '`') => first_match([Self::json, Self::loose_json], |find| find(self, text)),
            Some(first) if first.is_alphabetic() && !previous.is_alphanumeric() && previous != '_' => {
                self.name_as_call(text, previous == '\n' || previous == '`')
            }
            _ => Err(Miss::Differs),
        }
    }

    fn opening<'t>(&self, text: &'t str) -> Match<'t, Found> {
        let rest = expect(text, &[self.call_format.open])?;
        // Only text that comes all at once has got this far, and nothing made it keep to the format's spacing.
        let json = name_start(rest).and_then(|name| self.arguments_start(name));
        Ok(json.unwrap_or((Found::Call(Opening::Proper), rest)))
    }

    fn other_tag<'t>(&self, text: &'t str) -> Match<'t, Found> {
        let calls = CALL_TAGS.map(|tag| (tag, Found::LooseCall(None)));
        let others = MARKUP_TAGS.into_iter().chain(CLOSING_TAGS).map(|tag| (tag, Found::Markup));
        first_match(calls.into_iter().chain(others), |(tag, found)| Ok((found, expect(text, &[tag])?)))
    }

    fn json<'t>(&self, text: &'t str) -> Match<'t, Found> {
        let name = name_start(text)?;
        match self.arguments_start(name) {
            Err(_) if self.call_format.open.starts_with('{') => Ok((Found::Call(Opening::Proper), name)),
            found => found,
        }
    }

    fn arguments_start<'t>(&self, text: &'t str) -> Match<'t, Found> {
        let keys = ["\"arguments\"", "\"parameters\""];
        first_match(self.names.iter().enumerate(), |(index, name)| {
            first_match(keys, |key| {
                Ok((Found::Call(Opening::Bare(index)), expect(text, &[name, "\"", ",", key, ":"])?))
            })
        })
    }

    /// Any object that starts with an offered tool's name, whatever its quotes, nesting and letter case.
    fn loose_json<'t>(&self, text: &'t str) -> Match<'t, Found> {
        let text = expect(unwrapped(text)?, &["{"])?;
        let text = skip_loosely(text, &["type", "function"])?;
        let openings = [&["function", "name"][..]].into_iter().chain(NAME_KEYS.iter().map(std::slice::from_ref));
        first_match(openings, |opening| {
            let text = expect_loosely(text, opening)?;
            first_match(self.names.iter().enumerate(), |(index, name)| {
                let calls = ARGUMENT_KEYS.map(|key| (key, Found::LooseCall(Some(index))));
                let keys = calls.into_iter().chain([("description", Found::Markup)]);
                first_match(keys, |(key, found)| Ok((found, expect_loosely(text, &[name, key, ":"])?)))
            })
        })
    }

    /// `name {`, or `name(` where a line starts. Elsewhere that is how one speaks of a function.
    fn name_as_call<'t>(&self, text: &'t str, starts_line: bool) -> Match<'t, Found> {
        first_match(self.names.iter().enumerate(), |(index, name)| {
            let rest = strip_ignoring_case(text, name)?;
            let rest = match rest.strip_prefix('(').filter(|_| starts_line) {
                Some(rest) => rest,
                None => expect(skip(skip(rest, &["("])?, &[":"])?, &["{"])?,
            };
            Ok((Found::LooseCall(Some(index)), rest))
        })
    }
}

fn first_match<'t, I, T>(options: impl IntoIterator<Item = I>, test: impl Fn(I) -> Match<'t, T>) -> Match<'t, T> {
    let mut miss = Miss::Differs;
    for option in options {
        match test(option) {
            Ok(found) => return Ok(found),
            Err(this) => miss = miss.max(this),
        }
    }
    Err(miss)
}

/// Small models put a call in a code block or a list.
fn unwrapped(text: &str) -> Result<&str, Miss> {
    ["```", "json", "["].into_iter().try_fold(text, |text, word| skip(text, &[word]))
}

/// They also give it a type, as the tools have.
fn name_start(text: &str) -> Result<&str, Miss> {
    let text = skip(expect(unwrapped(text)?, &["{"])?, &["\"type\"", ":", "\"function\"", ","])?;
    expect(text, &["\"name\"", ":", "\""])
}

/// What follows `words`, each of which may have white space before it.
fn expect<'t>(text: &'t str, words: &[&str]) -> Result<&'t str, Miss> {
    words.iter().try_fold(text, |text, word| {
        let text = text.trim_start();
        text.strip_prefix(word).ok_or(if word.starts_with(text) { Miss::TooShort } else { Miss::Differs })
    })
}

/// The same in any letter case, and with any of JSON's punctuation before each word.
fn expect_loosely<'t>(text: &'t str, words: &[&str]) -> Result<&'t str, Miss> {
    words.iter().try_fold(text, |text, word| {
        let is_skipped = |c: char| c.is_whitespace() || "\"':,{".contains(c) && !word.starts_with(c);
        strip_ignoring_case(text.trim_start_matches(is_skipped), word)
    })
}

fn strip_ignoring_case<'t>(text: &'t str, word: &str) -> Result<&'t str, Miss> {
    let agrees = text.bytes().zip(word.bytes()).all(|(a, b)| a.eq_ignore_ascii_case(&b));
    if agrees { text.get(word.len()..).ok_or(Miss::TooShort) } else { Err(Miss::Differs) }
}

/// For words that need not be there.
fn skip<'t>(text: &'t str, words: &[&str]) -> Result<&'t str, Miss> {
    expect(text, words).or_else(|miss| if miss == Miss::Differs { Ok(text) } else { Err(miss) })
}

fn skip_loosely<'t>(text: &'t str, words: &[&str]) -> Result<&'t str, Miss> {
    expect_loosely(text, words).or_else(|miss| if miss == Miss::Differs { Ok(text) } else { Err(miss) })
}
