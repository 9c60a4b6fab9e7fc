//! Ollama's API: its two ways to ask.

mod models;
mod reply;

use axum::body::Body;
use axum::extract::{Extension, State};
use serde_json::Value;

pub use self::models::{ps, pull, show, tags, version};
pub use self::reply::{Ollama, Route};
use super::fields::{self, if_set, is_unset, take, unless_negative};
use super::{App, Failure, Outcome, Sender, Shared, body, exchange, json_response};
use crate::api::{Caller, Request};

pub async fn chat(State(app): Shared, Extension(caller): Sender, body: Body) -> Outcome {
    ask(&app, Route::Chat, caller, body).await
}

pub async fn generate(State(app): Shared, Extension(caller): Sender, body: Body) -> Outcome {
    ask(&app, Route::Generate, caller, body).await
}

async fn ask(app: &App, route: Route, caller: Caller, body: Body) -> Outcome {
    let body = body::read(body, app.scheduler.memory()).await?;
    let model = &fields::model(app, &body["model"])?.name;
    let format = Ollama::new(route, model);
    match translate(model, route, body)? {
        Some(request) => exchange::run(&app.scheduler, request.sent_by(caller), format).await,
        None => Ok(json_response(&format.loaded())),
    }
}

/// With nothing to answer, a body asks only for its model to be loaded, and here every model stays loaded.
pub fn translate(model: &str, route: Route, mut body: Value) -> Result<Option<Request>, Failure> {
    let mut fields = common_fields(model, &mut body)?;
    let (input, other) = match route {
        Route::Chat => {
            fields["messages"] = fields::messages(take(&mut body, "messages"))?;
            fields["tools"] = fields::tools(take(&mut body, "tools"));
            ("messages", "prompt")
        }
        Route::Generate => {
            fields::refuse_if_set(&body, &["raw", "template", "suffix", "context"])?;
            fields["prompt"] = take(&mut body, "prompt");
            fields["images"] = if_set(take(&mut body, "images"));
            fields["system"] = if_set(take(&mut body, "system"));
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
    let options = &mut take(body, "options");
    if !options.is_null() && !options.is_object() {
        return Err(Failure::bad("The field \"options\" must be an object."));
    }
    let schema = match if_set(take(body, "format")) {
        format if format == "json" => fields::any_object(),
        format @ (Value::Null | Value::Object(_)) => format,
        _ => return Err(Failure::bad("The field \"format\" must be \"json\" or a JSON Schema.")),
    };
    let is_level = matches!(body["think"].as_str(), Some("low" | "medium" | "high" | "max"));
    let max_tokens = unless_negative(take(options, "num_predict"));
    Ok(Value::from_iter([
        ("model", model.into()),
        ("stream", if body["stream"].is_null() { true.into() } else { take(body, "stream") }),
        ("think", if is_level { true.into() } else { take(body, "think") }),
        ("schema", schema),
        ("max_tokens", if max_tokens == 0 { Value::Null } else { max_tokens }),
        ("temperature", take(options, "temperature")),
        ("top_p", take(options, "top_p")),
        ("top_k", unless_negative(take(options, "top_k"))),
        ("min_p", take(options, "min_p")),
        ("seed", unless_negative(take(options, "seed"))),
        ("stop", if_set(take(options, "stop"))),
    ]))
}
