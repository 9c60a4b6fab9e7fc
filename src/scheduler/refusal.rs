//! The errors that the scheduler itself gives. Each is one sentence, since an assistant may speak it.

use std::path::Path;

use promptd_util::suggest::quoted;

use crate::api::{Error, ErrorKind};

pub fn no_model(config: &Path) -> Error {
    let fix = format!("run promptd pull --use OWNER/REPO, or add a [[model]] to {} and reload", config.display());
    Error::new(ErrorKind::Unavailable, format!("No model is configured; {fix}."))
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
