//! What a request asks of its reply, compiled before any work is spent on the prompt.

use serde_json::Value;

use crate::api::{Error, ErrorKind, Prompt, ToolChoice};
use crate::chat::grammar::schema::{self, Spacing};
use crate::chat::grammar::{Compiler, Flaw, Grammar};
use crate::chat::tools::{Dialect, Offer, Opening};
use crate::chat::values::Mentions;
use crate::format::tokenizer::Tokenizer;

/// A bound stretch of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Json,
    Call(Opening),
}

pub struct Plan<'a> {
    pub offer: Option<Offer<'a>>,
    /// Prepared, or null.
    pub schema: Value,
    pub mentions: Mentions<'a>,
    /// What must follow the reasoning. A call of the model's own accord takes its place.
    pub duty: Option<(Part, Grammar)>,
    pub single_call: bool,
    /// The token that starts a call, if the request rules calls out.
    pub banned: Option<u32>,
    pub think: bool,
    /// The field that this reply is only made to look at again.
    pub rechecked: Option<&'a str>,
}

impl<'a> Plan<'a> {
    pub fn new(
        prompt: &'a Prompt,
        rechecked: Option<&'a str>,
        dialect: Dialect,
        tokenizer: &Tokenizer,
        compiler: &mut Compiler,
    ) -> Result<Self, Error> {
        let choice = &prompt.tool_choice;
        let tools = prompt.tools.iter().filter(|tool| match choice {
            ToolChoice::None => false,
            ToolChoice::Auto | ToolChoice::Required => true,
            ToolChoice::Named(name) => tool.name == *name,
        });
        let count = tools.clone().count();
        let picks_tool = count > 1 || *choice == ToolChoice::Auto;
        let offer = (count > 0).then(|| Offer::new(dialect, tools, picks_tool, &prompt.messages, tokenizer, compiler));
        let offer = offer.transpose()?;
        let refuse = |flaw: Flaw| flaw.refusal("The schema");
        let schema = prompt.schema.as_ref().map(schema::prepare).transpose().map_err(refuse)?;
        let source = |schema| schema::expression(schema, Spacing::USUAL).map(|json| format!("start: {json}\n"));
        let json = schema.as_ref().map(|schema| compiler.compile(source(schema))).transpose().map_err(refuse)?;
        let duty = match (choice, &offer) {
            (ToolChoice::None | ToolChoice::Auto, _) => json.map(|grammar| (Part::Json, grammar)),
            (_, Some(offer)) => Some((Part::Call(Opening::Proper), offer.grammar.clone())),
            (_, None) => {
                return Err(Error::new(ErrorKind::BadRequest, "The request requires a tool that it does not offer."));
            }
        };
        Ok(Self {
            offer,
            schema: schema.unwrap_or_default(),
            mentions: Mentions::new(&prompt.messages),
            duty,
            single_call: matches!(choice, ToolChoice::Named(_)),
            banned: tokenizer.find_markup(dialect.open()).map(|(_, id)| id).find(|_| *choice == ToolChoice::None),
            think: prompt.options.think.unwrap_or(false),
            rechecked,
        })
    }
}
