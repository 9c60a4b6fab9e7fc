//! Requests that bring a list of texts: `input` to embed, or `documents` to rank for a `query`.

use serde_json::{Map, Value};

use super::fields::Fields;
use super::{ENVELOPE, bad, too_large};
use crate::api::{Embedding, Error, Reranking, Task};

/// As many as OpenAI's API takes.
pub const MAX_TEXTS: usize = 2048;

/// Those that make a request one of these.
pub const SIGNS: [&str; 2] = ["input", "documents"];

/// The task and all the request's fields, unless it is a chat.
pub fn read(map: &Map<String, Value>) -> Result<Option<(Task, Fields<'_>)>, Error> {
    let Some(list) = SIGNS.into_iter().find(|&name| map.get(name).is_some_and(|value| !value.is_null())) else {
        return Ok(None);
    };
    let is_embedding = list == "input";
    let own = [list, "truncate", if is_embedding { "dimensions" } else { "query" }];
    let fields = Fields::new(&format!("A request with \"{list}\""), map, &[ENVELOPE, &own].concat())?;
    let texts = read_list(list, &map[list])?;
    let truncates = fields.flag("truncate")? == Some(true);
    let task = if is_embedding {
        Task::Embedding(Embedding { texts, truncates, dimensions: fields.integer("dimensions", 1..=1 << 20)? })
    } else {
        let query = fields.text("query")?.filter(|query| !query.trim().is_empty());
        let query = query.ok_or_else(|| bad("The request has documents, but no \"query\" to rank them for."))?;
        Task::Reranking(Reranking { query: query.to_owned(), documents: texts, truncates })
    };
    Ok(Some((task, fields)))
}

fn read_list(name: &str, value: &Value) -> Result<Vec<String>, Error> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let is_tokens = |item: &Value| item.is_number() || item[0].is_number();
    if value.is_array() && items.first().is_some_and(is_tokens) {
        let advice = "send text, which LangChain does with check_embedding_ctx_length=False";
        return Err(bad(format!("The field \"{name}\" holds token ids, which may be another model's; {advice}.")));
    } else if items.is_empty() {
        return Err(bad(format!("The field \"{name}\" is an empty list.")));
    } else if items.len() > MAX_TEXTS {
        return Err(too_large(format!("The field \"{name}\" has more than {MAX_TEXTS} texts.")));
    }
    // Cohere's and Jina's clients can wrap each text in an object.
    let texts = items.iter().map(|item| item.as_str().or(item["text"].as_str()).map(str::to_owned));
    texts
        .collect::<Option<_>>()
        .ok_or_else(|| bad(format!("The field \"{name}\" must be a string or a list of strings.")))
}
