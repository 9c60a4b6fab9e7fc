//! Tool calling: each family's tool-call format, and the tool set of one reply.
//!
//! The [`detector`] finds where a call starts. From there the reply is constrained by a grammar from [`lark`], so that
//! a format's parser only ever sees a whole call that fits its tool.

mod detector;
pub mod formats;
mod lark;
mod shape;
mod single_quoted;
pub mod spans;
mod turn;

use serde_json::{Value, json};

pub use self::detector::{Found, ToolCallDetector};
pub use self::formats::ToolCallFormat;
pub use self::turn::{Exchange, Turn, name_words};
use super::grammar::{Compiler, Flaw, Grammar, GrammarMatcher, Prepared, Validator, schema};
use crate::{Error, ErrorKind, Tool, ToolCall};

/// How a call began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    /// As the tool-call format has it.
    Proper,
    /// As plain JSON, up to the arguments of the tool with this index.
    Bare(usize),
}

/// A tool with its prepared schema.
pub struct PreparedTool {
    pub name: String,
    pub parameters: Value,
    /// All of its schema, if the grammar enforces less.
    whole: Option<Value>,
}

impl PreparedTool {
    fn new(name: &str, Prepared { mut enforced, whole }: Prepared) -> Self {
        enforced["type"] = "object".into();
        Self { name: name.to_owned(), parameters: enforced, whole }
    }

    fn validate(&self, arguments: &Value) -> Result<(), Error> {
        let Some(whole) = &self.whole else { return Ok(()) };
        Validator::new(whole).map_err(|flaw| refusal(&self.name, &flaw))?.check(arguments)
    }
}

/// The tools that a reply may call.
pub struct ToolSet {
    pub call_format: &'static ToolCallFormat,
    /// Of one whole call in that format.
    pub grammar: Grammar,
    pub tools: Vec<PreparedTool>,
}

