//! Tools that a model may call, its calls, and the schemas that constrain what it writes.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::JsonObject;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    /// Describes an object.
    pub parameters: Schema,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum ToolChoice {
    /// The model answers in text.
    None,
    #[default]
    Auto,
    /// The model makes at least one call.
    Required,
    /// The model calls this tool, once.
    Named(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToolCall {
    /// Empty in a history that gave none.
    pub id: String,
    pub name: String,
    pub arguments: JsonObject,
}

/// A JSON Schema within the limits of size and nesting. Whether it can be enforced shows when it is compiled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schema(JsonObject);

/// Completes a sentence that begins with the schema's name.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SchemaError {
    #[error("must be a JSON object")]
    NotAnObject,
    #[error("is larger than the limit of {} bytes", Schema::MAX_BYTES)]
    TooLarge,
    #[error("is nested deeper than the limit of {} levels", Schema::MAX_DEPTH)]
    TooDeep,
}

impl Schema {
    /// Without white space.
    pub const MAX_BYTES: usize = 64 << 10;
    /// Of the schema's own JSON, in which an object inside an object takes two levels.
    pub const MAX_DEPTH: usize = 64;

    pub fn new(schema: &Value) -> Result<Self, SchemaError> {
        let keywords = schema.as_object().ok_or(SchemaError::NotAnObject)?;
        if is_deeper(schema, Self::MAX_DEPTH) {
            return Err(SchemaError::TooDeep);
        }
        let schema = Self(JsonObject::new(keywords));
        if schema.bytes() > Self::MAX_BYTES { Err(SchemaError::TooLarge) } else { Ok(schema) }
    }

    /// Parses the schema anew.
    pub fn keywords(&self) -> Map<String, Value> {
        self.0.to_map()
    }

    pub fn bytes(&self) -> usize {
        self.0.as_str().len()
    }
}

fn is_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| is_deeper(item, levels - 1)),
        Value::Object(members) => levels == 0 || members.values().any(|member| is_deeper(member, levels - 1)),
        _ => false,
    }
}

impl ToolCall {
    /// With a new id.
    pub(crate) fn new(name: String, arguments: &Map<String, Value>) -> Self {
        Self { id: format!("call_{:016x}", fastrand::u64(..)), name, arguments: JsonObject::new(arguments) }
    }

    /// Whether the two differ at most in their ids and in the order of their arguments.
    pub(crate) fn repeats(&self, other: &Self) -> bool {
        self.name == other.name && self.arguments.to_map() == other.arguments.to_map()
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.id.len() + self.name.len() + self.arguments.as_str().len()
    }
}
