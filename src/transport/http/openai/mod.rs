//! OpenAI's API: chat completions and the list of models.

mod reply;

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Extension, Path, State};
use axum::response::Response;
use serde_json::{Value, json};

pub use self::reply::OpenAi;
use super::catalog::Entry;
use super::fields::{self, if_set, take, unless_negative};
use super::{Failure, Outcome, Sender, Shared, body, exchange, json_response};
use crate::api::Request;

pub async fn chat(State(app): Shared, Extension(caller): Sender, body: Body) -> Outcome {
    let body = body::read(body, app.scheduler.memory()).await?;
    let model = &fields::model(&app, &body["model"])?.name;
    let format = OpenAi::new(model, fields::is_true(&body["stream_options"]["include_usage"]));
    exchange::run(&app.scheduler, translate(model, body)?.sent_by(caller), format).await
}

pub async fn models(State(app): Shared) -> Response {
    json_response(&json!({ "object": "list", "data": app.catalog().iter().map(listed).collect::<Value>() }))
}

pub async fn model(State(app): Shared, name: Result<Path<String>, PathRejection>) -> Outcome {
    let Path(name) = name.map_err(|_| Failure::bad("The model's name is not UTF-8 text."))?;
    Ok(json_response(&listed(&Entry::new(&app.model(Some(&name))?))))
}

fn listed(entry: &Entry) -> Value {
    json!({ "id": entry.name, "object": "model", "created": entry.modified.as_second(), "owned_by": "promptd" })
}

pub fn translate(model: &str, mut body: Value) -> Result<Request, Failure> {
    fields::refuse_if_set(&body, &["functions", "audio"])?;
    if body["n"].as_f64().is_some_and(|choices| choices != 1.0) {
        return Err(Failure::unsupported("any number of choices but one"));
    }
    if body["messages"].is_null() {
        return Err(Failure::bad("The request has no messages."));
    }
    let limit = if body["max_completion_tokens"].is_null() { "max_tokens" } else { "max_completion_tokens" };
    let body = &mut body;
    fields::request(&Value::from_iter([
        ("model", model.into()),
        ("messages", fields::messages(take(body, "messages"))?),
        ("tools", fields::tools(take(body, "tools"))),
        ("tool_choice", take(body, "tool_choice")),
        ("schema", schema(take(body, "response_format"))?),
        ("stream", take(body, "stream")),
        ("think", body["reasoning_effort"].as_str().map(|effort| effort != "none").into()),
        ("max_tokens", unless_negative(take(body, limit))),
        ("temperature", take(body, "temperature")),
        ("top_p", take(body, "top_p")),
        ("top_k", unless_negative(take(body, "top_k"))),
        ("min_p", take(body, "min_p")),
        // Any whole number is a seed here, so a negative one keeps its bits.
        ("seed", body["seed"].as_i64().map_or_else(|| take(body, "seed"), |seed| seed.cast_unsigned().into())),
        ("stop", if_set(take(body, "stop"))),
    ]))
}

fn schema(mut format: Value) -> Result<Value, Failure> {
    let schema = take(&mut take(&mut format, "json_schema"), "schema");
    match (format["type"].as_str(), schema) {
        _ if format.is_null() => Ok(Value::Null),
        (Some("text"), _) => Ok(Value::Null),
        (Some("json_object"), _) => Ok(fields::any_object()),
        (Some("json_schema"), Value::Null) => Err(Failure::bad("The field \"json_schema\" must hold a \"schema\".")),
        (Some("json_schema"), schema) => Ok(schema),
        _ => Err(Failure::bad("The field \"response_format\" must have the type text, json_object or json_schema.")),
    }
}
