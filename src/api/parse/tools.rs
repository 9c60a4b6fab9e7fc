//! Tools, their calls and schemas, in OpenAI's nested form or flat.

use serde_json::{Map, Value, json};

use super::fields::{Fields, unknown};
use super::{bad, parse_json, too_large};
use crate::api::{Error, JsonObject, Schema, SchemaError, Tool, ToolCall, ToolChoice};

/// Offered by a request, or called in one message.
pub const MAX_TOOLS: usize = 512;
pub const MAX_TOOL_NAME_BYTES: usize = 128;

/// `subject` starts the sentence that refuses it.
pub fn read_schema(subject: &str, schema: &Value) -> Result<Schema, Error> {
    Schema::new(schema).map_err(|error| match error {
        SchemaError::NotAnObject => bad(format!("{subject} {error}.")),
        SchemaError::TooLarge | SchemaError::TooDeep => too_large(format!("{subject} {error}.")),
    })
}

pub fn read_tools(list: &Value) -> Result<Vec<Tool>, Error> {
    let mut tools: Vec<Tool> = Vec::new();
    for (tool, number) in read_list("tools", list)?.iter().zip(1..) {
        let tool = read_tool(&format!("Tool {number}"), tool)?;
        if tools.iter().any(|earlier| earlier.name == tool.name) {
            return Err(bad(format!("Two tools have the name {}.", tool.name)));
        }
        tools.push(tool);
    }
    Ok(tools)
}

pub fn read_choice(choice: &Value, tools: &[Tool]) -> Result<ToolChoice, Error> {
    const SUBJECT: &str = "The field \"tool_choice\"";
    let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
    let name = match choice.as_str() {
        Some("none") => return Ok(ToolChoice::None),
        Some("auto") => return Ok(ToolChoice::Auto),
        Some("required") if tools.is_empty() => return Err(bad("The request requires a tool call, but has no tools.")),
        Some("required") => return Ok(ToolChoice::Required),
        Some(name) => name,
        None => read_function(SUBJECT, choice, &[])?.0,
    };
    if !names.contains(&name) {
        let valid = [&names[..], &["none", "auto", "required"]].concat();
        return Err(bad(format!("{SUBJECT} names an unknown tool {}", unknown(name, &valid))));
    }
    Ok(ToolChoice::Named(name.into()))
}

/// The calls of the message that `subject` names.
pub fn read_calls(subject: &str, list: &Value) -> Result<Vec<ToolCall>, Error> {
    let subject = format!("A tool call in {}", subject.to_lowercase());
    let read = |call: &Value| {
        let (name, function) = read_function(&subject, call, &["arguments"])?;
        let arguments = read_arguments(function.get("arguments").unwrap_or(&Value::Null));
        let id = match &call["id"] {
            Value::Null => "",
            id => id.as_str().ok_or_else(|| bad(format!("{subject} must have a string as its id.")))?,
        };
        Ok(ToolCall { id: id.into(), name: name.into(), arguments })
    };
    read_list("tool_calls", list)?.iter().map(read).collect()
}

/// A history can hold a call that a token limit cut off. Templates need an object, so its text becomes one member.
fn read_arguments(given: &Value) -> JsonObject {
    let parsed = given.as_str().map(|json| parse_json(json.as_bytes()).unwrap_or_else(|_| Value::from(json.trim())));
    match parsed.as_ref().unwrap_or(given) {
        Value::Object(arguments) => JsonObject::new(arguments),
        empty if empty.is_null() || empty == "" || *empty == json!([]) => JsonObject::new(&Map::new()),
        other => {
            // As text, since a copy of the tree would need as much memory again.
            let text = other.as_str().map_or_else(|| other.to_string(), str::to_owned);
            JsonObject::new(&Map::from_iter([("unparsed".to_owned(), text.into())]))
        }
    }
}

fn read_list<'a>(field: &str, list: &'a Value) -> Result<&'a [Value], Error> {
    let list = list.as_array().ok_or_else(|| bad(format!("The field \"{field}\" must be a list.")))?;
    if list.len() > MAX_TOOLS {
        return Err(too_large(format!("The field \"{field}\" has more than {MAX_TOOLS} items.")));
    }
    Ok(list)
}

fn read_tool(subject: &str, tool: &Value) -> Result<Tool, Error> {
    // Every tool is enforced, whatever `strict` says.
    let (name, function) = read_function(subject, tool, &["description", "parameters", "strict"])?;
    if name.len() > MAX_TOOL_NAME_BYTES {
        return Err(too_large(format!("{subject} has a name longer than {MAX_TOOL_NAME_BYTES} bytes.")));
    }
    if !name.chars().all(|c| c.is_alphanumeric() || "_-.:/".contains(c)) {
        return Err(bad(format!("{subject} may have only letters, digits and the signs _ - . : / in its name.")));
    }
    let no_arguments = json!({ "type": "object", "properties": {} });
    let given = function.get("parameters").filter(|schema| schema.as_object().is_none_or(|all| !all.is_empty()));
    let subject = format!("The schema of the tool {name}");
    let parameters = read_schema(&subject, given.unwrap_or(&no_arguments))?;
    if given.and_then(|schema| schema.get("type")).is_some_and(|kind| !kind.is_null() && kind != "object") {
        return Err(bad(format!("{subject} must have the \"type\" \"object\".")));
    }
    Ok(Tool { name: name.into(), description: function.text("description")?.map(str::to_owned), parameters })
}

/// The name and the fields of a function, which stand under `function` or in `value` itself.
fn read_function<'a>(subject: &str, value: &'a Value, own: &[&str]) -> Result<(&'a str, Fields<'a>), Error> {
    const WRAPPING: [&str; 4] = ["type", "function", "id", "index"];
    let nameless = || bad(format!("{subject} must be an object with a name."));
    let mut map = value.as_object().ok_or_else(nameless)?;
    if !value["type"].is_null() && value["type"] != "function" {
        return Err(bad(format!("{subject} must have the type \"function\".")));
    }
    if !value["function"].is_null() {
        Fields::new(subject, map, &WRAPPING)?;
        map = value["function"].as_object().ok_or_else(nameless)?;
    }
    let fields = Fields::new(subject, map, &[&WRAPPING[..], &["name"], own].concat())?;
    Ok((fields.text("name")?.filter(|name| !name.is_empty()).ok_or_else(nameless)?, fields))
}
