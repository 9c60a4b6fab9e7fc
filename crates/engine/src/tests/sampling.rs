//! Penalties and log-probabilities beside grammars, and the order of defaults.

use serde_json::{Value, json};

use crate::mock::{self, Model};
use crate::sampler::SamplingDefaults;
use crate::{Completion, Options};

fn answer(reply: &str, mut request: Value, options: Options) -> Completion {
    let mut model = Model::new(&mock::qwen());
    model.script(&[reply]);
    model.state.lock().unwrap().lead = Some(20.0);
    request["prompt"] = "Set the attic to 1111.".into();
    let mut prompt = mock::prompt(request);
    prompt.options = Options { temperature: Some(0.0), max_tokens: Some(200), ..options };
    model.answer(&prompt).unwrap()
}

fn schema() -> Value {
    let properties = json!({ "room": { "type": "string" }, "level": { "type": "integer" } });
    json!({ "type": "object", "required": ["room", "level"], "properties": properties })
}

const VALUES: &str = r#"{"room": "attic", "level": 1111}"#;

#[test]
fn penalties_change_prose_but_neither_json_nor_a_call() {
    let harsh = || Options { presence_penalty: Some(100.0), repeat_penalty: Some(100.0), ..Options::default() };
    assert_eq!(answer("attic", json!({}), Options::default()).text, "attic");
    assert_ne!(answer("attic", json!({}), harsh()).text, "attic");
    assert_eq!(answer(VALUES, json!({ "schema": schema() }), harsh()).text, VALUES);

    let call = format!("<tool_call>\n{{\"name\": \"set\", \"arguments\": {VALUES}}}\n</tool_call>");
    let calls = answer(&call, json!({ "tools": [{ "name": "set", "parameters": schema() }] }), harsh()).tool_calls;
    assert_eq!(json!(calls[0].arguments), json!({ "room": "attic", "level": 1111 }));
}

#[test]
fn a_forced_token_has_the_log_probability_that_the_model_gave_it() {
    let asked = Options { logprobs: Some(true), ..Options::default() };
    let completion = answer(VALUES, json!({ "schema": schema() }), asked.clone());
    assert_eq!(completion.text, VALUES);
    assert_eq!(completion.logprobs.len(), completion.completion_tokens);
    assert_eq!(String::from_iter(completion.logprobs.iter().map(|entry| entry.token.as_str())), VALUES);
    assert!(completion.logprobs.iter().all(|entry| entry.logprob > -0.01));

    let unwanted = answer("no", json!({ "schema": { "const": 7 } }), asked);
    assert!(unwanted.text == "7" && unwanted.logprobs[0].logprob < -15.0, "{unwanted:?}");
}

#[test]
fn tools_and_a_schema_rank_between_the_request_and_the_file() {
    let options = Options { temperature: Some(1.5), top_k: Some(9), ..Options::default() };
    let file = SamplingDefaults { options, suppressed: Vec::new() };
    for (request, temperature) in [
        (json!({}), 1.5),
        (json!({ "schema": {} }), 0.0),
        (json!({ "tools": [{ "name": "set" }] }), 0.0),
        (json!({ "schema": {}, "temperature": 0.5 }), 0.5),
    ] {
        let options = file.options_for(&mock::prompt(request));
        assert_eq!((options.temperature, options.top_k), (Some(temperature), Some(9)));
    }
}
