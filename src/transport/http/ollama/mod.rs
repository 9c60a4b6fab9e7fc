//! Ollama's API: its two ways to ask.

mod models;
mod reply;

use axum::body::Body;
use axum::extract::State;
use serde_json::{Value, json};

pub use self::models::{ps, pull, show, tags, version};
use self::reply::Ollama;
pub use self::reply::Route;
use super::fields::{self, if_set, is_unset, unless_negative};
use super::{App, Failure, Outcome, Shared, exchange, json_response};
use crate::api::Request;

pub async fn chat(State(app): Shared, body: Body) -> Outcome {
    ask(&app, Route::Chat, fields::read_body(body).await?).await
}

pub async fn generate(State(app): Shared, body: Body) -> Outcome {
    ask(&app, Route::Generate, fields::read_body(body).await?).await
}

async fn ask(app: &App, route: Route, body: Value) -> Outcome {
    let model = &fields::model(app, &body["model"])?.name;
    let (request, dialect) = (translate(model, route, &body)?, Ollama::new(route, model));
    // A parsed body can be many times its size, and the request may wait long.
    drop(body);
    match request {
        Some(request) => exchange::run(&app.service, request, dialect).await,
        None => Ok(json_response(&dialect.loaded())),
    }
}

/// With nothing to answer, a body asks only for its model to be loaded, and here every model stays loaded.
pub fn translate(model: &str, route: Route, body: &Value) -> Result<Option<Request>, Failure> {
    let mut fields = common_fields(model, body)?;
    let (input, other) = match route {
        Route::Chat => {
            fields["messages"] = fields::messages(&body["messages"])?;
            fields["tools"] = fields::tools(&body["tools"]);
            ("messages", "prompt")
        }
        Route::Generate => {
            fields::refuse_if_set(body, &["raw", "template", "suffix", "context"])?;
            fields["prompt"] = body["prompt"].clone();
            fields["images"] = if_set(&body["images"]).clone();
            fields["system"] = if_set(&body["system"]).clone();
            ("prompt", "messages")
        }
    };
    if is_unset(&body[input]) && fields["images"].is_null() {
        return match is_unset(&body[other]) {
            true => Ok(None),
            false => Err(Failure::bad(format!("This route takes the field \"{input}\", not \"{other}\"."))),
        };
    }
    fields::request(&fields).map(Some)
}

/// `keep_alive` and `num_ctx` are among those ignored: the configuration decides what is loaded, and how.
fn common_fields(model: &str, body: &Value) -> Result<Value, Failure> {
    let options = &body["options"];
    if !options.is_null() && !options.is_object() {
        return Err(Failure::bad("The field \"options\" must be an object."));
    }
    let schema = match if_set(&body["format"]) {
        format if format == "json" => fields::any_object(),
        format @ (Value::Null | Value::Object(_)) => format.clone(),
        _ => return Err(Failure::bad("The field \"format\" must be \"json\" or a JSON Schema.")),
    };
    let is_level = matches!(body["think"].as_str(), Some("low" | "medium" | "high" | "max"));
    Ok(json!({
        "model": model,
        "stream": if body["stream"].is_null() { &Value::Bool(true) } else { &body["stream"] },
        "think": if is_level { &Value::Bool(true) } else { &body["think"] },
        "schema": schema,
        "max_tokens": Some(unless_negative(&options["num_predict"])).filter(|&count| count != 0),
        "temperature": options["temperature"],
        "top_p": options["top_p"],
        "top_k": unless_negative(&options["top_k"]),
        "min_p": options["min_p"],
        "seed": unless_negative(&options["seed"]),
        "stop": if_set(&options["stop"]),
    }))
}
