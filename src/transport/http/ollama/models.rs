//! Ollama's routes about models. None waits for a model that is loading or busy.

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use serde_json::{Value, json};

use crate::api::{ErrorKind, ModelKind};
use crate::loader::ModelInfo;
use crate::transport::http::catalog::Entry;
use crate::transport::http::fields::{self, is_unset};
use crate::transport::http::{Outcome, Shared, body, json_response};

/// When a model will be unloaded.
const NEVER: &str = "9999-01-01T00:00:00Z";

pub async fn version() -> Response {
    json_response(&json!({ "version": env!("CARGO_PKG_VERSION") }))
}

pub async fn tags(State(app): Shared) -> Response {
    json_response(&json!({ "models": app.ollama_catalog().iter().map(listed).collect::<Value>() }))
}

pub async fn ps(State(app): Shared) -> Response {
    let running = |entry: &Entry| {
        let context = entry.context?;
        let mut model = listed(entry);
        model["expires_at"] = NEVER.into();
        model["size_vram"] = 0.into();
        model["context_length"] = context.into();
        Some(model)
    };
    json_response(&json!({ "models": app.ollama_catalog().iter().filter_map(running).collect::<Value>() }))
}

pub async fn show(State(app): Shared, body: Body) -> Outcome {
    let model = fields::model(&app, named(&body::read(body, app.scheduler.memory()).await?))?;
    let entry = app.entry(&model);
    let info = entry.info.as_deref();
    let abilities = [("vision", entry.has_vision), ("thinking", info.is_some_and(ModelInfo::can_think))];
    let optional = abilities.into_iter().filter_map(|(name, is_able)| is_able.then_some(name));
    let capabilities = match entry.kind {
        ModelKind::Chat => Vec::from_iter(["completion", "tools"].into_iter().chain(optional)),
        ModelKind::Embedding => vec!["embedding"],
        _ => Vec::new(),
    };
    Ok(json_response(&json!({
        "modelfile": "",
        "template": info.map_or("", |info| &info.template),
        "parameters": entry.context.map(|context| format!("num_ctx {context}")).unwrap_or_default(),
        "details": details(info),
        "model_info": info.map_or(json!({}), |info| model_info(info, entry.context)),
        "capabilities": capabilities,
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

fn listed(entry: &Entry) -> Value {
    json!({
        "name": entry.name,
        "model": entry.name,
        "modified_at": entry.modified.to_string(),
        "size": entry.size,
        "digest": entry.digest,
        "details": details(entry.info.as_deref()),
    })
}

/// Typed clients need each member, even one that is empty.
fn details(info: Option<&ModelInfo>) -> Value {
    let family = info.map(|info| &info.architecture);
    json!({
        "parent_model": "",
        "format": info.map_or("", |info| info.format),
        "family": family.map_or("", String::as_str),
        "families": family.as_slice(),
        "parameter_size": info.and_then(|info| info.parameters).map(parameter_size).unwrap_or_default(),
        "quantization_level": info.map_or("", |info| &info.quantization),
    })
}

fn parameter_size(count: u64) -> String {
    match count as f64 {
        count @ 1e9.. => format!("{:.1}B", count / 1e9),
        count => format!("{:.2}M", count / 1e6),
    }
}

/// Clients size their prompts by the context, so it is the one that is served and not the trained one.
fn model_info(info: &ModelInfo, context: Option<usize>) -> Value {
    let own = |name| format!("{}.{name}", info.architecture);
    let mut keys = json!({
        "general.architecture": info.architecture,
        "general.parameter_count": info.parameters,
        own("context_length"): context,
        own("embedding_length"): info.embedding_length,
        own("block_count"): info.block_count,
        own("vocab_size"): info.vocabulary,
        "promptd.context_length": context,
    });
    if let Some(keys) = keys.as_object_mut() {
        keys.retain(|_, value| !value.is_null());
    }
    keys
}
