//! Ollama's routes about models. None waits for a model that is loading or busy.

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use serde_json::{Value, json};

use crate::api::{ErrorKind, ModelState};
use crate::loader;
use crate::transport::http::catalog::Entry;
use crate::transport::http::fields::{self, is_unset};
use crate::transport::http::{App, Outcome, Shared, body, json_response};

/// When a model will be unloaded.
const NEVER: &str = "9999-01-01T00:00:00Z";

pub async fn version() -> Response {
    json_response(&json!({ "version": env!("CARGO_PKG_VERSION") }))
}

pub async fn tags(State(app): Shared) -> Response {
    json_response(&json!({ "models": app.catalog().iter().map(listed).collect::<Value>() }))
}

pub async fn ps(State(app): Shared) -> Response {
    let running = |entry: &Entry| {
        let context = context(&app, entry)?;
        let mut model = listed(entry);
        model["expires_at"] = NEVER.into();
        model["size_vram"] = 0.into();
        model["context_length"] = context.into();
        Some(model)
    };
    json_response(&json!({ "models": app.catalog().iter().filter_map(running).collect::<Value>() }))
}

pub async fn show(State(app): Shared, body: Body) -> Outcome {
    let model = fields::model(&app, named(&body::read(body, app.scheduler.memory()).await?))?;
    let entry = Entry::new(&model);
    let vision = loader::projector(&model).map(|_| "vision");
    let context = context(&app, &entry);
    Ok(json_response(&json!({
        "modelfile": "",
        "template": "",
        "parameters": context.map(|context| format!("num_ctx {context}")).unwrap_or_default(),
        "details": details(),
        "model_info": context.map_or(json!({}), |context| json!({ "promptd.context_length": context })),
        "capabilities": Vec::from_iter(["completion", "tools"].into_iter().chain(vision)),
        "modified_at": entry.modified.to_string(),
    })))
}

/// Never downloads, but succeeds for a model that is here. The one object also serves as a stream's only line.
pub async fn pull(State(app): Shared, body: Body) -> Outcome {
    let body = body::read(body, app.scheduler.memory()).await?;
    let name = named(&body).as_str();
    app.model(name).map_err(|mut error| {
        if error.kind == ErrorKind::ModelNotFound {
            error.message = format!("{}, or download it with promptd pull.", error.message.trim_end_matches('.'));
        }
        error
    })?;
    Ok(json_response(&json!({ "status": "success" })))
}

/// Older clients say `name`.
fn named(body: &Value) -> &Value {
    &body[if is_unset(&body["model"]) { "name" } else { "model" }]
}

/// Known once the model has loaded.
fn context(app: &App, entry: &Entry) -> Option<usize> {
    let status = app.scheduler.status();
    let model = status.borrow().models.iter().find(|model| model.name == entry.name)?.clone();
    matches!(model.state, ModelState::Ready | ModelState::Degraded).then_some(model.context)
}

fn listed(entry: &Entry) -> Value {
    json!({
        "name": entry.name,
        "model": entry.name,
        "modified_at": entry.modified.to_string(),
        "size": entry.size,
        "digest": entry.digest,
        "details": details(),
    })
}

/// Typed clients need each member, even one that is empty.
fn details() -> Value {
    json!({
        "parent_model": "",
        "format": "",
        "family": "",
        "families": [],
        "parameter_size": "",
        "quantization_level": "",
    })
}
