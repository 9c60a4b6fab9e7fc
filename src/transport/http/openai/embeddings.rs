//! `/v1/embeddings`.

use axum::body::Body;
use axum::extract::State;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::{Value, json};

use crate::transport::http::fields::take;
use crate::transport::http::{Failure, Outcome, Shared, body, json_response, texts};

#[derive(Serialize)]
struct List {
    object: &'static str,
    data: Vec<Item>,
    model: String,
    usage: Value,
}

#[derive(Serialize)]
struct Item {
    object: &'static str,
    index: usize,
    embedding: Vector,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Floats(Vec<f32>),
    /// Of little-endian f32.
    Base64(String),
}

pub async fn create(State(app): Shared, body: Body) -> Outcome {
    let (reply, is_base64) = {
        let body = &mut body::read(body, app.scheduler.memory()).await?;
        let is_base64 = match take(body, "encoding_format") {
            format if format.is_null() || format == "float" => false,
            format if format == "base64" => true,
            _ => return Err(Failure::bad("The field \"encoding_format\" must be \"float\" or \"base64\".")),
        };
        let mut fields = json!({ "dimensions": take(body, "dimensions"), "truncate": take(body, "truncate") });
        fields["input"] = texts::take_list(body, "input")?;
        (texts::submit(&app, take(body, "model"), fields)?, is_base64)
    };
    let (model, made) = texts::embeddings(reply.await?)?;
    let item = |(index, vector): (usize, Vec<f32>)| {
        let bytes = || Vec::from_iter(vector.iter().flat_map(|value| value.to_le_bytes()));
        let embedding =
            if is_base64 { Vector::Base64(BASE64_STANDARD.encode(bytes())) } else { Vector::Floats(vector) };
        Item { object: "embedding", index, embedding }
    };
    let tokens = made.reading.prompt_tokens;
    let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
    Ok(json_response(&List {
        object: "list",
        data: made.vectors.into_iter().enumerate().map(item).collect(),
        model,
        usage,
    }))
}
