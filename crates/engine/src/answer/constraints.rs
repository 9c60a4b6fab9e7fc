//! What a request asks of its reply, compiled before any work is spent on the prompt.

use std::sync::Arc;

use promptd_tokenizer::Tokenizer;
use serde_json::Value;

use crate::grammar::schema::Spacing;
use crate::grammar::{Compiler, Flaw, Grammar, Prepared, Validator, schema};
use crate::spec::{GenerationSpec, Purpose};
use crate::tools::{Opening, ToolCallDetector, ToolCallFormat, ToolSet};
use crate::values::Mentions;
use crate::{Error, ErrorKind, Role, Schema, ToolChoice};

/// A part of a reply that follows a grammar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Json,
    Call(Opening),
}

pub struct Constraints {
    pub tool_set: Option<ToolSet>,
    /// Without a tool set, all that it finds is markup. The answer moves it out when it starts.
    pub detector: Option<ToolCallDetector>,
    pub starts_with_word: bool,
    /// Prepared, or null.
    pub schema: Value,
    /// If the grammar enforces only a part of the schema.
    pub validator: Option<Arc<Validator>>,
    pub mentions: Mentions,
    /// What must follow the reasoning. A call of the model's own accord takes its place. The answer moves it out when
    /// it starts.
    pub required_grammar: Option<(Part, Grammar)>,
    pub single_call: bool,
    /// The token that starts a call, if the request rules calls out.
    pub banned: Option<u32>,
    pub think: bool,
    /// Whether the reply is made of messages with headers, which only its prompt can tell.
    pub has_headers: bool,
    /// The field that this reply is only made to look at again.
    pub rechecked: Option<String>,
}

impl Constraints {
    pub fn new(
        spec: &GenerationSpec,
        call_format: &'static ToolCallFormat,
        tokenizer: &Tokenizer,
        compiler: &Compiler,
    ) -> Result<Self, Error> {
        let prompt = spec.prompt();
        let starts_with_word = spec.purpose == Purpose::Words;
        let owes_words = starts_with_word && prompt.messages.last().is_some_and(|last| last.role == Role::Tool);
        let choice = if owes_words { &ToolChoice::None } else { &prompt.tool_choice };
        let tools = prompt.tools.iter().filter(|tool| match choice {
            ToolChoice::None => false,
            ToolChoice::Auto | ToolChoice::Required => true,
            ToolChoice::Named(name) => tool.name == *name,
        });
        let count = tools.clone().count();
        let picks_tool = count > 1 || *choice == ToolChoice::Auto;
        let tool_set = (count > 0).then(|| ToolSet::new(call_format, tools, picks_tool, compiler));
        let tool_set = tool_set.transpose()?;
        let compiled = prompt.schema.as_ref().map(|schema| compile(schema, compiler)).transpose();
        let (schema, json, validator) = match compiled.map_err(|flaw| flaw.refusal("The schema"))? {
            Some((schema, grammar, validator)) => (schema, Some(grammar), validator),
            None => (Value::Null, None, None),
        };
        let required_grammar = match (choice, &tool_set) {
            (ToolChoice::None | ToolChoice::Auto, _) => json.map(|grammar| (Part::Json, grammar)),
            (_, Some(tool_set)) => Some((Part::Call(Opening::Proper), tool_set.grammar.clone())),
            (_, None) => {
                return Err(Error::new(ErrorKind::BadRequest, "The request requires a tool that it does not offer."));
            }
        };
        let watches_markup = prompt.involves_tools() && required_grammar.is_none();
        let offered = || ToolCallDetector::new(call_format, prompt.tools.iter().map(|it| it.name.clone()).collect());
        Ok(Self {
            detector: tool_set.as_ref().map(ToolSet::detector).or_else(|| watches_markup.then(offered)),
            starts_with_word,
            tool_set,
            schema,
            validator: validator.map(Arc::new),
            mentions: Mentions::new(&prompt.messages),
            required_grammar,
            single_call: prompt.options.single_call || matches!(choice, ToolChoice::Named(_)),
            banned: tokenizer.tag(call_format.open).filter(|_| *choice == ToolChoice::None),
            think: prompt.options.think.unwrap_or(false),
            has_headers: false,
            rechecked: if let Purpose::Recheck(field) = &spec.purpose { Some(field.clone()) } else { None },
        })
    }
}

/// What is enforced of a schema, its grammar, and a validator if there is more.
fn compile(schema: &Schema, compiler: &Compiler) -> Result<(Value, Grammar, Option<Validator>), Flaw> {
    let with_grammar = |prepared: Prepared| {
        let json = schema::expression(&prepared.enforced, Spacing::USUAL);
        Ok((compiler.compile(json.map(|json| format!("start: {json}\n")))?, prepared))
    };
    let prepared = Prepared::new(schema)?;
    let (grammar, Prepared { enforced, whole }) =
        with_grammar(prepared.clone()).or_else(|flaw: Flaw| with_grammar(prepared.loosened()).map_err(|_| flaw))?;
    Ok((enforced, grammar, whole.as_ref().map(Validator::new).transpose()?))
}
