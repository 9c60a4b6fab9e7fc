//! llama.cpp's `/props`, from which its clients learn a model's context and what it can do.

use axum::extract::State;
use axum::http::Uri;
use serde_json::json;

use super::{Outcome, Shared, json_response};

pub async fn props(State(app): Shared, uri: Uri) -> Outcome {
    let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let name = query.find(|(key, _)| key == "model").map(|(_, name)| name);
    let entry = app.entry(&app.model(name.as_deref())?);
    let mut props = json!({
        "model_alias": entry.name,
        "total_slots": 1,
        "modalities": { "vision": entry.has_vision, "audio": false },
        // Where a template has no place for these, promptd writes them into the messages.
        "chat_template_caps": { "supports_tools": true, "supports_tool_calls": true, "supports_system_role": true },
        "build_info": concat!("promptd ", env!("CARGO_PKG_VERSION")),
    });
    if let Some(context) = entry.context {
        props["default_generation_settings"] = json!({ "n_ctx": context });
    }
    if let Some(info) = &entry.info {
        props["chat_template"] = info.template.as_str().into();
    }
    Ok(json_response(&props))
}
