//! What a request asks of its reply, compiled before any work is spent on the prompt.

use promptd_tokenizer::Tokenizer;
use serde_json::Value;

use crate::grammar::schema::Spacing;
use crate::grammar::{Compiler, Flaw, Grammar, schema};
use crate::tools::{Opening, ToolCallFormat, ToolSet};
use crate::values::Mentions;
use crate::{Error, ErrorKind, Prompt, ToolChoice};

/// A part of a reply that follows a grammar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Json,
    Call(Opening),
}

pub struct Constraints {
    pub tool_set: Option<ToolSet>,
    /// Prepared, or null.
    pub schema: Value,
    pub mentions: Mentions,
    /// What must follow the reasoning. A call of the model's own accord takes its place. The answer moves it out when
    /// it starts.
    pub required_grammar: Option<(Part, Grammar)>,
    pub single_call: bool,
    /// The token that starts a call, if the request rules calls out.
    pub banned: Option<u32>,
    pub think: bool,
    /// The field that this reply is only made to look at again.
    pub rechecked: Option<String>,
}

impl Constraints {
    pub fn new(
        prompt: &Prompt,
        rechecked: Option<String>,
        call_format: ToolCallFormat,
        tokenizer: &Tokenizer,
        compiler: &Compiler,
    ) -> Result<Self, Error> {
        let choice = &prompt.tool_choice;
        let tools = prompt.tools.iter().filter(|tool| match choice {
            ToolChoice::None => false,
            ToolChoice::Auto | ToolChoice::Required => true,
            ToolChoice::Named(name) => tool.name == *name,
        });
        let count = tools.clone().count();
        let picks_tool = count > 1 || *choice == ToolChoice::Auto;
        let tool_set =
            (count > 0).then(|| ToolSet::new(call_format, tools, picks_tool, &prompt.messages, tokenizer, compiler));
        let tool_set = tool_set.transpose()?;
        let refuse = |flaw: Flaw| flaw.refusal("The schema");
        let schema = prompt.schema.as_ref().map(schema::prepare).transpose().map_err(refuse)?;
        let source = |schema| schema::expression(schema, Spacing::USUAL).map(|json| format!("start: {json}\n"));
        let json = schema.as_ref().map(|schema| compiler.compile(source(schema))).transpose().map_err(refuse)?;
        let required_grammar = match (choice, &tool_set) {
            (ToolChoice::None | ToolChoice::Auto, _) => json.map(|grammar| (Part::Json, grammar)),
            (_, Some(tool_set)) => Some((Part::Call(Opening::Proper), tool_set.grammar.clone())),
            (_, None) => {
                return Err(Error::new(ErrorKind::BadRequest, "The request requires a tool that it does not offer."));
            }
        };
        Ok(Self {
            tool_set,
            schema: schema.unwrap_or_default(),
            mentions: Mentions::new(&prompt.messages),
            required_grammar,
            single_call: matches!(choice, ToolChoice::Named(_)),
            banned: tokenizer.find_markup(call_format.open()).map(|(_, id)| id).find(|_| *choice == ToolChoice::None),
            think: prompt.options.think.unwrap_or(false),
            rechecked,
        })
    }
}
