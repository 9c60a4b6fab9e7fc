//! Penalties, biases and log-probabilities, and where their defaults come from.

use promptd_fixtures::scripted::{FIRST_PIECE, Scripted};
use promptd_test_support::daemon::Setup;
use serde_json::{Value, json};

use super::{Port, greeter, hello, joined, serve};

const CHAT: &str = "/v1/chat/completions";

fn text(port: &Port, model: &str, mut fields: Value) -> String {
    fields["model"] = model.into();
    fields["max_tokens"] = 3.into();
    port.post(CHAT, hello(fields)).json(200)["choices"][0]["message"]["content"].as_str().unwrap().to_owned()
}

#[test]
fn a_request_wins_over_the_configuration_and_that_over_the_file() {
    let clock = Scripted::says(["tick", "tock"]).looping_from(0);
    let port = Port::reserve();
    let setup = Setup::default().model("file", &clock).model("undone", &clock).toml("repeat_penalty = 1");
    let setup = setup.model("configured", &clock).toml("repeat_penalty = 2").model("muted", &clock);
    let setup = port.add_to(setup.model("biased", &clock).toml(&format!("logit_bias = '[[{FIRST_PIECE}, false]]'")));
    for name in ["file.gguf", "undone.gguf"] {
        let advised = clock.builder().set("general.sampling.penalty_repeat", 2f32);
        advised.set("general.sampling.top_p", "most").write(setup.path(name));
    }
    clock.builder().set("tokenizer.ggml.suppress_tokens", vec![FIRST_PIECE as i32]).write(setup.path("muted.gguf"));
    let daemon = setup.start();
    daemon.wait_for_log("general.sampling.top_p is ignored");

    for (model, fields, repeats) in [
        ("file", json!({}), false),
        ("undone", json!({}), true),
        ("undone", json!({ "presence_penalty": 100, "frequency_penalty": 100 }), false),
        ("configured", json!({}), false),
        ("configured", json!({ "repeat_penalty": 1 }), true),
        ("configured", json!({ "repeat_last_n": 1 }), true),
    ] {
        let text = text(&port, model, fields.clone());
        assert_eq!(text.strip_prefix("ticktock").unwrap() == "tick", repeats, "{model} {fields}");
    }
    assert!(!text(&port, "muted", json!({})).contains("tick"));
    assert!(!text(&port, "biased", json!({})).contains("tick"));
    assert_eq!(text(&port, "biased", json!({ "logit_bias": {} })), "ticktocktick");
}

#[test]
fn every_token_has_its_log_probability_whole_or_streamed() {
    let (port, _daemon, _setup) = serve(&greeter());
    let ask = |stream| hello(json!({ "logprobs": true, "top_logprobs": 2, "stream": stream, "prompt": "Hi" }));
    let gathered = |parts: Vec<Value>, pointer: &str| -> Value {
        parts.iter().filter_map(|part| part.pointer(pointer)?.as_array()).flatten().cloned().collect()
    };
    let whole = port.post("/api/chat", ask(false)).json(200)["logprobs"].clone();
    let entries = whole.as_array().unwrap();
    assert_eq!((joined(entries, "/token").as_str(), entries.len()), ("Good day.", 4));
    let [best, second] = [0, 1].map(|rank| &entries[0]["top_logprobs"][rank]);
    assert!(best["bytes"] == json!(b"Good") && best["logprob"] == 0.0 && entries[0]["logprob"] == 0.0, "{best}");
    assert!((second["logprob"].as_f64().unwrap() + 128.0).abs() < 0.1, "{second}");

    assert_eq!(gathered(port.post("/api/chat", ask(true)).lines(), "/logprobs"), whole);
    assert_eq!(port.post(CHAT, ask(false)).json(200)["choices"][0]["logprobs"]["content"], whole);
    assert_eq!(gathered(port.post(CHAT, ask(true)).events(), "/choices/0/logprobs/content"), whole);
    let offsets = gathered(port.post("/v1/completions", ask(true)).events(), "/choices/0/logprobs/text_offset");
    assert_eq!(offsets, json!([0, 4, 8, 9]));
}

#[test]
fn a_models_schema_can_be_turned_off() {
    let port = Port::reserve();
    let setup = port.add_to(Setup::default().model("chat", &greeter()).toml(r#"schema = '{"const": 7}'"#));
    let _daemon = setup.start();
    assert_eq!(text(&port, "chat", json!({})), "7");
    assert_eq!(text(&port, "chat", json!({ "schema": false })), "Good day.");
}
