//! OpenAI's routes.

use serde_json::json;

use super::{greeter, hello, joined, serve};

const CHAT: &str = "/v1/chat/completions";

#[test]
fn a_completion_takes_what_home_assistant_sends() {
    let (port, _daemon, _setup) = serve(&greeter().context(512));
    let body = hello(json!({ "max_tokens": 3000, "temperature": 0.7, "top_p": 1.0, "user": "01J", "seed": -7 }));
    let reply = port.call("POST", CHAT, &[("authorization", "Bearer none")], &body.to_string()).json(200);
    let (choice, usage) = (&reply["choices"][0], &reply["usage"]);
    assert!(reply["object"] == "chat.completion" && reply["model"] == "chat", "{reply}");
    assert!(choice["message"]["content"] == "Good day." && choice["finish_reason"] == "stop", "{reply}");
    assert_eq!(usage["total_tokens"], 21 + usage["completion_tokens"].as_u64().unwrap());
    assert_eq!(port.get("/v1/models/chat").json(200), port.get("/v1/models").json(200)["data"][0]);
}

#[test]
fn a_stream_has_a_role_then_text_then_a_reason_and_usage_if_asked() {
    let (port, _daemon, _setup) = serve(&greeter());
    let events = port.post(CHAT, hello(json!({ "stream": true }))).events();
    assert_eq!(events[0]["choices"][0]["delta"]["role"], "assistant");
    assert_eq!(joined(&events, "/choices/0/delta/content"), "Good day.");
    assert_eq!(events.last().unwrap()["choices"][0]["finish_reason"], "stop");
    assert!(events.iter().all(|event| event["id"] == events[0]["id"] && event["object"] == "chat.completion.chunk"));

    let fields = json!({ "stream": true, "max_completion_tokens": 2, "stream_options": { "include_usage": true } });
    let events = port.post(CHAT, hello(fields)).events();
    let last = events.last().unwrap();
    assert_eq!(joined(&events, "/choices/0/finish_reason"), "length");
    assert!(last["choices"] == json!([]) && last["usage"]["completion_tokens"] == 2, "{last}");
}

#[test]
fn a_refusal_has_its_status_and_code() {
    let (port, _daemon, _setup) = serve(&greeter().context(128));
    let user = |content| json!({ "stream": true, "messages": [{ "role": "user", "content": content }] });
    for (fields, status, code) in [
        (json!({ "model": "other", "stream": true }), 404, "model_not_found"),
        (json!({ "n": 2 }), 400, "unsupported"),
        (json!({ "messages": null }), 400, "bad_request"),
        (json!({ "response_format": { "type": "json_schema" } }), 400, "bad_request"),
        (
            user(json!([{ "type": "image_url", "image_url": { "url": "https://example.invalid/a.png" } }])),
            400,
            "unsupported",
        ),
        (user(json!("long ".repeat(100))), 400, "context_length_exceeded"),
    ] {
        let error = &port.post(CHAT, hello(fields)).json(status)["error"];
        assert!(error["code"] == code && error["message"].is_string(), "{error}");
    }
    assert_eq!(port.post("/v1/embeddings", json!({ "input": "Hi" })).json(501)["error"]["code"], "unsupported");
}
