//! OpenAI's routes.

use promptd_fixtures::scripted::{CHATML, Scripted};
use promptd_test_support::daemon::Setup;
use serde_json::json;

use super::{FAN_CALL, Port, greeter, hello, joined, serve};

const CHAT: &str = "/v1/chat/completions";

#[test]
fn a_completion_takes_what_home_assistant_sends() {
    let (port, _daemon, _setup) = serve(&greeter().context(512));
    let body = hello(json!({ "max_tokens": 3000, "temperature": 0.7, "top_p": 1.0, "user": "01J", "seed": -7 }));
    let reply = port.call("POST", CHAT, &[("authorization", "Bearer none")], body.to_string()).json(200);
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
    assert_eq!(port.post("/v1/embeddings", json!({ "input": "Hi" })).json(400)["error"]["code"], "unsupported");
}

#[test]
fn a_text_is_continued_with_no_template_and_its_markup_counts() {
    let port = Port::reserve();
    let model = Scripted::says([" <think>", "a", "</think>", " time"]);
    let setup = port.add_to(Setup::default().model("chat", &model).toml("system = 'Be brief.'\nthink = true"));
    let _daemon = setup.start();
    let (prompt, text) = ("<|im_start|>Once", " <think>a</think> time");
    let whole = port.post("/v1/completions", json!({ "prompt": prompt })).json(200);
    assert!(whole["choices"][0]["text"] == text && whole["usage"]["prompt_tokens"] == 5, "{whole}");
    let events = port.post("/v1/completions", json!({ "prompt": [prompt], "stream": true })).events();
    assert_eq!([joined(&events, "/choices/0/text"), joined(&events, "/choices/0/finish_reason")], [text, "stop"]);
    let raw = port.post("/api/generate", json!({ "prompt": prompt, "raw": true, "stream": false })).json(200);
    assert!(raw["response"] == text && raw["prompt_eval_count"] == 5, "{raw}");
}

#[test]
fn reasoning_streams_as_it_comes_and_is_among_the_capabilities() {
    let template = format!("{CHATML}{{{{ '<think>' if enable_thinking }}}}");
    let (port, _daemon, _setup) =
        serve(&Scripted::says(["Hall", " or porch?", "</think>", "Hall."]).template(&template));
    let body = hello(json!({ "stream": true, "chat_template_kwargs": { "enable_thinking": true } }));
    let deltas = Vec::from_iter(port.post(CHAT, body).events().iter().map(|it| it["choices"][0]["delta"].clone()));
    let expected =
        json!([{ "reasoning_content": "Hall" }, { "reasoning_content": " or porch?" }, { "content": "Hall." }, {}]);
    assert_eq!(json!(deltas[1..]), expected);
    let lines = port.post("/api/chat", hello(json!({ "think": "low" }))).lines();
    assert_eq!(
        [joined(&lines[..1], "/message/thinking"), joined(&lines, "/message/thinking")],
        ["Hall", "Hall or porch?"]
    );
    let capabilities = &port.post("/api/show", json!({ "model": "chat" })).json(200)["capabilities"];
    assert_eq!(*capabilities, json!(["completion", "tools", "thinking"]));
}

#[test]
fn functions_get_a_function_call_and_calls_can_be_limited_to_one() {
    let (port, _daemon, _setup) = serve(&Scripted::says([FAN_CALL.to_owned(), format!("\n{FAN_CALL}")]));
    for (parallel, calls) in [(json!(null), 2), (json!(false), 1)] {
        let body = hello(json!({ "tools": [{ "function": { "name": "fan" } }], "parallel_tool_calls": parallel }));
        let reply = port.post(CHAT, body).json(200);
        assert_eq!(reply["choices"][0]["message"]["tool_calls"].as_array().unwrap().len(), calls);
    }
    let legacy = |stream| hello(json!({ "functions": [{ "name": "fan" }], "function_call": "auto", "stream": stream }));
    let choice = &port.post(CHAT, legacy(false)).json(200)["choices"][0];
    assert_eq!(choice["message"]["function_call"], json!({ "name": "fan", "arguments": "{}" }));
    assert!(choice["finish_reason"] == "function_call" && choice["message"]["tool_calls"].is_null(), "{choice}");
    let events = port.post(CHAT, legacy(true)).events();
    assert_eq!(joined(&events, "/choices/0/delta/function_call/name"), "fan");
    assert_eq!(joined(&events, "/choices/0/finish_reason"), "function_call");
}

#[test]
fn each_api_tells_the_architecture_and_the_context_that_is_served() {
    let port = Port::reserve();
    let setup =
        port.add_to(Setup::default().model("chat", &greeter()).model("a+b c", &greeter()).toml("context = 512"));
    let _daemon = setup.start();
    let shown = port.post("/api/show", json!({ "model": "a+b c" })).json(200);
    assert!(shown["details"]["family"] == "llama" && shown["template"] == CHATML, "{shown}");
    assert!(
        shown["model_info"]["general.architecture"] == "llama" && shown["model_info"]["llama.context_length"] == 512
    );
    assert_eq!(shown["capabilities"], json!(["completion", "tools"]));
    let meta = &port.get("/v1/models").json(200)["data"][1]["meta"];
    assert!(meta["n_ctx"] == 512 && meta["n_ctx_train"] == 8192 && meta["n_vocab"] == 262, "{meta}");
    for (path, context) in [("/props", 8192), ("/props?model=a%2Bb+c", 512)] {
        let props = port.get(path).json(200);
        assert!(props["default_generation_settings"]["n_ctx"] == context && props["modalities"]["vision"] == false);
    }
    assert_eq!(port.get("/props?model=other").status, 404);
}
