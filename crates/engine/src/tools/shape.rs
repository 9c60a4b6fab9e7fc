//! The kinds of schema that a tool-call format can write in its own way. A value of any other kind is written as JSON.

use serde_json::{Map, Value};

use crate::grammar::schema::has_only;

/// A set of an object's members, a bit for each.
pub type Set = u64;

const MAX_ALTERNATIVES: usize = 8;
static ANYTHING: Value = Value::Bool(true);

pub enum Shape<'a> {
    Any,
    /// A string of so many characters.
    Text {
        min: u64,
        max: Option<u64>,
    },
    /// One of these strings, in none of which a tag can start.
    Choice(Vec<&'a str>),
    Flag,
    /// Any number of such items.
    List(&'a Value),
    Object(Members<'a>),
    /// This, or null.
    Nullable(Value),
    Other,
}

impl<'a> Shape<'a> {
    pub fn of(schema: &'a Value) -> Self {
        match schema {
            Value::Bool(true) => Self::Any,
            Value::Object(keywords) => Self::of_keywords(schema, keywords).unwrap_or(Self::Other),
            _ => Self::Other,
        }
    }

    fn of_keywords(schema: &'a Value, keywords: &'a Map<String, Value>) -> Option<Self> {
        let only = |allowed: &[&str]| has_only(keywords, allowed);
        let count = |name| keywords.get(name).map_or(Some(None), |count| count.as_u64().map(Some));
        let kind = &schema["type"];
        if only(&[]) {
            Some(Self::Any)
        } else if only(&["anyOf"]) {
            let is_null =
                |schema: &Value| schema.as_object().is_some_and(|all| all.len() == 1) && schema["type"] == "null";
            Some(Self::Nullable(other_of_two(&schema["anyOf"], is_null)?.clone()))
        } else if kind.is_array()
            && ["enum", "const", "$ref", "allOf", "anyOf", "oneOf"].iter().all(|name| !keywords.contains_key(*name))
        {
            let mut inner = schema.clone();
            inner["type"] = other_of_two(kind, |kind| kind == "null")?.clone();
            Some(Self::Nullable(inner))
        } else if kind == "string" && only(&["type", "minLength", "maxLength"]) {
            let min = count("minLength")?.unwrap_or(0);
            let max = count("maxLength")?;
            max.is_none_or(|max| max >= min.max(1)).then_some(Self::Text { min, max })
        } else if (kind == "string" || kind.is_null()) && only(&["type", "enum"]) {
            let choices = schema["enum"].as_array().filter(|choices| !choices.is_empty())?.iter();
            choices
                .map(|choice| choice.as_str().filter(|text| !text.contains('<')))
                .collect::<Option<_>>()
                .map(Self::Choice)
        } else if kind == "boolean" && only(&["type"]) {
            Some(Self::Flag)
        } else if kind == "array" && only(&["type", "items"]) {
            let items = keywords.get("items").unwrap_or(&ANYTHING);
            (!items.is_array() && !is_void(items)).then_some(Self::List(items))
        } else if kind == "object" && only(&["type", "properties", "required", "additionalProperties", "anyOf"]) {
            Members::of(schema).map(Self::Object)
        } else {
            None
        }
    }
}

/// An object with a fixed choice of members.
pub struct Members<'a> {
    pub list: Vec<(&'a str, &'a Value)>,
    /// The object is whole once it has all the members of any one of these sets.
    pub required: Vec<Set>,
}

impl<'a> Members<'a> {
    fn of(schema: &'a Value) -> Option<Self> {
        let closed = schema["additionalProperties"] == false;
        let properties = match &schema["properties"] {
            Value::Object(properties) if closed || schema["additionalProperties"].is_null() => Some(properties),
            Value::Null if closed => None,
            _ => return None,
        };
        let all = properties.into_iter().flatten().map(|(name, schema)| (name.as_str(), schema));
        let mut list: Vec<_> = all.filter(|(_, schema)| !is_void(schema)).collect();

        let mut set_of = |schema: &'a Value| {
            let names = schema.get("required").map_or(Some(&[][..]), |names| names.as_array().map(Vec::as_slice))?;
            names.iter().try_fold(0, |set: Set, name| {
                let name = name.as_str()?;
                let unlisted = !closed && properties.is_none_or(|properties| !properties.contains_key(name));
                if unlisted && list.iter().all(|(known, _)| *known != name) {
                    list.push((name, &ANYTHING));
                }
                Some(set | Set::checked_shl(1, list.iter().position(|(known, _)| *known == name)? as u32)?)
            })
        };
        let always = set_of(schema)?;
        let required = match &schema["anyOf"] {
            Value::Null => vec![always],
            Value::Array(alternatives) if (1..=MAX_ALTERNATIVES).contains(&alternatives.len()) => {
                let only_requires = |schema: &Value| schema.as_object().is_some_and(|all| has_only(all, &["required"]));
                let sets =
                    alternatives.iter().map(|one| Some(always | set_of(Some(one).filter(|one| only_requires(one))?)?));
                sets.collect::<Option<_>>()?
            }
            _ => return None,
        };
        (list.len() < Set::BITS as usize).then_some(Self { list, required })
    }
}

/// Whether plainly nothing fits, as with a choice among a home's no scenes.
fn is_void(schema: &Value) -> bool {
    schema == false || schema["enum"].as_array().is_some_and(Vec::is_empty)
}

fn other_of_two(list: &Value, is_one: impl Fn(&Value) -> bool) -> Option<&Value> {
    match list.as_array()?.as_slice() {
        [one, other] | [other, one] if is_one(one) => Some(other),
        _ => None,
    }
}
