//! Ollama's API: its two ways to ask.

mod embed;
mod models;
mod reply;

use axum::body::Body;
use axum::extract::{Extension, State};
use serde_json::Value;

pub use self::embed::{embed, embeddings};
pub use self::models::{ps, pull, show, tags, version};
pub use self::reply::{Ollama, Route};
use super::fields::{self, if_set, is_true, is_unset, number, take, unless_negative};
use super::options::{self, TYPICAL_P};
use super::{App, Failure, Outcome, Sender, Shared, body, conversation, exchange, json_response};
use crate::api::{Caller, Request};

pub async fn chat(State(app): Shared, Extension(caller): Sender, body: Body) -> Outcome {
    ask(&app, Route::Chat, caller, body).await
}

pub async fn generate(State(app): Shared, Extension(caller): Sender, body: Body) -> Outcome {
    ask(&app, Route::Generate, caller, body).await
}

async fn ask(app: &App, route: Route, caller: Caller, body: Body) -> Outcome {
    let body = body::read(body, app.scheduler.memory()).await?;
    let model = &fields::answering_model(app, &body)?.name;
    let format = Ollama::new(route, model);
    match translate(model, route, body)? {
        Some(request) => exchange::run(&app.scheduler, request.sent_by(caller), format).await,
        None => Ok(json_response(&format.loaded())),
    }
}

/// With nothing to answer, a body asks only for its model to be loaded, and here every model stays loaded.
pub fn translate(model: &str, route: Route, mut body: Value) -> Result<Option<Request>, Failure> {
    let body = &mut body;
    let mut fields = common_fields(model, body)?;
    fields["images"] = if_set(take(body, "images"));
    let (input, other) = match route {
        Route::Chat => {
            fields["messages"] = conversation::messages(take(body, "system"), take(body, "messages"));
            fields["tools"] = conversation::tools(take(body, "tools"));
            ("messages", "prompt")
        }
        Route::Generate => {
            options::refuse(body, &[("template", is_unset), ("suffix", is_unset), ("context", is_unset)])?;
            fields["prompt"] = take(body, "prompt");
            fields["system"] = if_set(take(body, "system"));
            fields["raw"] = take(body, "raw");
            ("prompt", "messages")
        }
    };
    if is_unset(&fields[input]) && fields["images"].is_null() {
        return match is_unset(&body[other]) {
            true => Ok(None),
            false => Err(Failure::bad(format!("This route takes the field \"{input}\", not \"{other}\"."))),
        };
    }
    fields::request(&fields).map(Some)
}

/// `keep_alive` and `num_ctx` are among those ignored: the configuration decides what is loaded, and how.
fn common_fields(model: &str, body: &mut Value) -> Result<Value, Failure> {
    let given = &mut take(body, "options");
    if !given.is_null() && !given.is_object() {
        return Err(Failure::bad("The field \"options\" must be an object."));
    }
    options::refuse(given, &[TYPICAL_P])?;
    options::refuse(body, &[("truncate", is_true), ("_debug_render_only", is_unset)])?;
    let mut fields = options::sampling(given);
    fields["model"] = model.into();
    fields["stream"] = if body["stream"].is_null() { true.into() } else { take(body, "stream") };
    fields["think"] = options::think(take(body, "think"));
    fields["schema"] = match if_set(take(body, "format")) {
        Value::Null => take(body, "schema"),
        format if format == "json" => fields::any_object(),
        format @ Value::Object(_) => format,
        _ => return Err(Failure::bad("The field \"format\" must be \"json\" or a JSON Schema.")),
    };
    let max_tokens = unless_negative(take(given, "num_predict"));
    fields["max_tokens"] = if number(&max_tokens) == Some(0.0) { Value::Null } else { max_tokens };
    fields["seed"] = unless_negative(take(given, "seed"));
    fields["logprobs"] = take(body, "logprobs");
    fields["top_logprobs"] = take(body, "top_logprobs");
    Ok(fields)
}
