//! Prompts from JSON that a test wrote, so with no checks.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{JsonObject, Message, Options, Prompt, Role, Schema, Tool, ToolCall, ToolChoice};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    prompt: Option<String>,
    messages: Vec<Turn>,
    tools: Vec<Function>,
    tool_choice: Option<String>,
    schema: Option<Value>,
    max_tokens: Option<usize>,
    temperature: Option<f32>,
    top_k: Option<usize>,
    seed: Option<u64>,
    stop: Vec<String>,
    think: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Turn {
    role: Role,
    content: Option<String>,
    #[serde(default)]
    tool_calls: Vec<Function>,
    tool_call_id: Option<String>,
    name: Option<String>,
}

/// A tool, or a call of one.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Function {
    id: String,
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
    arguments: Map<String, Value>,
}

pub fn prompt(request: Value) -> Prompt {
    let Request { prompt, messages, tools, tool_choice, schema, max_tokens, temperature, top_k, seed, stop, think } =
        serde_json::from_str(&request.to_string()).unwrap();
    let question = prompt.map(|text| Message::new(Role::User, text));
    Prompt {
        messages: messages.into_iter().map(message).chain(question).collect(),
        options: Options { max_tokens, temperature, top_k, seed, stop, think, ..Options::default() },
        tools: tools.into_iter().map(tool).collect(),
        tool_choice: match tool_choice.as_deref() {
            None | Some("auto") => ToolChoice::Auto,
            Some("none") => ToolChoice::None,
            Some("required") => ToolChoice::Required,
            Some(name) => ToolChoice::Named(name.into()),
        },
        schema: schema.map(|schema| Schema::new(&schema).unwrap()),
        ..Prompt::default()
    }
}

fn message(Turn { role, content, tool_calls, tool_call_id, name }: Turn) -> Message {
    let call = |call: Function| ToolCall { id: call.id, name: call.name, arguments: JsonObject::new(&call.arguments) };
    let tool_calls = tool_calls.into_iter().map(call).collect();
    Message { tool_calls, tool_call_id, name, ..Message::new(role, content.unwrap_or_default()) }
}

fn tool(Function { name, description, parameters, .. }: Function) -> Tool {
    let parameters = parameters.unwrap_or_else(|| json!({ "type": "object", "properties": {} }));
    Tool { name, description, parameters: Schema::new(&parameters).unwrap() }
}
