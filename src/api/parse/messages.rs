//! Conversations in the style of OpenAI's chat API.

use serde_json::Value;

use super::fields::{Fields, unknown};
use super::images::Images;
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

const PARTS: [&str; 2] = ["text", "image_url"];

pub fn read(list: &Value, images: &mut Images) -> Result<Vec<Message>, Error> {
    let list = list.as_array().ok_or_else(|| bad("The field \"messages\" must be a list."))?;
    if list.len() > MAX_MESSAGES {
        return Err(too_large(format!("The request has more than {MAX_MESSAGES} messages.")));
    }
    list.iter().zip(1..).map(|(message, number)| read_message(&format!("Message {number}"), message, images)).collect()
}

fn read_message(subject: &str, message: &Value, images: &mut Images) -> Result<Message, Error> {
    let incomplete = || bad(format!("{subject} must be an object with a role and content."));
    let map = message.as_object().ok_or_else(incomplete)?;
    let fields = Fields::new(subject, map, &["role", "content", "images", "tool_calls", "tool_call_id", "name"])?;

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
    let owned = |field| Ok::<_, Error>(fields.text(field)?.filter(|text| !text.is_empty()).map(str::to_owned));
    let mut message =
        Message { tool_calls, tool_call_id: owned("tool_call_id")?, name: owned("name")?, ..Message::new(role, "") };
    message.prepend_images(images.read_list(fields.get("images"))?);
    match fields.get("content") {
        None if message.tool_calls.is_empty() && message.images.is_empty() => return Err(incomplete()),
        None => {}
        Some(Value::String(text)) => message.content.clone_from(text),
        Some(data) if role == Role::Tool && !is_parts(data) => message.content = data.to_string(),
        Some(Value::Array(parts)) => read_parts(subject, parts, images, &mut message)?,
        _ => return Err(bad(format!("{subject} must have a string or a list of parts as its content."))),
    }
    if !matches!(role, Role::User | Role::Tool) && !message.images.is_empty() {
        return Err(bad(format!("{subject} has a picture, which the role {name} cannot have.")));
    }
    Ok(message)
}

/// Any other JSON in a tool's result is its data.
pub fn is_parts(content: &Value) -> bool {
    let is_part =
        |item: &Value| item["type"].as_str().is_some_and(|kind| PARTS.contains(&kind) && !item[kind].is_null());
    content.as_array().is_some_and(|items| items.iter().any(is_part))
}

/// Texts that follow each other are joined by a line break.
fn read_parts(subject: &str, parts: &[Value], images: &mut Images, message: &mut Message) -> Result<(), Error> {
    let unknown = || bad(format!("{subject} has a part that is neither text nor an image_url."));
    let mut gap = "";
    for part in parts {
        let kind = part["type"].as_str().filter(|kind| PARTS.contains(kind)).ok_or_else(unknown)?;
        let fields = Fields::new(subject, part.as_object().ok_or_else(unknown)?, &["type", kind])?;
        if kind == "text" {
            message.content.extend([gap, fields.text("text")?.ok_or_else(unknown)?]);
        } else {
            let url = part[kind].get("url").unwrap_or(&part[kind]);
            message.images.push((message.content.len(), images.read(url)?));
        }
        gap = if kind == "text" { "\n" } else { "" };
    }
    message.content.shrink_to_fit();
    Ok(())
}
