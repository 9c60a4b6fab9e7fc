//! `/v1/chat/completions`.

mod reply;

use axum::body::Body;
use axum::extract::{Extension, State};
use serde_json::Value;

pub use self::reply::ChatReply;
use super::options::common_fields;
use crate::api::Request;
use crate::transport::http::fields::{self, is_false, is_unset, take, take_first};
use crate::transport::http::{Failure, Outcome, Sender, Shared, body, conversation, exchange};

pub async fn create(State(app): Shared, Extension(caller): Sender, body: Body) -> Outcome {
    let body = body::read(body, app.scheduler.memory()).await?;
    let model = &fields::answering_model(&app, &body)?.name;
    let format = ChatReply::new(model, &body);
    exchange::run(&app.scheduler, translate(model, body)?.sent_by(caller), format).await
}

pub fn translate(model: &str, mut body: Value) -> Result<Request, Failure> {
    let body = &mut body;
    if body["messages"].is_null() {
        return Err(Failure::bad("The request has no messages."));
    }
    let mut fields = common_fields(model, body)?;
    fields["messages"] = conversation::messages(take(body, "system"), take(body, "messages"));
    let is_prefill =
        fields["messages"].as_array().and_then(|all| all.last()).is_some_and(|it| it["role"] == "assistant");
    if is_false(&body["add_generation_prompt"]) && !is_prefill {
        return Err(Failure::unsupported("the field \"add_generation_prompt\" after anyone but the assistant"));
    }
    // The older form has room for only one call in a reply.
    let is_legacy = uses_functions(body);
    fields["tools"] = conversation::tools(take(body, if is_legacy { "functions" } else { "tools" }));
    fields["tool_choice"] = fields::if_set(take_first(body, &["tool_choice", "function_call"]));
    fields["parallel_tool_calls"] = if is_legacy { false.into() } else { take(body, "parallel_tool_calls") };
    if !is_unset(&body["functions"]) {
        return Err(Failure::bad("The request has both tools and functions, but may have only one."));
    }
    fields::request(&fields)
}

/// Whether the tools come as `functions`, as they did before OpenAI had `tools`.
fn uses_functions(body: &Value) -> bool {
    !is_unset(&body["functions"]) && is_unset(&body["tools"])
}
