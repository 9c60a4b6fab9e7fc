//! `/v1/rerank`, as llama.cpp, Jina and Cohere have it.

use axum::body::Body;
use axum::extract::State;
use serde_json::{Value, json};

use crate::api::{Error, Output};
use crate::transport::http::fields::{is_true, number, take};
use crate::transport::http::{Failure, Outcome, Shared, body, json_response, texts};

pub async fn create(State(app): Shared, body: Body) -> Outcome {
    let (reply, most, echoed) = {
        let body = &mut body::read(body, app.scheduler.memory()).await?;
        let most = match take(body, "top_n") {
            Value::Null => Some(f64::INFINITY),
            given => number(&given).filter(|most| *most >= 1.0),
        };
        let most = most.ok_or_else(|| Failure::bad("The field \"top_n\" must be a number from 1 up."))? as usize;
        let truncates = body["truncate"].is_null() || is_true(&body["truncate"]);
        let mut fields = json!({ "query": take(body, "query"), "truncate": truncates });
        fields["documents"] = texts::take_list(body, "documents")?;
        let documents =
            fields["documents"].as_array().into_iter().flatten().filter(|_| is_true(&body["return_documents"]));
        let echoed = Vec::from_iter(documents.filter_map(|it| it.as_str().or(it["text"].as_str())).map(str::to_owned));
        (texts::submit(&app, take(body, "model"), fields)?, most, echoed)
    };
    let reply = reply.await?;
    let Output::Scores(made) = &reply.output else { return Err(Error::fault().into()) };
    let result = |(index, score): (usize, f64)| {
        let mut result = json!({ "index": index, "relevance_score": score });
        if let Some(text) = echoed.get(index) {
            result["document"] = json!({ "text": text });
        }
        result
    };
    let tokens = made.reading.prompt_tokens;
    Ok(json_response(&json!({
        "object": "list",
        "model": reply.model,
        "results": made.ranked().into_iter().take(most).map(result).collect::<Value>(),
        "usage": { "prompt_tokens": tokens, "total_tokens": tokens },
    })))
}
