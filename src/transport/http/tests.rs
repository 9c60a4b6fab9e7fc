//! Each API's body against the request that it must become.

use promptd_fixtures::images::{base64, pattern, png};
use serde_json::{Value, json};

use super::ollama::{self, Route};
use super::openai::{chat, completions, responses};
use super::{Failure, requests_in};
use crate::api::Request;

type Translate = fn(&str, Value) -> Result<Request, Failure>;

fn ollama_chat(model: &str, body: Value) -> Result<Request, Failure> {
    ollama::translate(model, Route::Chat, body).map(Option::unwrap)
}

fn ollama_generate(model: &str, body: Value) -> Result<Request, Failure> {
    ollama::translate(model, Route::Generate, body).map(Option::unwrap)
}

/// With a greeting in its messages, unless it has some.
fn hi(mut body: Value) -> Value {
    if body["messages"].is_null() {
        body["messages"] = json!([{ "role": "user", "content": "Hi" }]);
    }
    body
}

#[track_caller]
fn assert_means(translate: Translate, body: Value, native: Value) {
    let expected = Request::parse(native.to_string().as_bytes()).unwrap().into_prompt();
    assert_eq!(translate("m", body.clone()).unwrap().into_prompt(), expected, "{body}");
}

#[test]
fn the_sampling_fields_pass_through_every_api() {
    let sampling = json!({
        "temperature": 0.5, "top_k": 7, "top_p": 0.5, "min_p": 0.25, "repeat_penalty": 1.5, "presence_penalty": -1,
        "frequency_penalty": 0.5, "repeat_last_n": -1, "logit_bias": { "7": false }, "seed": 3, "stop": ["."],
    });
    let with = |extra: Value| {
        let mut all = json!({ "logprobs": true, "top_logprobs": 2 });
        all.as_object_mut()
            .unwrap()
            .extend([sampling.clone(), extra].iter().flat_map(|it| it.as_object().unwrap().clone()));
        all
    };
    let native = || with(json!({ "prompt": "Hi" }));
    assert_means(chat::translate, hi(with(json!({}))), native());
    assert_means(responses::translate, with(json!({ "input": "Hi" })), native());
    assert_means(ollama_chat, hi(json!({ "options": sampling, "logprobs": true, "top_logprobs": 2 })), native());
    let text = with(json!({ "prompt": ["Hi"], "logprobs": 2, "top_logprobs": null, "stop": ["", "."] }));
    assert_means(completions::translate, text, with(json!({ "prompt": "Hi", "raw": true, "think": false })));
    assert_means(ollama_generate, json!({ "prompt": "Hi", "raw": true }), json!({ "prompt": "Hi", "raw": true }));
}

#[test]
fn each_way_to_ask_for_reasoning_or_a_schema_is_read() {
    let schema = json!({ "type": "boolean" });
    for (body, native) in [
        (json!({ "reasoning_effort": "low" }), json!({ "think": true })),
        (json!({ "reasoning": { "effort": "none" }, "reasoning_effort": "high" }), json!({ "think": false })),
        (json!({ "chat_template_kwargs": { "enable_thinking": true } }), json!({ "think": true })),
        (
            json!({ "chat_template_kwargs": { "enable_thinking": false }, "reasoning_effort": "low" }),
            json!({ "think": false }),
        ),
        (json!({ "response_format": { "type": "json_object", "schema": schema } }), json!({ "schema": schema })),
        (json!({ "response_format": { "type": "json_schema", "schema": schema } }), json!({ "schema": schema })),
        (json!({ "json_schema": schema }), json!({ "schema": schema })),
        (json!({ "schema": false, "response_format": {} }), json!({ "schema": false })),
        (
            json!({ "n_predict": "9", "seed": -1, "n": 1, "mirostat": 0, "typical_p": 1.0, "grammar": "" }),
            json!({ "max_tokens": 9 }),
        ),
    ] {
        assert_means(chat::translate, hi(body), hi(native));
    }
}

#[test]
fn a_system_text_beside_the_messages_comes_first() {
    for translate in [ollama_chat, chat::translate] {
        assert_means(translate, hi(json!({ "system": "Be brief." })), json!({ "system": "Be brief.", "prompt": "Hi" }));
    }
}

