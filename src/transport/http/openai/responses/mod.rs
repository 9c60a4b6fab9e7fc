//! `/v1/responses`, without state: each request brings its whole conversation.

mod item;
mod reply;

use axum::body::Body;
use axum::extract::{Extension, State};
use promptd_util::suggest::quoted;
use serde_json::{Value, json};

pub use self::reply::ResponseReply;
use super::options::common_fields;
use crate::api::Request;
use crate::transport::http::fields::{self, if_set, is_unset, take};
use crate::transport::http::options::{self, Unsupported};
use crate::transport::http::{Failure, Outcome, Sender, Shared, body, conversation, exchange};

/// These need a server that keeps things.
const STATEFUL: [Unsupported; 4] =
    [("previous_response_id", is_unset), ("conversation", is_unset), ("prompt", is_unset), ("background", is_unset)];

pub async fn create(State(app): Shared, Extension(caller): Sender, body: Body) -> Outcome {
    let body = body::read(body, app.scheduler.memory()).await?;
    let model = &fields::answering_model(&app, &body)?.name;
    let format = ResponseReply::new(model, &body);
    exchange::run(&app.scheduler, translate(model, body)?.sent_by(caller), format).await
}

pub fn translate(model: &str, mut body: Value) -> Result<Request, Failure> {
    let body = &mut body;
    options::refuse(body, &STATEFUL)?;
    if let format @ Value::Object(_) = take(&mut take(body, "text"), "format") {
        body["response_format"] = format;
    }
    let mut fields = common_fields(model, body)?;
    fields["messages"] = conversation::messages(take(body, "instructions"), messages(take(body, "input"))?.into());
    let mut tools = take(body, "tools");
    // The others are tools that OpenAI runs itself. Agents offer them unasked, and llama.cpp passes over them too.
    if let Some(tools) = tools.as_array_mut() {
        tools.retain(|tool| tool["type"].as_str().is_none_or(|kind| kind == "function"));
    }
    fields["tools"] = conversation::tools(tools);
    fields["tool_choice"] = if_set(take(body, "tool_choice"));
    fields["parallel_tool_calls"] = take(body, "parallel_tool_calls");
    if body["include"].as_array().is_some_and(|extras| extras.contains(&json!("message.output_text.logprobs"))) {
        fields["logprobs"] = true.into();
    }
    fields::request(&fields)
}

/// The items of `input` as a chat's messages.
fn messages(input: Value) -> Result<Vec<Value>, Failure> {
    let items = match input {
        Value::Array(items) => items,
        Value::String(text) => return Ok(vec![conversation::new_message("user", text.into())]),
        _ => return Err(Failure::bad("The field \"input\" must be a string or a list.")),
    };
    let mut messages: Vec<Value> = Vec::new();
    for mut item in items {
        match take(&mut item, "type").as_str() {
            None | Some("message") => messages.push(item),
            Some("function_call") => {
                let id = take(&mut item, "call_id");
                item["id"] = id;
                add_call(&mut messages, item);
            }
            Some("function_call_output") => {
                let mut result = conversation::new_message("tool", take(&mut item, "output"));
                result["tool_call_id"] = take(&mut item, "call_id");
                messages.push(result);
            }
            // Earlier reasoning is not shown to the model again.
            Some("reasoning") => {}
            Some(other) => return Err(Failure::unsupported(&format!("an input of the type {}", quoted(other)))),
        }
    }
    Ok(messages)
}

/// A call is an item of its own here, and in a chat a part of the assistant's message.
fn add_call(messages: &mut Vec<Value>, call: Value) {
    let is_assistants = |message: &mut Value| message["role"] == "assistant";
    let mut message = messages.pop_if(is_assistants).unwrap_or_else(|| json!({ "role": "assistant" }));
    match &mut message["tool_calls"] {
        Value::Array(calls) => calls.push(call),
        none => *none = vec![call].into(),
    }
    messages.push(message);
}
