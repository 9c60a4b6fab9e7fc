//! The status page. Its files hold no data and need no key; the three routes that it calls do.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use futures_util::StreamExt;
use promptd_npu::doctor::Findings;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::exchange::{events_of, with_silences};
use super::{App, Failure, Outcome, Sender, Shared, body, fields, json_response};
use crate::api::Error;
use crate::doctor;
use crate::transport::Report;

const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Each with its path and its type.
const FILES: [(&str, &str, &str); 9] = [
    ("/ui", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/ui/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/ui/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/ui/ask.js", SCRIPT, include_str!("page/ask.js")),
    ("/ui/audio.js", SCRIPT, include_str!("page/audio.js")),
    ("/ui/charts.js", SCRIPT, include_str!("page/charts.js")),
    ("/ui/common.js", SCRIPT, include_str!("page/common.js")),
    ("/ui/main.js", SCRIPT, include_str!("page/main.js")),
    ("/ui/report.js", SCRIPT, include_str!("page/report.js")),
];
/// As people type it too.
const WITH_SLASH: &str = "/ui/";
/// Nothing from elsewhere, no inline script, no string as markup, and no framing.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";
/// An examination starts helpers and reads every model's header, so it is repeated no sooner.
const FINDINGS_LIFE: Duration = Duration::from_secs(10);

/// The latest, and when they were made.
pub type KeptFindings = Arc<Mutex<Option<(Instant, Findings)>>>;

pub fn routes() -> Router<Arc<App>> {
    let mut router = Router::new()
        .route(WITH_SLASH, get(Redirect::temporary("../ui")))
        .route("/ui/status", get(status))
        .route("/ui/findings", get(findings))
        .route("/ui/ask", post(ask));
    for (path, kind, content) in FILES {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router = router.route(path, get((headers, content)));
    }
    router
}

pub fn is_file(path: &str) -> bool {
    path == WITH_SLASH || FILES.iter().any(|(own, ..)| *own == path)
}

async fn status(State(app): Shared) -> Response {
    let (status, transports) = (app.scheduler.status().borrow().clone(), app.links.borrow().clone());
    json_response(&Report::new(&app.scheduler, status, transports))
}

async fn findings(State(app): Shared) -> Outcome {
    // The doctor would hold an NPU that a model is about to take.
    if app.scheduler.status().borrow().is_loading() {
        return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "busy", "The models are still loading."));
    }
    // The thread holds the lock, so that callers who leave and return start no second one.
    let mut kept = app.findings.clone().lock_owned().await;
    let (config, board) = app.scheduler.setting();
    let examine = move || {
        kept.take_if(|(made, _)| made.elapsed() > FINDINGS_LIFE);
        let (_, findings) =
            kept.get_or_insert_with(|| (Instant::now(), doctor::examine(&config, &board, false).findings));
        json_response(findings)
    };
    Ok(tokio::task::spawn_blocking(examine).await.map_err(|_| Error::fault())?)
}

/// Answers with a line of JSON for each event, and with blank lines while there is none.
async fn ask(State(app): Shared, sender: Sender, body: Body) -> Outcome {
    let request = {
        let body = &mut body::read(body, app.scheduler.memory()).await?;
        let own = ["model", "prompt", "images", "audio", "speak"].map(|name| (name, fields::take(body, name)));
        fields::request(&Value::from_iter(own.into_iter().chain([("stream", json!(true))])))?.sent_by(sender.0)
    };
    let (id, node) = (request.id.clone(), app.scheduler.status().borrow().node.clone());
    let lines = with_silences(events_of(app.scheduler.submit(request)))
        .map(move |event| Ok::<_, Infallible>(event.map(|it| it.to_json(&id, &node, None)).unwrap_or_default() + "\n"));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}
