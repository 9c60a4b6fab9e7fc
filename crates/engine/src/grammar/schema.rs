//! Readies a JSON Schema for the compiler, and says what is wrong with one that cannot be enforced.

use regex_syntax::hir::{Hir, HirKind};
use serde_json::{Map, Value, json};

use super::Source;
use super::relax::relax;
use crate::{Error, ErrorKind, Schema};

type Keywords = Map<String, Value>;

/// How much of the library's own complaint goes into a message that may be spoken.
const MAX_COMPLAINT_CHARS: usize = 120;
/// The most characters or items that a keyword may demand. The library spells out all that is forced before it stops.
const MAX_DEMAND: u64 = 16_384;

#[rustfmt::skip]
const ENFORCED: [&str; 27] = [
    "$ref", "allOf", "anyOf", "oneOf", "const", "enum", "type",
    "items", "prefixItems", "additionalItems", "minItems", "maxItems",
    "properties", "patternProperties", "additionalProperties", "required", "minProperties", "maxProperties",
    "minLength", "maxLength", "pattern", "format",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
];
#[rustfmt::skip]
const UNENFORCEABLE: [&str; 16] = [
    "not", "if", "then", "else", "$dynamicRef", "$recursiveRef",
    "uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems",
    "dependencies", "dependentRequired", "dependentSchemas", "propertyNames", "unevaluatedProperties",
];
/// The first would make the library overlook newer keywords, and the second would change its settings. The rest
/// only make equal schemas look different.
const DROPPED: [&str; 6] = ["$schema", "x-guidance", "title", "description", "default", "examples"];
/// Any other format is a note to the reader, as the standard has it.
const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// Words in the library's complaints that do not name the keyword as it is written.
const SYMPTOMS: [(&str, &str); 8] = [
    ("oneOf constraints", "oneOf"),
    ("min/maxProperties", "minProperties\" or \"maxProperties"),
    ("$ref", "$ref"),
    ("Reference segment", "$ref"),
    ("circular references", "$ref"),
    ("regex parse error", "pattern"),
    ("not disjoint", "patternProperties"),
    ("Invalid type", "type"),
];

/// Why a schema cannot be enforced.
#[derive(Debug, PartialEq, thiserror::Error)]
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
    let relaxed = relax(schema);
    // Without their limits, the choices of a `oneOf` need no longer exclude each other.
    let overlaps = relaxed != *schema;
    Source { strict: embed(schema.clone(), spacing, false), relaxed: embed(relaxed, spacing, overlaps) }
}

fn embed(schema: Value, Spacing { comma, colon }: Spacing, one_of_overlaps: bool) -> String {
    let mut schema = if schema.is_object() { schema } else { json!({ "allOf": [schema] }) };
    schema["x-guidance"] = json!({
        "item_separator": comma, "key_separator": colon, "whitespace_flexible": false, "coerce_one_of": one_of_overlaps,
    });
    format!("%json {schema}")
}

/// A schema that allows nothing that `schema` does not.
pub fn prepare(schema: &Schema) -> Result<Value, Flaw> {
    let mut schema = Value::Object(schema.keywords());
    let mut flaw = None;
    let mut combined = false;
    visit(&mut schema, &mut |keywords| {
        keywords.retain(|name, value| !is_idle(name, value));
        flaw = flaw.or(UNENFORCEABLE.into_iter().find(|name| keywords.contains_key(*name)));
        flaw = flaw.or_else(|| demands_too_much(keywords));
        combined |= combines(keywords);
    });
    // Closing one of two schemas that describe the same object would rule out the other's properties.
    if !combined {
        visit(&mut schema, &mut close);
    }
    flaw.map_or(Ok(schema), |keyword| Err(Flaw::Keyword(keyword)))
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
        ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(all)) => {
            all.values_mut().collect()
        }
        ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(all)) => all.iter_mut().collect(),
        ("items" | "additionalItems" | "additionalProperties", schema) => vec![schema],
        _ => Vec::new(),
    }
}

fn is_idle(name: &str, value: &Value) -> bool {
    match name {
        "const" => false,
        "format" => !FORMATS.iter().any(|format| value == format),
        "uniqueItems" => value != true,
        "propertyNames" => *value == json!({ "type": "string" }),
        _ => value.is_null() || DROPPED.contains(&name),
    }
}

fn demands_too_much(keywords: &Keywords) -> Option<&'static str> {
    let of_pattern = |pattern: &str| regex_syntax::parse(pattern).map_or(0, |parsed| longest_demand(&parsed));
    let demand = |name: &str| match keywords.get(name) {
        Some(Value::String(pattern)) => of_pattern(pattern),
        Some(Value::Object(patterns)) => patterns.keys().map(|pattern| of_pattern(pattern)).max().unwrap_or(0),
        other => other.and_then(Value::as_f64).unwrap_or(0.0) as u64,
    };
    let names = ["pattern", "patternProperties", "minLength", "minItems", "minProperties"];
    names.into_iter().find(|name| demand(name) > MAX_DEMAND)
}

/// The characters that the longest branch has, once it is entered.
fn longest_demand(pattern: &Hir) -> u64 {
    let parts = pattern.kind().subs().iter().map(longest_demand);
    match pattern.kind() {
        HirKind::Literal(literal) => literal.0.len() as u64,
        HirKind::Class(_) => 1,
        HirKind::Repetition(repetition) => parts.fold(repetition.min.max(1).into(), u64::saturating_mul),
        HirKind::Alternation(_) => parts.max().unwrap_or(0),
        _ => parts.fold(0, u64::saturating_add),
    }
}

/// Whether a value must fit more than one schema here.
fn combines(keywords: &Keywords) -> bool {
    let object = ["properties", "required", "minProperties"].iter().any(|name| keywords.contains_key(*name));
    let others = ["$ref", "anyOf", "oneOf", "const", "enum"].iter().filter(|name| keywords.contains_key(**name));
    keywords.contains_key("allOf") || usize::from(object) + others.count() > 1
}

/// Keeps a model from making up properties, which the standard allows but nobody who lists some wants.
fn close(keywords: &mut Keywords) {
    let Some(Value::Object(properties)) = keywords.get("properties") else { return };
    let mut required = keywords.get("required").and_then(Value::as_array).into_iter().flatten();
    let all_listed = required.all(|name| name.as_str().is_some_and(|name| properties.contains_key(name)));
    let wanted = keywords.get("minProperties").and_then(Value::as_u64).unwrap_or(1);
    if all_listed && properties.len() as u64 >= wanted {
        keywords.entry("additionalProperties").or_insert(false.into());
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