impl ToolSet {
    /// `picks_tool` is false if the request leaves the model only one tool, and no way around it.
    pub fn new<'a>(
        call_format: &'static ToolCallFormat,
        tools: impl Iterator<Item = &'a Tool>,
        picks_tool: bool,
        compiler: &Compiler,
    ) -> Result<Self, Error> {
        let prepare = |tool: &'a Tool| {
            Ok((tool.name.as_str(), Prepared::new(&tool.parameters).map_err(|flaw| refusal(&tool.name, &flaw))?))
        };
        let prepared = tools.map(prepare).collect::<Result<Vec<_>, Error>>()?;
        let source = |tools: &[PreparedTool]| lark::call(call_format, tools, picks_tool, compiler.tokenizer());
        let tools = Vec::from_iter(prepared.iter().map(|(name, schema)| PreparedTool::new(name, schema.clone())));
        if let Ok(grammar) = compiler.compile(source(&tools)) {
            return Ok(Self { call_format, grammar, tools });
        }
        // One odd tool must not block the others. What is wrong with it shows if it is called.
        let compilable = |(name, schema): (&str, Prepared)| {
            let any_object = PreparedTool::new(name, schema.enforcing(json!({})));
            let mut tries = [schema.clone(), schema.loosened()].into_iter().map(|it| PreparedTool::new(name, it));
            tries.find(|tool| compiler.accepts(&source(std::slice::from_ref(tool)))).unwrap_or(any_object)
        };
        let tools = Vec::from_iter(prepared.into_iter().map(compilable));
        let grammar = compiler.compile(source(&tools)).map_err(|flaw| flaw.refusal("The schemas of the tools"))?;
        Ok(Self { call_format, grammar, tools })
    }

    /// Starts a matcher for a call that has begun, of which `rest` came after the opening. Also returns the text that
    /// did not fit.
    pub fn open(&self, opening: Opening, rest: &str, compiler: &Compiler) -> Result<(GrammarMatcher, String), Error> {
        let (mut matcher, text) = match opening {
            Opening::Proper => {
                let has_line = self.call_format.before_name.starts_with('\n') && !rest.is_empty();
                let line = if has_line { "\n" } else { "" };
                (self.grammar.start(), format!("{}{line}{}", self.call_format.open, rest.trim_start()))
            }
            Opening::Bare(index) => {
                let tool = &self.tools[index];
                let grammar = compiler
                    .compile(lark::bare(tool, compiler.tokenizer()))
                    .map_err(|flaw| refusal(&tool.name, &flaw))?;
                (grammar.start(), rest.trim_start().to_owned())
            }
        };
        let left = matcher.catch_up(&text).to_owned();
        Ok((matcher, left))
    }

    /// Starts a matcher that writes the opening of a call itself, up to the arguments of the tool with `index`.
    pub fn reopen(&self, index: Option<usize>) -> GrammarMatcher {
        let ToolCallFormat { open, before_name, after_name, .. } = *self.call_format;
        let name = index.map(|index| format!("{before_name}{}{}", self.tools[index].name, after_name[0]));
        let mut matcher = self.grammar.start();
        matcher.steer_with_markup(&[open, &name.unwrap_or_default()].concat());
        matcher
    }

    pub fn detector(&self) -> ToolCallDetector {
        ToolCallDetector::new(self.call_format, self.tools.iter().map(|tool| tool.name.clone()).collect())
    }

    /// Parses the text of a matcher that is complete.
    pub fn read(&self, opening: Opening, text: &str) -> Result<ToolCall, Error> {
        let call = match opening {
            Opening::Proper => self.call_format.read(&self.tools, text),
            // The text ends with the brace around the whole call.
            Opening::Bare(index) => {
                text.strip_suffix('}').and_then(|json| Some((&self.tools[index], serde_json::from_str(json).ok()?)))
            }
        };
        let call = call.filter(|(_, arguments)| arguments.values().all(schema::fits_doubles));
        let unreadable = "The model's tool call holds a number that is too large, or is nested too deeply.";
        let (tool, arguments) = call.ok_or_else(|| Error::new(ErrorKind::Incomplete, unreadable))?;
        let call = ToolCall::new(tool.name.clone(), &arguments);
        tool.validate(&arguments.into()).map(|()| call)
    }

    /// If the whole call `text` has left a list of calls open: what the next one counts as having after its opening.
    pub fn next_in_list(&self, text: &[u8]) -> Option<&'static str> {
        let goes_on = self.call_format.list_goes_on.is_some_and(|end| text.ends_with(end.as_bytes()));
        goes_on.then_some(self.call_format.before_name)
    }

    /// The valid calls with which `text` ends. Earlier ones were only thought about.
    pub fn closing_calls(&self, text: &str, compiler: &Compiler) -> Result<Vec<ToolCall>, Error> {
        let mut calls = Vec::new();
        let mut text = text.to_owned();
        loop {
            let mut plain = String::new();
            let opened = self.detector().push(&text, &mut plain);
            if !Self::only_separates(&plain) {
                calls.clear();
            }
            let (opening, rest) = match opened {
                Some((Found::Call(opening), rest)) => (opening, rest),
                Some((Found::LooseCall(_) | Found::Markup, rest)) => {
                    calls.clear();
                    text = rest;
                    continue;
                }
                None => return Ok(calls),
            };
            let (mut matcher, left) = self.open(opening, &rest, compiler)?;
            if matcher.is_complete() {
                calls.push(self.read(opening, matcher.take_text())?);
                let next = self.next_in_list(matcher.written());
                text = next.map(|next| [self.call_format.open, next].concat()).unwrap_or_default() + &left;
            } else {
                calls.clear();
                text = rest;
            }
        }
    }

    /// Whether `text` could stand between two calls.
    pub fn only_separates(text: &str) -> bool {
        text.chars().all(|c| c.is_whitespace() || matches!(c, ',' | ';'))
    }
}

pub fn refusal(tool: &str, flaw: &Flaw) -> Error {
    flaw.refusal(&format!("The schema of the tool {tool}"))
}
