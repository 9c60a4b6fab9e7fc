//! Divides a JSON Schema between the grammar, which enforces what it can, and the validator of the finished value.

use regex_syntax::hir::{Hir, HirKind};
use serde_json::{Value, json};

use super::formats;
use super::schema::{Flaw, Keywords, visit};
use crate::Schema;

/// The most characters or items that a keyword may demand. The library spells out all that is forced before it stops.
const MAX_DEMAND: u64 = 16_384;
/// No grammar expresses these.
#[rustfmt::skip]
const VALIDATED: [&str; 16] = [
    "not", "if", "then", "else", "$dynamicRef", "$recursiveRef",
    "uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems",
    "dependencies", "dependentRequired", "dependentSchemas", "propertyNames", "unevaluatedProperties",
];
/// Those of them that can call for a property which is not listed beside them.
const CONDITIONAL: [&str; 5] = ["then", "else", "dependencies", "dependentRequired", "dependentSchemas"];
/// The library enforces these only in their simpler uses.
const FRAGILE: [&str; 4] = ["minProperties", "maxProperties", "patternProperties", "pattern"];
/// The first would make the libraries overlook newer keywords, and the second would change the grammar's settings. The rest
/// only make equal schemas look different.
const DROPPED: [&str; 6] = ["$schema", "x-guidance", "title", "description", "default", "examples"];
/// As Python names them.
const TYPE_ALIASES: [(&str, &str); 6] = [
    ("str", "string"),
    ("int", "integer"),
    ("float", "number"),
    ("bool", "boolean"),
    ("list", "array"),
    ("dict", "object"),
];

#[derive(Clone)]
pub struct Prepared {
    /// What the grammar enforces.
    pub enforced: Value,
    /// All of the schema, if that is more.
    pub whole: Option<Value>,
}

impl Prepared {
    pub fn new(schema: &Schema) -> Result<Self, Flaw> {
        Self::keeping(schema, &[])
    }

    /// With the notes that a model should read.
    pub fn described(schema: &Schema) -> Result<Self, Flaw> {
        Self::keeping(schema, &["description", "default"])
    }

    fn keeping(schema: &Schema, notes: &[&str]) -> Result<Self, Flaw> {
        let mut whole = Value::Object(schema.keywords());
        let mut excess = None;
        let mut combined = false;
        visit(&mut whole, &mut |keywords| {
            tidy(keywords, notes);
            excess = excess.or_else(|| demands_too_much(keywords));
            combined |= combines(keywords);
        });
        if let Some(keyword) = excess {
            return Err(Flaw::Keyword(keyword));
        }
        let mut enforced = whole.clone();
        visit(&mut enforced, &mut widen);
        let whole = Some(whole).filter(|whole| *whole != enforced);
        // Closing one of two schemas that describe the same object would rule out the other's properties.
        if !combined {
            visit(&mut enforced, &mut close);
        }
        Ok(Self { enforced, whole })
    }

    /// Leaves more to the validator, for when the library has refused the schema.
    pub fn loosened(&self) -> Self {
        let mut enforced = self.enforced.clone();
        visit(&mut enforced, &mut |keywords| {
            if keywords.contains_key("patternProperties") {
                keywords.shift_remove("additionalProperties");
            }
            keywords.retain(|name, _| !FRAGILE.contains(&name.as_str()));
        });
        self.enforcing(enforced)
    }

    /// Leaves all but `enforced` to the validator.
    pub fn enforcing(&self, enforced: Value) -> Self {
        Self { enforced, whole: Some(self.whole.as_ref().unwrap_or(&self.enforced).clone()) }
    }
}

/// Mends the ways in which real generators stray from the standard, and drops what says nothing, except `notes`.
fn tidy(keywords: &mut Keywords, notes: &[&str]) {
    formats::standardise(keywords);
    keywords.retain(|name, value| match name.as_str() {
        "const" => true,
        "uniqueItems" => value == true,
        "propertyNames" => *value != json!({ "type": "string" }),
        // Draft 3 had it on the property.
        "required" if value.is_boolean() => false,
        _ => !value.is_null() && (!DROPPED.contains(&name.as_str()) || notes.contains(&name.as_str())),
    });
    // PHP and Lua write an empty object as an empty list.
    if let Some(properties) = keywords.get_mut("properties").filter(|properties| **properties == json!([])) {
        *properties = json!({});
    }
    if let Some(Value::String(kind)) = keywords.get_mut("type") {
        kind.make_ascii_lowercase();
        if let Some(&(_, standard)) = TYPE_ALIASES.iter().find(|(alias, _)| alias == kind) {
            *kind = standard.into();
        }
    }
}

/// Takes out what no grammar expresses, keeping as much of its effect as one can.
fn widen(keywords: &mut Keywords) {
    let get = |name: &str| keywords.get(name).cloned().unwrap_or_default();
    if get("not") == json!({}) || get("not") == true {
        *keywords = Keywords::from_iter([("enum".to_owned(), json!([]))]);
        return;
    }
    // A set of choices has an end, even for a model that repeats itself.
    let set_size = get("items")["enum"].as_array().map(Vec::len).filter(|_| get("uniqueItems") == true);
    let keys = get("propertyNames")["enum"].as_array().cloned().filter(|_| get("properties").is_null());
    let values = keywords.get("additionalProperties").cloned().unwrap_or(true.into());
    let required = get("required");
    let is_readable = get("pattern").as_str().is_none_or(|pattern| regex_syntax::parse(pattern).is_ok());

    if let Some(size) = set_size {
        keywords.entry("maxItems").or_insert(size.into());
    }
    if let Some(keys) = keys {
        let properties = keys.iter().filter_map(Value::as_str).map(|key| (key, values.clone()));
        keywords.insert("properties".into(), properties.collect());
        keywords.insert("additionalProperties".into(), false.into());
    }
    // A required choice among none makes the value impossible, and not the whole request.
    for name in required.as_array().into_iter().flatten().filter_map(Value::as_str) {
        let property = keywords.get_mut("properties").and_then(|properties| properties.get_mut(name));
        if let Some(Value::Object(property)) = property.filter(|property| property["enum"] == json!([])) {
            property.shift_remove("enum");
        }
    }
    if let Some(choices) = keywords.shift_remove("oneOf") {
        keywords.entry("anyOf").or_insert(choices);
    }
    keywords.retain(|name, _| !VALIDATED.contains(&name.as_str()) && (is_readable || name != "pattern"));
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
    let adds_properties = CONDITIONAL.iter().any(|name| keywords.contains_key(*name));
    adds_properties || keywords.contains_key("allOf") || usize::from(object) + others.count() > 1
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
