//! The tool-call parser, for a call that has followed its grammar.

use serde_json::{Deserializer, Map, Value};

use super::shape::Shape;
use super::{GEMMA_QUOTE, PARAMETER_END, PreparedTool, ToolCallFormat};
use crate::Schema;

type Call = (String, Map<String, Value>);

pub fn call(call_format: ToolCallFormat, tools: &[PreparedTool], text: &str) -> Option<Call> {
    let inside = text.strip_prefix(call_format.open())?.strip_suffix(call_format.close())?.trim();
    match call_format {
        ToolCallFormat::Json | ToolCallFormat::Llama => {
            let (name, rest) = inside.strip_prefix("{\"name\": \"").unwrap_or(inside).split_once('"')?;
            bare(name, rest.split_once(':')?.1)
        }
        ToolCallFormat::Xml => {
            let (name, rest) = inside.strip_prefix("<function=")?.strip_suffix("</function>")?.split_once(">\n")?;
            Some((name.into(), xml(&tools.iter().find(|tool| tool.name == name)?.parameters, rest)?))
        }
        ToolCallFormat::Gemma => {
            let (name, mut rest) = inside.split_at(inside.find('{')?);
            let Value::Object(arguments) = gemma(&mut rest, Schema::MAX_DEPTH)? else { return None };
            Some((name.strip_prefix("call:")?.into(), arguments))
        }
    }
}

/// `text` is the arguments, and the brace that ends the call.
pub fn bare(name: &str, text: &str) -> Option<Call> {
    Some((name.into(), serde_json::from_str(text.strip_suffix('}')?).ok()?))
}

fn xml(parameters: &Value, text: &str) -> Option<Map<String, Value>> {
    if text.starts_with('{') {
        return serde_json::from_str(text).ok();
    }
    let member = |text: &str| {
        let (name, value) = text.trim_start().strip_prefix("<parameter=")?.split_once(">\n")?;
        let schema = parameters["properties"].get(name).unwrap_or(&Value::Bool(true));
        Some((name.to_owned(), xml_value(schema, value)?))
    };
    text.split(PARAMETER_END).filter(|text| !text.trim().is_empty()).map(member).collect()
}

/// Only the schema tells the string `5` from the number.
fn xml_value(schema: &Value, text: &str) -> Option<Value> {
    match (Shape::of(schema), text) {
        (Shape::Text { .. } | Shape::Choice(_), _) => Some(text.into()),
        (Shape::Nullable(_), "null" | "None") => Some(Value::Null),
        (Shape::Nullable(inner), _) => xml_value(&inner, text),
        (Shape::Any | Shape::Flag, "True" | "False") => Some((text == "True").into()),
        (Shape::Any, _) => Some(serde_json::from_str(text).unwrap_or_else(|_| text.into())),
        _ => serde_json::from_str(text).ok(),
    }
}

/// Takes a value off the front of `text`. This reads compact JSON too, which stands in for what Gemma cannot say.
fn gemma(text: &mut &str, levels: usize) -> Option<Value> {
    let levels = levels.checked_sub(1)?;
    if take(text, GEMMA_QUOTE) {
        take_until(text, GEMMA_QUOTE).map(Value::from)
    } else if take(text, "[") {
        let mut items = Vec::new();
        while !take(text, "]") {
            items.push(gemma(text, levels)?);
            take(text, ",");
        }
        Some(items.into())
    } else if take(text, "{") {
        let mut members = Map::new();
        while !take(text, "}") {
            let quoted = if text.starts_with('"') { Some(take_json(text)?) } else { None };
            let bare = take_until(text, ":")?;
            members.insert(quoted.as_ref().and_then(Value::as_str).unwrap_or(bare).into(), gemma(text, levels)?);
            take(text, ",");
        }
        Some(members.into())
    } else {
        take_json(text)
    }
}

fn take(text: &mut &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

fn take_until<'t>(text: &mut &'t str, end: &str) -> Option<&'t str> {
    let (taken, rest) = text.split_once(end)?;
    *text = rest;
    Some(taken)
}

fn take_json(text: &mut &str) -> Option<Value> {
    let mut values = Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    *text = text.get(values.byte_offset()..)?;
    Some(value)
}
