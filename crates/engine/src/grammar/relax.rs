//! A schema without its limits on values: what a model could write if only the syntax were held.

use serde_json::{Map, Value, json};

/// The keywords that limit a value, beside `enum`, `const` and `format`.
pub const LIMITS: [&str; 10] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
];

/// Allows all that a prepared `schema` does, with the same properties and types.
pub fn relax(schema: &Value) -> Value {
    let mut relaxed = schema.clone();
    relax_in_place(&mut relaxed, false);
    relaxed
}

/// `is_alternative` says that the schema may be one of several, among which a `const` is a choice like any other.
fn relax_in_place(schema: &mut Value, is_alternative: bool) {
    let Value::Object(keywords) = schema else { return };
    keywords.retain(|name, _| !LIMITS.contains(&name.as_str()));
    super::formats::relax(keywords);
    if is_alternative && let Some(constant) = keywords.shift_remove("const") {
        keywords.insert("enum".into(), json!([constant]));
    }
    relax_enum(keywords);
    // The model may mean 2.5, which must not become 2.
    match keywords.get_mut("type") {
        Some(Value::Array(kinds)) => kinds.iter_mut().for_each(allow_fractions),
        Some(kind) => allow_fractions(kind),
        None => {}
    }
    for (name, value) in keywords {
        let is_alternative = is_alternative || matches!(name.as_str(), "anyOf" | "oneOf" | "$defs" | "definitions");
        for inner in super::schema::subschemas(name, value) {
            relax_in_place(inner, is_alternative);
        }
    }
}

/// Leaves the types of its members. One with lists or objects among them stays as it is.
fn relax_enum(keywords: &mut Map<String, Value>) {
    let kind = |member: &Value| match member {
        Value::Null => Some("null"),
        Value::Bool(_) => Some("boolean"),
        Value::Number(_) => Some("number"),
        Value::String(_) => Some("string"),
        Value::Array(_) | Value::Object(_) => None,
    };
    let members = keywords.get("enum").and_then(Value::as_array).filter(|members| !members.is_empty());
    if let Some(mut kinds) = members.and_then(|members| members.iter().map(kind).collect::<Option<Vec<_>>>()) {
        kinds.sort_unstable();
        kinds.dedup();
        keywords.shift_remove("enum");
        keywords.insert("type".into(), if let [only] = kinds[..] { only.into() } else { kinds.into() });
    }
}

fn allow_fractions(kind: &mut Value) {
    if kind == "integer" {
        *kind = "number".into();
    }
}
