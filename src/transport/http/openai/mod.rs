//! OpenAI's API: chat completions and the list of models.

mod reply;

use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::Response;
use serde_json::{Value, json};

use self::reply::OpenAi;
use super::catalog::Entry;
use super::fields::{self, if_set, unless_negative};
use super::{Failure, Outcome, Shared, exchange, json_response};
use crate::api::Request;

pub async fn chat(State(app): Shared, body: Body) -> Outcome {
    let body = fields::read_body(body).await?;
    let model = &fields::model(&app, &body["model"])?.name;
    let (request, dialect) =
        (translate(model, &body)?, OpenAi::new(model, body["stream_options"]["include_usage"] == true));
    drop(body);
    exchange::run(&app.service, request, dialect).await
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

pub fn translate(model: &str, body: &Value) -> Result<Request, Failure> {
    fields::refuse_if_set(body, &["functions", "audio"])?;
    if body["n"].as_f64().is_some_and(|choices| choices != 1.0) {
        return Err(Failure::unsupported("any number of choices but one"));
    }
    if body["messages"].is_null() {
        return Err(Failure::bad("The request has no messages."));
    }
    let limit = if body["max_completion_tokens"].is_null() { "max_tokens" } else { "max_completion_tokens" };
    fields::request(&json!({
        "model": model,
        "messages": fields::messages(&body["messages"])?,
        "tools": fields::tools(&body["tools"]),
        "tool_choice": body["tool_choice"],
        "schema": schema(&body["response_format"])?,
        "stream": body["stream"],
        "think": body["reasoning_effort"].as_str().map(|effort| effort != "none"),
        "max_tokens": unless_negative(&body[limit]),
        "temperature": body["temperature"],
        "top_p": body["top_p"],
        "top_k": unless_negative(&body["top_k"]),
        "min_p": body["min_p"],
        // Any whole number is a seed here, so a negative one keeps its bits.
        "seed": body["seed"].as_i64().map_or_else(|| body["seed"].clone(), |seed| seed.cast_unsigned().into()),
        "stop": if_set(&body["stop"]),
    }))
}

fn schema(format: &Value) -> Result<Value, Failure> {
    match (format["type"].as_str(), &format["json_schema"]["schema"]) {
        _ if format.is_null() => Ok(Value::Null),
        (Some("text"), _) => Ok(Value::Null),
        (Some("json_object"), _) => Ok(fields::any_object()),
        (Some("json_schema"), Value::Null) => Err(Failure::bad("The field \"json_schema\" must hold a \"schema\".")),
        (Some("json_schema"), schema) => Ok(schema.clone()),
        _ => Err(Failure::bad("The field \"response_format\" must have the type text, json_object or json_schema.")),
    }
}
