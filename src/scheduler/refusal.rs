//! The errors that the scheduler itself gives. Each is one sentence, since an assistant may speak it.

use std::path::Path;

use promptd_util::suggest::quoted;

use crate::api::{Error, ErrorKind, ModelKind};

pub fn no_model(config: &Path) -> Error {
    let fix = format!("run promptd pull --use OWNER/REPO, or add a [[model]] to {} and reload", config.display());
    Error::new(ErrorKind::Unavailable, format!("No model is configured; {fix}."))
}

pub fn no_model_of(kind: ModelKind) -> Error {
    let message = format!("There is no {kind} model to {}; {}.", kind.verb(), remedy(kind));
    Error::new(ErrorKind::Unsupported, message)
}

/// `right` is a model of the kind that is `needed`.
pub fn wrong_kind(model: &str, kind: ModelKind, needed: ModelKind, right: Option<&str>) -> Error {
    let advice = right.map_or_else(|| remedy(needed), |right| format!("use the model {right}"));
    let message = format!("The model {model} is {}, and cannot {}; {advice}.", kind.noun(), needed.verb());
    Error::new(ErrorKind::Unsupported, message)
}

fn remedy(kind: ModelKind) -> String {
    format!("run promptd pull --use {}", kind.example())
}

pub fn no_words() -> Error {
    Error::new(ErrorKind::BadRequest, "No words were heard in the audio.")
}

pub fn unknown_model(name: &str, known: &[&str]) -> Error {
    let message = format!("There is no model named {}; use one of: {}.", quoted(name), known.join(", "));
    Error::new(ErrorKind::ModelNotFound, message)
}

pub fn changed(model: &str) -> Error {
    let message = format!("The file of the model {model} was changed in place during this answer; try again.");
    Error::new(ErrorKind::Unavailable, message)
}

pub fn withdrawn(model: &str) -> Error {
    let message = format!("The model {model} is out of service, since the reload that added it had to be undone.");
    Error::new(ErrorKind::Unavailable, message)
}

pub fn too_hot() -> Error {
    Error::new(ErrorKind::Busy, "The board is too hot to take this request; try again when it has cooled.")
}

pub fn busy(model: &str) -> Error {
    Error::new(ErrorKind::Busy, format!("Too many requests are waiting for the model {model}; try again shortly."))
}

pub fn too_many_held() -> Error {
    Error::new(
        ErrorKind::Busy,
        "Too many answers on this reply topic are waiting for an earlier one; try again shortly.",
    )
}

pub fn stale() -> Error {
    Error::new(ErrorKind::Timeout, "By this board's clock, the request's deadline had passed when it arrived.")
}

pub fn timeout() -> Error {
    Error::new(ErrorKind::Timeout, "The answer was not ready in the time allowed.")
}

pub fn stopping() -> Error {
    Error::new(ErrorKind::Unavailable, "The service is shutting down; try again shortly.")
}

pub fn internal() -> Error {
    Error::fault()
}