#[test]
fn functions_and_response_items_become_tools_and_messages() {
    let picture = format!("data:image/png;base64,{}", base64(&png(pattern(4, 4, 0))));
    let tool = json!({ "name": "gate", "description": "Looks.", "parameters": { "type": "object" } });
    let native = |call: Value, result: Value| {
        json!({ "tools": [tool], "tool_choice": "gate", "parallel_tool_calls": false, "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": "Who is there?" },
            { "role": "assistant", "content": "Let me look.", "tool_calls": [call] },
            result,
        ] })
    };
    let legacy = json!({ "functions": [tool], "function_call": { "name": "gate" }, "messages": [
        { "role": "system", "content": "Be brief." },
        { "role": "user", "content": "Who is there?" },
        { "role": "assistant", "content": "Let me look.", "function_call": { "name": "gate", "arguments": "{}" } },
        { "role": "function", "name": "gate", "content": { "cats": [{ "age": 3 }] } },
    ] });
    let result = json!({ "role": "tool", "name": "gate", "content": r#"{"cats":[{"age":3}]}"# });
    assert_means(chat::translate, legacy, native(json!({ "name": "gate" }), result));

    let mut flat = tool.clone();
    flat["type"] = "function".into();
    let items = json!({
        "instructions": "Be brief.", "tools": [{ "type": "web_search" }, flat], "parallel_tool_calls": false,
        "tool_choice": { "type": "function", "name": "gate" }, "text": { "format": { "type": "text" } }, "store": true,
        "input": [
            { "role": "user", "content": [{ "type": "input_text", "text": "Who is there?" }] },
            { "type": "reasoning", "id": "rs_1", "summary": [] },
            { "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "Let me look." }] },
            { "type": "function_call", "id": "fc_1", "call_id": "c1", "name": "gate", "arguments": "{}" },
            { "type": "function_call_output", "call_id": "c1", "output": [{ "type": "input_image", "image_url": picture }] },
        ],
    });
    let result = json!({ "role": "tool", "tool_call_id": "c1", "images": [picture] });
    assert_means(responses::translate, items, native(json!({ "id": "c1", "name": "gate" }), result));
}

#[test]
fn a_field_that_would_change_the_answer_is_refused_by_name() {
    let cases: [(Translate, _, _); 12] = [
        (chat::translate, hi(json!({ "n": 2 })), "\"n\""),
        (chat::translate, hi(json!({ "grammar": "root ::= \"a\"" })), "\"grammar\""),
        (chat::translate, hi(json!({ "dry_multiplier": 0.8 })), "\"dry_multiplier\""),
        (chat::translate, hi(json!({ "add_generation_prompt": false })), "\"add_generation_prompt\""),
        (chat::translate, hi(json!({ "chat_template_kwargs": { "persona": "cat" } })), "\"persona\""),
        (chat::translate, hi(json!({ "reasoning_effort": "some" })), "effort"),
        (completions::translate, json!({ "prompt": "a", "suffix": "b" }), "\"suffix\""),
        (completions::translate, json!({ "prompt": [1, 2] }), "\"prompt\""),
        (responses::translate, json!({ "input": "Hi", "previous_response_id": "r" }), "\"previous_response_id\""),
        (responses::translate, json!({ "input": [{ "type": "item_reference" }] }), "\"item_reference\""),
        (ollama_chat, hi(json!({ "options": { "typical_p": 0.5 } })), "\"typical_p\""),
        (ollama_generate, json!({ "prompt": "Hi", "raw": true, "system": "Be brief." }), "\"system\""),
    ];
    for (translate, body, name) in cases {
        let failure = translate("m", body.clone()).unwrap_err();
        let message = failure.for_ollama()["error"].as_str().unwrap().to_owned();
        assert!(failure.status == 400 && message.contains(name), "{body}: {message}");
    }
}

#[test]
fn no_member_of_the_wrong_type_makes_a_translation_panic() {
    let call = json!({ "function": { "name": "f", "arguments": "{}" } });
    let item = json!({ "type": "function_call", "name": "f" });
    let part = json!({ "type": "input_text", "text": "Hi" });
    let turns = json!([{ "role": "user", "content": [part] }, { "role": "assistant", "tool_calls": [call] }, item]);
    let valid = json!({
        "messages": turns.as_array().unwrap()[..2], "input": turns, "prompt": "Hi", "system": "a", "instructions": "a",
        "tools": [{ "function": { "name": "f" } }], "options": { "stop": ["a"] }, "text": { "format": { "type": "text" } },
        "reasoning": { "effort": "low" }, "chat_template_kwargs": { "thinking": true }, "logit_bias": [[1, 2]],
        "response_format": { "type": "json_schema", "json_schema": { "schema": {} } },
    });
    // A response may not have a prompt, which two of the other routes need.
    let mut promptless = valid.clone();
    promptless["prompt"].take();
    let taken = |body: &Value| requests_in(body.to_string().as_bytes()).len();
    let bodies = [(&valid, 4), (&promptless, 3)];
    assert!(bodies.iter().all(|&(body, routes)| taken(body) == routes));
    let mut refused = 0;
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let (original, routes) = rng.choice(bodies).unwrap();
        let mut body = original.clone();
        let mut place = &mut body;
        for _ in 0..rng.usize(1..6) {
            if place.as_array().is_some_and(|it| !it.is_empty()) {
                place = rng.choice(place.as_array_mut().unwrap()).unwrap();
            } else if place.as_object().is_some_and(|it| !it.is_empty()) {
                place = rng.choice(place.as_object_mut().unwrap().values_mut()).unwrap();
            }
        }
        *place = rng.choice([json!(null), json!(7), json!("x"), json!(true), json!([7]), json!({})]).unwrap();
        refused += usize::from(taken(&body) < routes);
    }
    assert!((500..2000).contains(&refused), "{refused}");
}
