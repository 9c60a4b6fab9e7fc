//! Conversations in the style of OpenAI's chat API.

use serde_json::Value;

use super::fields::{Fields, unknown};
use super::{bad, too_large, tools};
use crate::api::{Error, Message, Role};

pub const MAX_MESSAGES: usize = 4096;

/// `developer` is OpenAI's newer name for `system`.
const ROLES: [(&str, Role); 5] = [
    ("system", Role::System),
    ("developer", Role::System),
    ("user", Role::User),
    ("assistant", Role::Assistant),
    ("tool", Role::Tool),
];

pub fn read(list: &Value) -> Result<Vec<Message>, Error> {
    let list = list.as_array().ok_or_else(|| bad("The field \"messages\" must be a list."))?;
    if list.len() > MAX_MESSAGES {
        return Err(too_large(format!("The request has more than {MAX_MESSAGES} messages.")));
    }
    let numbered = list.iter().zip(1..).map(|(message, number)| read_message(&format!("Message {number}"), message));
    let messages = numbered.collect::<Result<Vec<_>, _>>()?;
    if !messages.iter().any(|message| message.role == Role::User && !message.content.trim().is_empty()) {
        return Err(bad("The messages hold no text from the user."));
    }
    Ok(messages)
}

fn read_message(subject: &str, message: &Value) -> Result<Message, Error> {
    let incomplete = || bad(format!("{subject} must be an object with a role and content."));
    let map = message.as_object().ok_or_else(incomplete)?;
    let fields = Fields::new(subject, map, &["role", "content", "tool_calls", "tool_call_id", "name"], &[])?;

    let name = fields.get("role").and_then(Value::as_str).ok_or_else(incomplete)?;
    let Some(&(_, role)) = ROLES.iter().find(|(known, _)| *known == name) else {
        return Err(bad(format!("{subject} has an unknown role {}", unknown(name, &ROLES.map(|(known, _)| known)))));
    };
    let owners = [("tool_calls", Role::Assistant), ("tool_call_id", Role::Tool), ("name", Role::Tool)];
    if let Some((field, _)) = owners.iter().find(|&&(field, owner)| role != owner && fields.get(field).is_some()) {
        return Err(bad(format!("{subject} has the field \"{field}\", which the role {name} cannot have.")));
    }
    let tool_calls =
        fields.get("tool_calls").map(|list| tools::read_calls(subject, list)).transpose()?.unwrap_or_default();
    let content = match fields.get("content") {
        None if tool_calls.is_empty() => return Err(incomplete()),
        None => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Array(parts)) => {
            parts.iter().map(|part| read_part(subject, part)).collect::<Result<Vec<_>, _>>()?.join("\n")
        }
        _ => return Err(bad(format!("{subject} must have a string or a list of parts as its content."))),
    };
    let owned = |field| Ok::<_, Error>(fields.text(field)?.filter(|text| !text.is_empty()).map(str::to_owned));
    Ok(Message { role, content, tool_calls, tool_call_id: owned("tool_call_id")?, name: owned("name")? })
}

fn read_part<'a>(subject: &str, part: &'a Value) -> Result<&'a str, Error> {
    let not_text = || bad(format!("{subject} has a part that is not text, and only text parts are supported."));
    let map = part.as_object().filter(|map| map.get("type").is_some_and(|kind| kind == "text")).ok_or_else(not_text)?;
    Fields::new(subject, map, &["type", "text"], &[])?.text("text")?.ok_or_else(not_text)
}
