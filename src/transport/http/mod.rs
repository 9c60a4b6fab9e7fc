//! HTTP: the routes of Ollama, OpenAI and llama.cpp, a health check, metrics and the status page.

mod access;
mod body;
mod catalog;
mod conversation;
mod cors;
mod exchange;
mod failure;
mod fields;
mod ollama;
mod openai;
mod options;
mod props;
mod server;
#[cfg(test)]
mod tests;
mod texts;
mod ui;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Extension, Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde::Serialize;
use serde_json::json;

use self::access::Access;
use self::failure::Failure;
pub use self::server::Settings;
use super::tcp::Links;
use crate::api::{Caller, ModelState};
use crate::scheduler::Scheduler;

const HEALTH: &str = "/health";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What every route works with.
struct App {
    scheduler: Scheduler,
    access: Access,
    links: Links,
    findings: ui::KeptFindings,
}

type Shared = State<Arc<App>>;
/// The server puts it on each request.
type Sender = Extension<Caller>;
type Outcome = Result<Response, Failure>;

fn router(scheduler: Scheduler, links: Links, access: Access) -> Router {
    let app = Arc::new(App { scheduler, access, links, findings: Arc::default() });
    let mut router = Router::new()
        // Ollama's command line asks for this before all else.
        .route("/", get("promptd is running\n"))
        .route(HEALTH, get(health))
        .route("/metrics", get(metrics))
        .route("/api/chat", post(ollama::chat))
        .route("/api/generate", post(ollama::generate))
        .route("/api/tags", get(ollama::tags))
        .route("/api/show", post(ollama::show))
        .route("/api/ps", get(ollama::ps))
        .route("/api/pull", post(ollama::pull))
        .route("/api/version", get(ollama::version))
        .route("/api/embed", post(ollama::embed))
        .route("/api/embeddings", post(ollama::embeddings))
        .route("/v1/chat/completions", post(openai::chat::create))
        .route("/v1/completions", post(openai::completions::create))
        .route("/v1/responses", post(openai::responses::create))
        .route("/v1/audio/transcriptions", post(openai::audio::transcriptions::create))
        .route("/v1/audio/speech", post(openai::audio::speech::create))
        .route("/v1/models", get(openai::models))
        .route("/v1/models/{*name}", get(openai::model))
        .route("/v1/embeddings", post(openai::embeddings::create))
        .route("/v1/rerank", post(openai::rerank::create))
        .route("/props", get(props::props))
        .merge(ui::routes())
        .fallback(unknown_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn_with_state(app.clone(), authenticate));
    if !app.access.origins.is_empty() {
        router = router.layer(cors::layer(app.access.origins.clone()));
    }
    router.layer(middleware::from_fn_with_state(app.clone(), guard)).with_state(app)
}

async fn authenticate(State(app): Shared, request: Request, next: Next) -> Outcome {
    app.access.check_key(request.uri().path(), request.headers())?;
    Ok(next.run(request).await)
}

/// Checks where a request comes from before all else, and words each failure as that route's clients expect it.
async fn guard(State(app): Shared, request: Request, next: Next) -> Response {
    let is_openai = request.uri().path().starts_with("/v1/");
    let mut response = match app.access.check_site(request.uri().path(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(failure) => failure.into_response(),
    };
    match response.extensions_mut().remove::<Failure>() {
        Some(failure) => {
            let body = if is_openai { failure.for_openai() } else { failure.for_ollama() };
            (response.into_parts().0, json_response(&body)).into_response()
        }
        None => response,
    }
}

/// Needs no key, and so tells nothing but the state.
async fn health(State(app): Shared) -> Response {
    let status = app.scheduler.status().borrow().clone();
    let (code, state) = if status.ready {
        (StatusCode::OK, "ok")
    } else if status.models.iter().any(|model| model.state == ModelState::Loading) {
        (StatusCode::SERVICE_UNAVAILABLE, "loading")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
    };
    (code, json_response(&json!({ "status": state }))).into_response()
}

async fn metrics(State(app): Shared) -> Response {
    ([(header::CONTENT_TYPE, OPEN_METRICS)], app.scheduler.metrics()).into_response()
}

async fn unknown_route(uri: Uri) -> Failure {
    let message = format!("There is no route {}.", promptd_util::suggest::quoted(uri.path()));
    Failure::new(StatusCode::NOT_FOUND, "not_found", message)
}

async fn wrong_method() -> Failure {
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, "bad_request", "This route does not take that method.")
}

fn json_response(body: &impl Serialize) -> Response {
    json_text_response(serde_json::to_string(body).expect("the keys of an object are strings"))
}

fn json_text_response(json: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}

#[cfg(any(test, feature = "fuzzing"))]
pub fn requests_in(payload: &[u8]) -> Vec<crate::api::Request> {
    let Ok(body) = body::parse(payload, &crate::api::RequestMemory::new()) else {
        return Vec::from_iter(openai::audio::transcriptions::request_in(payload));
    };
    let by_ollama =
        [ollama::Route::Chat, ollama::Route::Generate].map(|route| ollama::translate("chat", route, body.clone()));
    let by_openai = [openai::chat::translate, openai::completions::translate, openai::responses::translate]
        .map(|translate| translate("chat", body.clone()));
    by_ollama.into_iter().flatten().flatten().chain(by_openai.into_iter().flatten()).collect()
}
