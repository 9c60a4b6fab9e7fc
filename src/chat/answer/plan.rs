//! What a request asks of its reply, compiled before any work is spent on the prompt.

use crate::api::{Error, ErrorKind, Prompt, ToolChoice};
use crate::chat::grammar::schema::{self, Spacing};
use crate::chat::grammar::{Compiler, Grammar};
use crate::chat::tools::{Dialect, Offer, Opening};
use crate::format::tokenizer::Tokenizer;

/// A bound stretch of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Json,
    Call(Opening),
}

pub struct Plan<'a> {
    pub offer: Option<Offer<'a>>,
    /// What must follow the reasoning. A call of the model's own accord takes its place.
    pub duty: Option<(Part, Grammar)>,
    pub single_call: bool,
    /// The token that starts a call, if the request rules calls out.
    pub banned: Option<u32>,
    pub think: bool,
}

impl<'a> Plan<'a> {
    pub fn new(
        prompt: &'a Prompt,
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
        let offer = tools
            .clone()
            .next()
            .map(|_| Offer::new(dialect, tools, &prompt.messages, tokenizer, compiler))
            .transpose()?;
        let compile = |schema| {
            let json = schema::expression(&schema::prepare(schema)?, Spacing::USUAL);
            compiler.compile(format!("start: {json}\n"))
        };
        let json = prompt.schema.as_ref().map(compile).transpose().map_err(|flaw| flaw.refusal("The schema"))?;
        let duty = match (choice, &offer) {
            (ToolChoice::None | ToolChoice::Auto, _) => json.map(|grammar| (Part::Json, grammar)),
            (_, Some(offer)) => Some((Part::Call(Opening::Proper), offer.grammar.clone())),
            (_, None) => {
                return Err(Error::new(ErrorKind::BadRequest, "The request requires a tool that it does not offer."));
            }
        };
        Ok(Self {
            offer,
            duty,
            single_call: matches!(choice, ToolChoice::Named(_)),
            banned: tokenizer.find_markup(dialect.open()).map(|(_, id)| id).find(|_| *choice == ToolChoice::None),
            think: prompt.options.think.unwrap_or(false),
        })
    }
}
