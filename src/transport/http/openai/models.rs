//! The list of models.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::Response;
use serde_json::{Value, json};

use crate::transport::http::catalog::Entry;
use crate::transport::http::{Failure, Outcome, Shared, json_response};

pub async fn models(State(app): Shared) -> Response {
    json_response(&json!({ "object": "list", "data": app.catalog().iter().map(listed).collect::<Value>() }))
}

pub async fn model(State(app): Shared, name: Result<Path<String>, PathRejection>) -> Outcome {
    let Path(name) = name.map_err(|_| Failure::bad("The model's name is not UTF-8 text."))?;
    Ok(json_response(&listed(&app.entry(&app.model(Some(&name))?))))
}

/// `meta` is llama.cpp's, and null there too while the model loads.
fn listed(entry: &Entry) -> Value {
    let meta = entry.info.as_ref().map(|info| {
        json!({
            "architecture": info.architecture,
            "n_ctx": entry.context,
            "n_ctx_train": info.trained_context,
            "n_vocab": info.vocabulary,
            "n_embd": info.embedding_length,
            "n_params": info.parameters,
            "size": entry.size,
        })
    });
    json!({
        "id": entry.name,
        "object": "model",
        "created": entry.modified.as_second(),
        "owned_by": "promptd",
        "meta": meta,
    })
}
