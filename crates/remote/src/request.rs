//! A query as the JSON that llama.cpp, Ollama, TabbyAPI and vLLM all take. Each ignores the others' fields.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use promptd_engine::relay::{Offer, Query};
use promptd_engine::{Error, ErrorKind, Message, Options, ToolCall};
use promptd_image::{Image, Portable, portable};
use serde_json::{Map, Value, json};

/// Enough to turn a photograph of 20 megapixels upright.
const DECODING_BYTES: u64 = 128 << 20;
/// vLLM takes no more. The relay watches for all of them itself.
const MAX_STOPS: usize = 4;

/// What a probe has learnt of how to ask.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    pub model: String,
    pub is_ollama: bool,
}

pub struct Call {
    pub route: &'static str,
    pub body: Bytes,
}

pub fn call(query: &Query, dialect: &Dialect) -> Result<Call, Error> {
    let options = &query.options;
    let mut body = json!({ "model": dialect.model, "stream": true, "stream_options": { "include_usage": true } });
    let route = match &query.messages[..] {
        [only] if options.raw => {
            // Ollama would put it through the model's template.
            if dialect.is_ollama || options.logprobs == Some(true) {
                let message = "A raw prompt goes to no Ollama server, and gets no log-probabilities from any other.";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            body["prompt"] = only.content.as_str().into();
            "completions"
        }
        messages => {
            body["messages"] = messages.iter().map(message).collect::<Result<_, _>>()?;
            add_chat_fields(&mut body, query, dialect);
            "chat/completions"
        }
    };
    if let Some(schema) = &query.schema {
        body["response_format"] =
            json!({ "type": "json_schema", "json_schema": { "name": "answer", "schema": schema } });
    }
    for (name, value) in sampling(options).into_iter().filter(|(_, value)| !value.is_null()) {
        body[name] = value;
    }
    Ok(Call { route, body: body.to_string().into() })
}

fn add_chat_fields(body: &mut Value, query: &Query, dialect: &Dialect) {
    let options = &query.options;
    let think = options.think == Some(true);
    // DeepSeek's templates have the second name.
    body["chat_template_kwargs"] = json!({ "enable_thinking": think, "thinking": think });
    // The others pass it to the template, and not every template knows "none".
    if dialect.is_ollama && !think {
        body["reasoning_effort"] = "none".into();
    }
    if query.has_prefill {
        body["continue_final_message"] = true.into();
        body["add_generation_prompt"] = false.into();
    }
    if !query.tools.is_empty() {
        body["tools"] = query.tools.iter().map(tool).collect();
        // llama.cpp takes no name here, so a named tool is the only one that is offered.
        body["tool_choice"] = if query.must_call { "required" } else { "auto" }.into();
        body["parallel_tool_calls"] = (!options.single_call).into();
    }
    if options.logprobs == Some(true) {
        body["logprobs"] = true.into();
        // With no alternatives, llama.cpp gives none at all.
        body["top_logprobs"] = options.top_logprobs.unwrap_or(0).max(1).into();
    }
}

/// What is unset is left to the server, which knows the model's own defaults.
fn sampling(options: &Options) -> [(&'static str, Value); 14] {
    [
        ("max_tokens", json!(options.max_tokens)),
        ("temperature", json!(options.temperature)),
        // vLLM refuses 0, for which the likeliest token alone is meant.
        ("top_p", json!(options.top_p.map(|top_p| top_p.max(1e-6)))),
        ("top_k", json!(options.top_k)),
        ("min_p", json!(options.min_p)),
        ("repeat_penalty", json!(options.repeat_penalty)),
        ("repetition_penalty", json!(options.repeat_penalty)),
        ("repeat_last_n", json!(options.repeat_last_n)),
        ("presence_penalty", json!(options.presence_penalty)),
        ("frequency_penalty", json!(options.frequency_penalty)),
        ("logit_bias", json!(options.logit_bias.as_ref().map(|bias| bias.to_json()))),
        // llama.cpp has 32 bits for it, and draws a seed of its own for the greatest.
        ("seed", json!(options.seed.map(|seed| seed % u64::from(u32::MAX)))),
        // TabbyAPI would end a loop as if the model had finished.
        ("loop_detect_window", json!(0)),
        ("stop", json!(options.stop.chunks(MAX_STOPS).next())),
    ]
}

/// TabbyAPI demands a description, and Ollama's templates a list of properties.
fn tool(Offer { name, description, parameters }: &Offer) -> Value {
    let mut parameters = parameters.clone();
    if parameters.get("properties").is_none() {
        parameters["properties"] = Map::new().into();
    }
    json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
}

fn message(message: &Message) -> Result<Value, Error> {
    let mut json = json!({ "role": message.role });
    json["content"] = content(message)?;
    if !message.tool_calls.is_empty() {
        let call = |ToolCall { id, name, arguments }: &ToolCall| json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments.as_str() } });
        json["tool_calls"] = message.tool_calls.iter().map(call).collect();
    }
    if let Some(id) = &message.tool_call_id {
        json["tool_call_id"] = id.as_str().into();
    }
    Ok(json)
}

fn content(Message { content, images, .. }: &Message) -> Result<Value, Error> {
    if images.is_empty() {
        return Ok(content.as_str().into());
    }
    let text = |text: &str| (!text.is_empty()).then(|| json!({ "type": "text", "text": text }));
    let mut parts = Vec::new();
    let mut start = 0;
    for (at, image) in images {
        parts.extend(text(&content[start..*at]));
        let mut part = json!({ "type": "image_url", "image_url": {} });
        part["image_url"]["url"] = data_url(image)?.into();
        parts.push(part);
        start = *at;
    }
    parts.extend(text(&content[start..]));
    Ok(parts.into())
}

fn data_url(image: &Image) -> Result<String, Error> {
    let Portable { media_type, bytes } = portable(image, DECODING_BYTES)?;
    let mut url = format!("data:{media_type};base64,");
    BASE64_STANDARD.encode_string(bytes, &mut url);
    Ok(url)
}
