//! What the routes for embeddings and reranking share.

use serde_json::Value;

use super::fields::{self, if_set};
use super::{App, Failure};
use crate::api::{Embeddings, Error, Output, Reply, Request};

/// Runs the request that `fields` make, for the model that `name` asks for or else the default of its kind.
pub fn submit(
    app: &App,
    name: Value,
    fields: Value,
) -> Result<impl Future<Output = Result<Reply, Error>> + use<>, Failure> {
    let name = if_set(name);
    let model = if name.is_null() { None } else { Some(fields::model(app, &name)?.name) };
    let mut ticket = app.scheduler.submit(Request { model, ..fields::request(&fields)? });
    Ok(async move { ticket.outcome().await })
}

/// The name of the model that made them, and the embeddings.
pub fn embeddings(reply: Reply) -> Result<(String, Embeddings), Error> {
    let Output::Embeddings(made) = reply.output else { return Err(Error::fault()) };
    Ok((reply.model, made))
}

/// Fails if a `body` lacks its list, since the request would then be taken for a chat.
pub fn take_list(body: &mut Value, name: &str) -> Result<Value, Failure> {
    let list = Some(fields::take(body, name)).filter(|list| !list.is_null());
    list.ok_or_else(|| Failure::bad(format!("The request has no field \"{name}\".")))
}
