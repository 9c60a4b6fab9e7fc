//! `/v1/responses`.

use promptd_fixtures::scripted::Scripted;
use serde_json::{Value, json};

use super::{FAN_CALL, Port, greeter, serve};

const ROUTE: &str = "/v1/responses";

/// A stream's events, each of which must be named after its type and numbered.
fn events(port: &Port, mut body: Value) -> Vec<Value> {
    body["stream"] = true.into();
    let read = |(number, event): (usize, &str)| {
        let (name, data) = event.split_once("\ndata: ").unwrap();
        let data: Value = serde_json::from_str(data).unwrap();
        assert!(data["type"] == name.strip_prefix("event: ").unwrap() && data["sequence_number"] == number, "{data}");
        data
    };
    port.post(ROUTE, body).body.split_terminator("\n\n").enumerate().map(read).collect()
}

#[test]
fn reasoning_text_and_a_call_are_items_whole_or_streamed() {
    let (port, _daemon, _setup) = serve(&Scripted::says(["<think>", "Warm", " day", "</think>", "On it.", FAN_CALL]));
    let body =
        json!({ "input": "Hi", "reasoning": { "effort": "low" }, "tools": [{ "type": "function", "name": "fan" }] });
    let events = events(&port, body.clone());
    let names = Vec::from_iter(events.iter().map(|it| it["type"].as_str().unwrap().trim_start_matches("response.")));
    let expected = "created in_progress \
        output_item.added content_part.added reasoning_text.delta reasoning_text.delta reasoning_text.done \
        content_part.done output_item.done \
        output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done \
        output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed";
    assert_eq!(names.join(" "), expected);
    let streamed = &events.last().unwrap()["response"];
    for event in events.iter().filter(|event| event["type"] == "response.output_item.done") {
        assert_eq!(event["item"], streamed["output"][event["output_index"].as_u64().unwrap() as usize]);
    }
    for response in [streamed, &port.post(ROUTE, body).json(200)] {
        let [reasoning, message, call] = &response["output"].as_array().unwrap()[..] else { panic!("{response}") };
        assert!(response["status"] == "completed" && response["usage"]["output_tokens"] == 7, "{response}");
        assert!(
            reasoning["content"][0]["text"] == "Warm day" && message["content"][0]["text"] == "On it.",
            "{response}"
        );
        assert!(call["name"] == "fan" && call["arguments"] == "{}" && call["call_id"].is_string(), "{call}");
    }
}

#[test]
fn a_response_that_is_cut_short_is_incomplete() {
    let (port, _daemon, _setup) = serve(&greeter());
    let body = json!({ "input": "Hi", "max_output_tokens": 2, "include": ["message.output_text.logprobs"] });
    let last = events(&port, body.clone()).pop().unwrap();
    assert_eq!(last["type"], "response.incomplete");
    for response in [&last["response"], &port.post(ROUTE, body).json(200)] {
        let part = &response["output"][0]["content"][0];
        assert_eq!(response["incomplete_details"]["reason"], "max_output_tokens");
        assert!(part["text"] == "Good day" && part["logprobs"][1]["token"] == " day", "{part}");
    }
}
