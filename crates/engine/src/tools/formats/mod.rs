//! Tool-call formats, one to a file. Each is the text around a tool's name and arguments, and a notation for the latter.

mod gemma;
mod harmony;
mod json;
mod llama;
mod mistral;
mod pythonic;
mod xml;

use serde_json::{Map, Value};

pub use self::json::{JSON, Json, spaced};
use super::PreparedTool;
use super::lark::Writer;
use super::spans::Scanner;
use crate::ToolCall;
use crate::grammar::schema::Spacing;

pub const FORMATS: [&ToolCallFormat; 7] =
    [&JSON, &xml::XML, &llama::LLAMA, &gemma::GEMMA, &mistral::MISTRAL, &pythonic::PYTHONIC, &harmony::HARMONY];

/// No tool's name has any of these, and one of them follows it in every format.
pub const NAME_ENDS: &str = "\"<>{[( ";

/// Writes the calls of one message. It passes each tag through the function, which makes it markup.
pub type CallWriter = fn(&[&ToolCall], &dyn Fn(&str) -> String) -> String;

pub struct ToolCallFormat {
    /// What every call starts with.
    pub open: &'static str,
    pub before_name: &'static str,
    /// Any one of these leads from the name to the arguments.
    pub after_name: &'static [&'static str],
    pub notation: &'static dyn Notation,
    /// Any one of these ends the call.
    pub ends: &'static [&'static str],
    /// If calls form a list: the end after which another call must follow.
    pub list_goes_on: Option<&'static str>,
    /// Its parts that are tokens of their own, in a vocabulary that has them.
    pub tags: &'static [&'static str],
    pub layout: Layout,
    pub is_used: fn(&Trial<'_>) -> bool,
    /// For a template that leaves calls out of a history.
    pub write: Option<CallWriter>,
}

/// What a template of this format can take in one assistant's message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    WordsAndCalls,
    OneCall,
    WordsOrCalls,
}

/// What a template made of one tool, and of a history with one call of it.
pub struct Trial<'a> {
    pub with_tools: &'a str,
    /// Unless it leaves the call out.
    pub history: Option<&'a str>,
}

impl Trial<'_> {
    pub const TOOL: &'static str = "probed_tool";

    /// Whether the history has the tool's name between these two.
    fn has_name(&self, before: &str, after: &str) -> bool {
        self.history.is_some_and(|history| history.contains(&[before, Self::TOOL, after].concat()))
    }
}

/// How the arguments of a call are written.
pub trait Notation: Sync {
    /// That of any JSON in it.
    fn spacing(&self) -> Spacing {
        Spacing::USUAL
    }

    /// The grammar of one argument, unless the notation cannot write its name.
    fn member(&self, writer: &mut Writer<'_>, name: &str, schema: &Value) -> Option<String>;

    /// The expression for what stands between two arguments.
    fn comma(&self) -> &'static str;

    /// The grammar of all arguments, from that of their list.
    fn enclose(&self, members: String) -> String {
        members
    }

    /// What announces that the arguments are one JSON object instead.
    fn before_json(&self) -> &'static str {
        ""
    }

    /// Defines the rules that its members refer to.
    fn define_shared(&self, _writer: &mut Writer<'_>) {}

    /// Parses arguments that have followed the grammar of a tool with these `parameters`.
    fn read(&self, text: &str, parameters: &Value) -> Option<Map<String, Value>>;

    /// Finds the values in arguments that are still being written.
    fn scan(&self, scanner: &mut Scanner<'_>) {
        scanner.json(None, None);
    }
}

impl ToolCallFormat {
    /// Whether a token is a part of calls.
    pub fn has_tag(&self, token: &[u8]) -> bool {
        self.tags.iter().any(|tag| tag.as_bytes() == token)
    }

    /// Parses a whole call that has followed its grammar.
    pub fn read<'t>(&self, tools: &'t [PreparedTool], text: &str) -> Option<(&'t PreparedTool, Map<String, Value>)> {
        let text = text.strip_prefix(self.open)?.strip_prefix(self.before_name)?.trim_start();
        let (name, rest) = text.split_at(text.find(|character| NAME_ENDS.contains(character))?);
        let tool = tools.iter().find(|tool| tool.name == name)?;
        let rest = self.after_name.iter().find_map(|after| rest.strip_prefix(after))?;
        let arguments = self.ends.iter().find_map(|end| rest.strip_suffix(end))?;
        Some((tool, self.notation.read(arguments, &tool.parameters)?))
    }
}

/// Whether a name needs no quotes, since it has nothing that a notation reserves.
fn is_plain(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c.is_control() || "<>{}\":".contains(c))
}

/// Takes `prefix` off the front of `text`, if it is there.
fn take(text: &mut &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

fn take_until<'t>(text: &mut &'t str, end: &str) -> Option<&'t str> {
    let (taken, rest) = text.split_once(end)?;
    *text = rest;
    Some(taken)
}

fn take_json(text: &mut &str) -> Option<Value> {
    // The library ends a number or a word only at JSON's own punctuation.
    let is_delimited = text.starts_with(['"', '[', '{']);
    let end = text.find([',', ']', '}', ')']).filter(|_| !is_delimited).unwrap_or(text.len());
    let mut values = serde_json::Deserializer::from_str(&text[..end]).into_iter();
    let value = values.next()?.ok()?;
    *text = text.get(values.byte_offset()..)?;
    Some(value)
}
