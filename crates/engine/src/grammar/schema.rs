//! Walks a JSON Schema, embeds it in a grammar, and says what is wrong with one that cannot be enforced.

use serde_json::{Map, Value, json};

use super::relax::relax;
use super::{Source, formats};
use crate::{Error, ErrorKind};

pub type Keywords = Map<String, Value>;

/// How much of the library's own complaint goes into a message that may be spoken.
const MAX_COMPLAINT_CHARS: usize = 120;

#[rustfmt::skip]
const ENFORCED: [&str; 27] = [
    "$ref", "allOf", "anyOf", "oneOf", "const", "enum", "type",
    "items", "prefixItems", "additionalItems", "minItems", "maxItems",
    "properties", "patternProperties", "additionalProperties", "required", "minProperties", "maxProperties",
    "minLength", "maxLength", "pattern", "format",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
];
/// Words in the library's complaints that do not name the keyword as it is written.
const SYMPTOMS: [(&str, &str); 7] = [
    ("min/maxProperties", "minProperties\" or \"maxProperties"),
    ("$ref", "$ref"),
    ("Reference segment", "$ref"),
    ("circular references", "$ref"),
    ("regex parse error", "pattern"),
    ("not disjoint", "patternProperties"),
    ("Invalid type", "type"),
];

/// Why a schema cannot be enforced.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("of its keyword \"{0}\"")]
    Keyword(&'static str),
    #[error("a \"$ref\" or a minimum makes every value too long")]
    Endless,
    #[error("of this: {0}")]
    Other(String),
}

impl Flaw {
    pub(super) fn from_library(error: impl ToString) -> Self {
        // The first line starts with a place in the grammar, which the other lines quote.
        let error = error.to_string();
        let line = error.lines().next().unwrap_or_default();
        let line = line.split_once("): ").filter(|_| line.starts_with("at ")).map_or(line, |(_, rest)| rest);
        let line = line.trim_start_matches("failed to compile JSON schema: ");
        match SYMPTOMS.iter().find(|(symptom, _)| line.contains(symptom)) {
            Some((_, keyword)) => Self::Keyword(keyword),
            None => Self::Other(line.chars().filter(|c| !c.is_control()).take(MAX_COMPLAINT_CHARS).collect()),
        }
    }

    /// `subject` starts the sentence.
    pub fn refusal(&self, subject: &str) -> Error {
        let flaw = self.to_string();
        let message = format!("{subject} cannot be enforced, because {}.", flaw.trim_end_matches(['.', ':']));
        Error::new(ErrorKind::BadRequest, message)
    }
}

/// What stands between the parts of JSON, as regular expressions. There is no other white space, so that a model
/// cannot get lost in it, and more of its tokens are forced.
#[derive(Clone, Copy)]
pub struct Spacing {
    pub comma: &'static str,
    pub colon: &'static str,
}

impl Spacing {
    /// As Python writes it, and so as models learnt it.
    pub const USUAL: Self = Self { comma: ", ", colon: ": " };
    pub const COMPACT: Self = Self { comma: ",", colon: ":" };
    pub const EITHER: Self = Self { comma: ", ?", colon: ": ?" };
}

/// Lark expressions for the JSON that fits a prepared schema.
pub fn expression(schema: &Value, spacing: Spacing) -> Source {
    let mut strict = schema.clone();
    visit(&mut strict, &mut formats::spell_out);
    Source { strict: embed(strict, spacing), relaxed: embed(relax(schema), spacing) }
}

fn embed(schema: Value, Spacing { comma, colon }: Spacing) -> String {
    let mut schema = if schema.is_object() { schema } else { json!({ "allOf": [schema] }) };
    schema["x-guidance"] = json!({
        "item_separator": comma, "key_separator": colon, "whitespace_flexible": false,
    });
    format!("%json {schema}")
}

/// Whether these keywords are the only ones that constrain a value.
pub fn has_only(keywords: &Keywords, allowed: &[&str]) -> bool {
    keywords.keys().all(|name| allowed.contains(&name.as_str()) || !ENFORCED.contains(&name.as_str()))
}

/// Calls `act` on a schema, and on each schema in it.
pub fn visit(schema: &mut Value, act: &mut dyn FnMut(&mut Keywords)) {
    let Value::Object(keywords) = schema else { return };
    act(keywords);
    for (name, value) in keywords {
        for inner in subschemas(name, value) {
            visit(inner, act);
        }
    }
}

/// The schemas that the keyword `name` holds.
pub(super) fn subschemas<'a>(name: &str, value: &'a mut Value) -> Vec<&'a mut Value> {
    match (name, value) {
        ("properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions", Value::Object(all)) => {
            all.values_mut().collect()
        }
        ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(all)) => all.iter_mut().collect(),
        ("dependencies", Value::Object(all)) => all.values_mut().filter(|one| one.is_object()).collect(),
        ("items" | "additionalItems" | "additionalProperties" | "propertyNames" | "contains", schema)
        | ("not" | "if" | "then" | "else" | "unevaluatedItems" | "unevaluatedProperties", schema) => vec![schema],
        _ => Vec::new(),
    }
}

/// JSON's grammar allows `1e999`, which a caller's parser refuses or reads as infinity.
pub fn fits_doubles(json: &Value) -> bool {
    match json {
        Value::Number(number) => number.as_f64().is_some(),
        Value::Array(items) => items.iter().all(fits_doubles),
        Value::Object(members) => members.values().all(fits_doubles),
        _ => true,
    }
}
