//! `/api/embed`, and the older `/api/embeddings`.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use promptd_engine::normalise;
use serde_json::{Value, json};

use crate::api::{Embeddings, with_embeddings};
use crate::transport::http::fields::{self, is_false, is_unset, number, take};
use crate::transport::http::{App, Failure, Outcome, Shared, body, json_response, json_text_response, texts};

pub async fn embed(State(app): Shared, body: Body) -> Outcome {
    let start = Instant::now();
    let (model, Embeddings { vectors, reading }) = run(&app, body, ["input", "prompt"]).await?;
    let fields = json!({
        "model": model,
        "total_duration": start.elapsed().as_nanos() as u64,
        "load_duration": 0,
        "prompt_eval_count": reading.prompt_tokens,
    });
    Ok(json_text_response(with_embeddings(&fields, Some(&vectors))))
}

pub async fn embeddings(State(app): Shared, body: Body) -> Outcome {
    let (_, mut made) = run(&app, body, ["prompt", "input"]).await?;
    Ok(json_response(&BTreeMap::from([("embedding", made.vectors.pop().unwrap_or_default())])))
}

/// With no text, a body asks only for its model to be loaded.
async fn run(app: &App, body: Body, [own, other]: [&str; 2]) -> Result<(String, Embeddings), Failure> {
    let (reply, dimensions) = {
        let body = &mut body::read(body, app.scheduler.memory()).await?;
        if is_unset(&body[own]) && is_unset(&body[other]) {
            return Ok((fields::model(app, &body["model"])?.name, Embeddings::default()));
        } else if is_unset(&body[own]) {
            return Err(Failure::bad(format!("This route takes the field \"{own}\", not \"{other}\".")));
        } else if own == "prompt" && !body[own].is_string() {
            return Err(Failure::bad("The field \"prompt\" must be a string; /api/embed takes a list."));
        }
        let mut fields: Value = json!({ "truncate": !is_false(&body["truncate"]) });
        fields["input"] = take(body, own);
        // Ollama ignores more than the model has.
        let dimensions = number(&body["dimensions"]).filter(|count| *count >= 1.0).map(|count| count as usize);
        (texts::submit(app, take(body, "model"), fields)?, dimensions)
    };
    let (model, mut made) = texts::embeddings(reply.await?)?;
    if dimensions.is_some() {
        made.vectors.iter_mut().for_each(|vector| normalise(vector, dimensions));
    }
    Ok((model, made))
}
