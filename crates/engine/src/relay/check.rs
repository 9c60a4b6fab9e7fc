//! Holds finished JSON and calls to their schemas, as strictly as a grammar and its validator would have.

use serde_json::Value;

use crate::answer::MAX_CALLS;
use crate::grammar::schema::fits_doubles;
use crate::grammar::{Flaw, Prepared, Validator, relax};
use crate::values::{Mentions, Respeller, repeats_a_key, unknown_tool};
use crate::{Error, Schema, Tool, ToolCall};

/// Why a reply does not stand.
#[derive(Debug)]
pub enum Failure {
    /// As a model on the board would have been refused.
    Refused(Error),
    /// No sound server writes that. The text completes a sentence that begins with the server.
    Broken(String),
    /// It has words where a call was wanted.
    Evaded,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub struct Check {
    /// Prepared.
    pub schema: Value,
    validators: Vec<Validator>,
}

impl Check {
    pub fn new(schema: &Schema) -> Result<Self, Flaw> {
        let Prepared { enforced, whole } = Prepared::new(schema)?;
        let validators = [&enforced].into_iter().chain(&whole).map(Validator::with_formats);
        Ok(Self { validators: validators.collect::<Result<_, _>>()?, schema: enforced })
    }

    pub fn value_of(&self, text: &str) -> Result<Value, Failure> {
        let value = serde_json::from_str(text).ok().filter(|value| fits_doubles(value) && !repeats_a_key(text, value));
        let value =
            value.ok_or_else(|| Failure::Broken("wrote something other than the JSON that was asked for".into()))?;
        let Err(error) = self.validators.iter().try_for_each(|validator| validator.check(&value)) else {
            return Ok(value);
        };
        match Validator::new(&relax(&self.schema)).map(|shape| shape.check(&value)) {
            Ok(Err(Error { message, .. })) => {
                Err(Failure::Broken(format!("broke the schema. {}", message.trim_end_matches('.'))))
            }
            _ => Err(error.into()),
        }
    }
}

/// A call as the model wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawCall {
    pub name: String,
    pub arguments: String,
}

impl RawCall {
    pub fn checked(&self, tools: &[Tool], mentions: &Mentions) -> Result<ToolCall, Failure> {
        let tool = tools.iter().find(|tool| tool.name == self.name).ok_or_else(|| unknown_tool(&self.name, tools))?;
        let check = Check::new(&tool.parameters).map_err(|flaw| crate::tools::refusal(&tool.name, &flaw))?;
        let written = Some(self.arguments.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
        match check.value_of(&Respeller::new("").finish(written, &check.schema, mentions))? {
            Value::Object(arguments) => Ok(ToolCall::new(tool.name.clone(), &arguments)),
            _ => Err(Failure::Broken("called a tool with arguments that are no object".into())),
        }
    }
}

pub fn too_many_calls() -> Failure {
    Failure::Broken(format!("went on past {MAX_CALLS} tool calls"))
}
