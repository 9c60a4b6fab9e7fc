//! The bodies of the targets in `fuzz/`, which exist only for the fuzzers and for tests.
//!
//! Each takes any bytes, uses whatever parses as the daemon would, and returns whether anything did. A finding is a
//! panic, a hang or a large allocation.

mod audio;
mod bundle;
mod files;
mod home;
#[cfg(test)]
mod seeds;
mod voice;

use std::sync::Arc;

use promptd_engine::failover::Attempt;
use promptd_engine::mock::Model;
use promptd_engine::relay::Relay;
use promptd_engine::{Completion, Finished, Output, Task, Work, mock};
use promptd_image as image;
use promptd_image::Image;
use promptd_remote::StreamReader;
use promptd_store::Reference;
use serde_json::{Value, json};

pub use self::audio::audio;
pub use self::files::{folder, model};
pub use self::home::home;
pub use self::voice::voice;
use crate::api::Request;
use crate::transport;

const TEMPLATES: [fn() -> String; 9] = [
    mock::qwen,
    mock::qwen35,
    mock::llama,
    mock::gemma,
    mock::smollm3,
    mock::plain,
    mock::mistral,
    mock::lfm2,
    mock::gpt_oss,
];

/// A payload on each transport, with its schemas, tools, history and images, a form with audio, an open request's record, or a
/// reference to a model.
pub fn request(data: &[u8]) -> bool {
    if let Ok(reference) = String::from_utf8_lossy(data).parse::<Reference>() {
        assert_eq!(reference.to_string().parse::<Reference>().ok(), Some(reference));
    }
    let mut requests = transport::requests_in(data);
    requests.dedup_by(|a, b| a.task == b.task);
    let answer = |request: Request| {
        let Task::Chat(mut prompt) = Task::clone(&request.task) else { return true };
        let images: Vec<_> = prompt.messages.iter_mut().flat_map(|message| message.images.split_off(0)).collect();
        prompt.options.max_tokens = Some(prompt.options.max_tokens.unwrap_or(usize::MAX).min(32));
        prompt.options.seed.get_or_insert(0);
        let outcome = Model::new(&TEMPLATES[data.len() % TEMPLATES.len()]()).answer(&prompt);
        images.iter().all(|(_, image)| decodes(image)) && outcome.is_ok()
    };
    requests.into_iter().map(answer).filter(|&is_answered| is_answered).count() > 0
}

/// What a Wyoming client sends.
pub fn wyoming(data: &[u8]) -> bool {
    transport::wyoming_events_in(data)
}

fn decodes(image: &Image) -> bool {
    // A large image is no finding, and only slow.
    image::upright_size(image).is_ok_and(|size| size.area() < 1 << 16)
        && image::decode(image, image::LEAST_DECODING_BYTES).is_ok()
}

/// What a model tries to say: reasoning, stop strings, JSON and calls. The first byte picks the format of calls and the
/// request.
pub fn reply(data: &[u8]) -> bool {
    let Some((&choice, said)) = data.split_first() else { return false };
    let template = usize::from(choice) % TEMPLATES.len();
    let kind = usize::from(choice) / TEMPLATES.len();
    let mut request = request_of(kind);
    request["think"] = json!(kind & 4 != 0);
    request["max_tokens"] = json!(said.len() + 8);
    let said = String::from_utf8_lossy(said);
    let Ok(completion) = Model::new(&TEMPLATES[template]()).ask(&[&said], request) else { return false };
    assert_fits(kind, &completion);
    true
}

/// The body of a server's reply. The first byte picks the request, and where the network cuts the body.
pub fn stream(data: &[u8]) -> bool {
    let Some((&choice, body)) = data.split_first() else { return false };
    let kind = usize::from(choice);
    let mut request = request_of(kind);
    request["prompt"] = json!("Hi");
    let task = Arc::new(Task::Chat(mock::prompt(request)));
    let mut relay = Relay::start(Work { task, cancel: Arc::default(), is_streamed: true }, "remote".into());
    // A second query gets the same reply.
    for _ in 0..2 {
        if relay.take_query().is_some() && read_stream(kind, body, &mut relay).is_none() {
            return false;
        }
    }
    let sent = String::from_iter(std::iter::from_fn(|| relay.next_chunk()).map(|chunk| chunk.text));
    let Some(Attempt::Over(Ok(Finished { output: Output::Chat(completion), .. }))) = relay.attempt() else {
        return false;
    };
    assert_eq!(sent, completion.text);
    assert_fits(kind, completion);
    true
}

fn read_stream(kind: usize, body: &[u8], relay: &mut Relay) -> Option<()> {
    let mut reader = StreamReader::new(kind & 4 != 0, Some("key".into()));
    for mut part in body.chunks(1 + kind / 8) {
        while let Some(piece) = reader.next(&mut part).ok()? {
            relay.push(piece);
        }
    }
    let (last, ending) = reader.finish().ok()?;
    last.into_iter().for_each(|piece| relay.push(piece));
    relay.end(ending);
    Some(())
}

fn request_of(kind: usize) -> Value {
    let parameters = json!({ "type": "object", "required": ["name"], "properties": {
        "name": { "type": "string" },
        "level": { "type": "integer", "minimum": 0, "maximum": 100 },
        "areas": { "type": "array", "items": { "enum": ["hall", "porch"] } },
        "extra": {},
    } });
    let tools = json!([{ "name": "light", "parameters": parameters }, { "name": "time" }]);
    match kind % 4 {
        0 => json!({ "tools": tools }),
        1 => json!({ "tools": tools, "tool_choice": "required" }),
        2 => json!({ "schema": parameters }),
        _ => json!({ "stop": ["END", "é\n"], "temperature": 0 }),
    }
}

/// That `completion` is a right answer to the request of this `kind`.
fn assert_fits(kind: usize, completion: &Completion) {
    let fits = |value: &Value| {
        value["name"].is_string() && value.get("level").is_none_or(|level| level.as_f64().is_some_and(|n| n <= 100.0))
    };
    for call in &completion.tool_calls {
        assert!(call.name == "time" || (call.name == "light" && fits(&json!(call.arguments))), "{call:?}");
    }
    match kind % 4 {
        1 => assert!(!completion.tool_calls.is_empty(), "{completion:?}"),
        2 => assert!(serde_json::from_str(&completion.text).is_ok_and(|value| fits(&value)), "{completion:?}"),
        3 => assert!(!completion.text.contains("END"), "{completion:?}"),
        _ => {}
    }
}
